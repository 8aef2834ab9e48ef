"""Totals of Teh's auxiliary variables (2006, appendix C), drawn from histograms.

    x_u   ~ Beta(θ + 1, c_u − 1)          for each restaurant with two customers or more
    y_ui  ~ Bernoulli(θ / (θ + i·d))      for i = 1 ... t_u − 1
    z_kj  ~ Bernoulli((j − 1) / (j − d))  for j = 1 ... size_k − 1, at each table k

Only their totals matter. The y of one group and one i share a chance, so they add up to a binomial, and so do
the z. And −log x_u = Σ_{i=1}^{c_u−1} Exponential / (θ + i), so the terms of one i add up to a gamma. That is
used up to i = WIDTH. What remains of each larger restaurant is one Beta(θ + WIDTH + 1, c_u − WIDTH − 1).

The largest restaurant's last y, and the largest table's last z, have one trial each, and most of the root's
are of that sort. They are drawn as plain Bernoullis, which is much quicker.

The work is cut into rows of one width. A draw that loops then holds up only its own row, and the compiled
code does not depend on the corpus.
"""

from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxlm.maths.numerics import variates
from jaxlm_reference.records import Array, Histogram, Statistics

WIDTH = 256

_LONE_WIDTH = 1024

# The kinds of row. A lone row stands for as many single trials as its first count says.
_Y, _Z, _LONE_Y, _LONE_Z, _X_HEAD, _X_TAIL = range(6)
_DRAW_OF_KIND = np.array([0, 0, 1, 1, 2, 3])  # y and z share their code, to compile it once
_KIND, _GROUP, _FIRST, _HEADER = range(4)  # a row is these three numbers, then WIDTH counts


class Totals(NamedTuple):
    """Each field is (groups,)."""

    y_ones: jax.Array
    y_zeros: jax.Array
    z_zeros: jax.Array
    minus_log_x: jax.Array


_Y_ONES, _Y_ZEROS, _Z_ZEROS, _MINUS_LOG_X = np.eye(4)  # one of each total


def no_totals(groups: int) -> Array:
    return np.zeros((len(Totals._fields), groups))


class _Run(NamedTuple):
    kind: int
    group: int
    first: int  # the i or j of the first count
    counts: Array


def lay_out(statistics: Statistics) -> Array:
    """The rows of work, (rows, 3 + WIDTH): kind, group, the first count's i or j, and the counts."""
    pieces = [(run, start) for run in _runs(statistics) for start in range(0, len(run.counts), WIDTH)]
    rows = np.zeros((len(pieces), _HEADER + WIDTH))
    for row, (run, start) in zip(rows, pieces, strict=True):
        counts = run.counts[start : start + WIDTH]
        row[:_HEADER] = run.kind, run.group, run.first + start
        row[_HEADER : _HEADER + len(counts)] = counts
    return rows


def _runs(statistics: Statistics) -> Iterator[_Run]:
    for kind, lone_kind, histogram in ((_Y, _LONE_Y, statistics.tables), (_Z, _LONE_Z, statistics.sizes)):
        for group, value, weight in _by_group(histogram):
            lone_from = _first_lone_trial(value, weight)
            yield _Run(kind, group, 1, _exceeding(np.minimum(value, lone_from), weight))
            if value[-1] > lone_from:
                yield _Run(lone_kind, group, lone_from, value[-1:] - lone_from)
    for group, value, weight in _by_group(statistics.customers):
        yield _Run(_X_HEAD, group, 1, _exceeding(np.minimum(value, WIDTH + 1), weight))
        large = value > WIDTH + 1
        yield _Run(_X_TAIL, group, 1, np.repeat(value[large] - (WIDTH + 1), weight[large]))


def _first_lone_trial(value: Array, weight: Array) -> int:
    """Where the binomials stop: at the second largest value, rounded up to fill their last row."""
    second = value[-1] if weight[-1] > 1 else value[:-1].max(initial=1)
    return int(second) // WIDTH * WIDTH + WIDTH + 1


def _by_group(histogram: Histogram) -> Iterator[tuple[int, Array, Array]]:
    start = 0
    for group, end in enumerate(np.bincount(histogram.group).cumsum().tolist()):
        if end > start:
            yield group, histogram.value[start:end], histogram.weight[start:end]
        start = end


def _exceeding(value: Array, weight: Array) -> Array:
    """For i = 1, 2, ..., how many values exceed i."""
    return np.bincount(value, weight)[:1:-1].cumsum()[::-1]


def add_rows(
    key: jax.Array, totals: jax.Array, rows: jax.Array, used: jax.Array | int, values: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Draw the first `used` rows given `values`, which is (2, groups): discounts, then strengths.

    Returns the next key and the new `totals`, which is (4, groups) in the order of `Totals`.
    """

    def add_row(index: jax.Array, carry: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        key, totals = carry
        row = rows[index]
        kind, group = row[_KIND].astype(int), row[_GROUP].astype(int)
        slots = _Slots(kind, row[_FIRST] + np.arange(WIDTH), row[_HEADER:], *values[:, group])
        draws = _draw_binomials, _draw_lone_trials, _draw_x_head, _draw_x_tail
        key, drawn = lax.switch(jnp.asarray(_DRAW_OF_KIND)[kind], draws, key, slots)
        return key, totals + drawn[:, None] * (np.arange(totals.shape[1]) == group)

    return lax.fori_loop(0, used, add_row, (key, totals))


class _Slots(NamedTuple):
    kind: jax.Array
    indices: jax.Array  # (WIDTH,) i or j
    counts: jax.Array  # (WIDTH,)
    discount: jax.Array
    strength: jax.Array


def _draw_binomials(key: jax.Array, slots: _Slots) -> tuple[jax.Array, jax.Array]:
    key, hits = variates.binomial(key, slots.counts, _chance(slots, slots.indices))
    return key, _tally(slots, hits.sum(), slots.counts.sum())


def _draw_lone_trials(key: jax.Array, slots: _Slots) -> tuple[jax.Array, jax.Array]:
    trials = slots.counts[0]

    def add_block(block: jax.Array, carry: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        key, level = variates.uniform(carry[0], (_LONE_WIDTH,))
        trial = block * _LONE_WIDTH + np.arange(_LONE_WIDTH, dtype=float)
        hit = (trial < trials) & (level < _chance(slots, slots.indices[0] + trial))
        return key, carry[1] + hit.sum(dtype=float)

    key, hits = lax.fori_loop(0, jnp.ceil(trials / _LONE_WIDTH).astype(int), add_block, (key, jnp.zeros(())))
    return key, _tally(slots, hits, trials)


def _is_y(slots: _Slots) -> jax.Array:
    return (slots.kind == _Y) | (slots.kind == _LONE_Y)


def _chance(slots: _Slots, index: jax.Array) -> jax.Array:
    """That y is 1, or that z is 0."""
    d, theta, is_y = slots.discount, slots.strength, _is_y(slots)
    return jnp.where(is_y, theta, 1 - d) / jnp.where(is_y, theta + index * d, index - d)


def _tally(slots: _Slots, hits: jax.Array, trials: jax.Array) -> jax.Array:
    return jnp.where(_is_y(slots), hits * _Y_ONES + (trials - hits) * _Y_ZEROS, hits * _Z_ZEROS)


def _draw_x_head(key: jax.Array, slots: _Slots) -> tuple[jax.Array, jax.Array]:
    key, waits = variates.gamma(key, slots.counts)
    return key, jnp.sum(waits / (slots.strength + slots.indices)) * _MINUS_LOG_X


def _draw_x_tail(key: jax.Array, slots: _Slots) -> tuple[jax.Array, jax.Array]:
    key, (kept, lost) = variates.gamma(
        key, jnp.stack([jnp.full(WIDTH, slots.strength + WIDTH + 1), slots.counts])
    )
    return key, jnp.sum(jnp.log1p(lost / kept)) * _MINUS_LOG_X
