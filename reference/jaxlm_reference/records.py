"""The records that cross between the sampler and `jaxlm`, and the checks on those that come from a file.

A *group* is a set of restaurants that share a discount and a strength: one depth by default, or a single
restaurant under a per-context prior.
"""

from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxlm_reference.errors import BrokenInvariant

Array = NDArray[Any]
Map = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]  # `map`, or one that uses threads

# Every vocabulary starts with these three words.
START, END, UNKNOWN = 0, 1, 2
SPACE = 3  # a segmenter's goes on with the space


class Lines(NamedTuple):
    """Word ids, line after line. A sentence holds its own `<s>` and `</s>`."""

    words: Array  # (words,) int32
    bounds: Array  # (lines + 1,) int64: line i is words[bounds[i]:bounds[i + 1]]


def lines_of(words: Array, lengths: Array) -> Lines:
    return Lines(np.ascontiguousarray(words, np.int32), np.append(0, np.cumsum(lengths, dtype=np.int64)))


def divided(lines: Lines, parts: int) -> list[Lines]:
    """Whole lines, in at most this many pieces of about equal length."""
    cuts = np.unique(np.searchsorted(lines.bounds, np.linspace(0, len(lines.words), parts + 1)))
    pieces = (lines.bounds[first : last + 1] for first, last in pairwise(cuts))
    return [Lines(lines.words[bounds[0] : bounds[-1]], bounds - bounds[0]) for bounds in pieces]


def joined(pieces: Sequence[Lines]) -> Lines:
    if len(pieces) == 1:
        return pieces[0]
    lengths = np.concatenate([np.diff(piece.bounds) for piece in pieces])
    return lines_of(np.concatenate([piece.words for piece in pieces]), lengths)


class Histogram(NamedTuple):
    """Sparse counts of counts, sorted by group and then value. Each field is (bins,) int64."""

    group: Array
    value: Array  # at least 1
    weight: Array  # how many restaurants or tables of the group have this value


class Statistics(NamedTuple):
    """All that the likelihood of discount and strength needs to know of a seating."""

    customers: Histogram  # restaurants by their number of customers
    tables: Histogram  # restaurants by their number of tables
    sizes: Histogram  # tables by their number of customers


class Hyperparameters(NamedTuple):
    """Each field is (groups,) float64, with 0 <= discount < 1 and strength > -discount."""

    discount: Array
    strength: Array


def in_range(discount: Any, strength: Any) -> Any:
    """Whether they define a Pitman-Yor process. Elementwise, for NumPy or JAX arrays, and False for NaN."""
    return (discount >= 0) & (discount < 1) & (strength > -discount) & (strength < np.inf)


class ContextList(NamedTuple):
    """The n contexts of a text. The root is first, and parents come before their children."""

    depth: Array  # (n,) how many words the context has
    parent: Array  # (n,) the context without its oldest word; 0 for the root
    words: Array  # (n, order - 1) word ids, oldest first, padded with -1
    occurrences: Array  # (n,) how many training tokens follow the context


class PathCounts(NamedTuple):
    """The counts that a batch of queries p(word | context) meets, root first.

    A restaurant or dish that does not exist, or that is deeper than the context is long, has zero counts.
    """

    dish_customers: Array  # (samples, queries, order) c_uw
    dish_tables: Array  # (samples, queries, order) t_uw
    customers: Array  # (samples, queries, order) c_u.
    tables: Array  # (samples, queries, order) t_u.
    group: Array  # (queries, order) which discount and strength each restaurant uses
    base: Array  # (queries,) the word's base mass


def require(holds: Any, rule: str) -> None:
    """Raise BrokenInvariant, naming the rule, unless it holds everywhere."""
    if not np.all(holds):
        raise BrokenInvariant(rule)


def all_within(array: Array, low: float, high: float) -> bool:
    """Whether low <= every value < high."""
    return array.size == 0 or bool(low <= array.min() and array.max() < high)


def checked_array(name: str, array: Array, dtype: Any, *shape: int | None) -> Array:
    """The array, provided that it has this type and shape. None stands for any length."""
    fits = array.ndim == len(shape) and all(
        want in (None, got) for want, got in zip(shape, array.shape, strict=True)
    )
    require(fits and array.dtype == dtype, f"{name} has the wrong type or shape")
    return np.require(array, requirements=("C", "A", "W"))  # as the kernels were compiled for
