"""A text as the segmenter holds it: letters, and what stands between each two."""

from typing import NamedTuple

import numpy as np

from jaxlm_reference.npylm.lattice import JOINED, KNOWN_CUT, NEW_LINE
from jaxlm_reference.records import SPACE, UNKNOWN, Array, Lines


class Text(NamedTuple):
    """Lines end to end, and their segmentation."""

    letters: Array  # (letters,) int32
    cuts: Array  # (letters + 1,) uint8: what stands before each letter, and NEW_LINE last


def is_letter(ids: Array) -> Array:
    return np.asarray((ids >= UNKNOWN) & (ids != SPACE))


def alphabet_of(ids: int) -> range:
    """The letters of a vocabulary of characters: `<unk>`, and all that follow the space."""
    return range(1, ids - SPACE + 1)


def ids_of(letters: Array) -> Array:
    return np.where(letters == 1, UNKNOWN, letters + SPACE - 1).astype(np.int32)


def text_of(lines: Lines) -> tuple[Text, Array]:
    """With a known cut for each space, and no other. Also returns where each line's letters begin."""
    letter = is_letter(lines.words)
    before = np.append(0, np.cumsum(letter))
    cuts = np.full(before[-1] + 1, JOINED, np.uint8)
    cuts[before[:-1][lines.words == SPACE]], cuts[before[lines.bounds]] = KNOWN_CUT, NEW_LINE
    return Text(np.maximum(lines.words[letter] - SPACE + 1, 1), cuts), before[lines.bounds]


def windows_of(cuts: Array, window: int, rng: np.random.Generator) -> Array:
    """(windows, 2): each line, or a long one in parts whose edges differ from sweep to sweep."""
    edges = np.flatnonzero(cuts == NEW_LINE)
    inner = np.arange(rng.integers(window), len(cuts) - 1, window)
    edges = np.union1d(edges, inner[np.diff(edges)[np.searchsorted(edges, inner, "right") - 1] > window])
    return np.column_stack([edges[:-1], edges[1:]])
