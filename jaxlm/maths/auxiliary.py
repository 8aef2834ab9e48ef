"""Totals of Teh's auxiliary variables (2006, appendix C), drawn from histograms.

    x_u   ~ Beta(θ + 1, c_u − 1)          for each restaurant with two customers or more
    y_ui  ~ Bernoulli(θ / (θ + i·d))      for i = 1 ... t_u − 1
    z_kj  ~ Bernoulli((j − 1) / (j − d))  for j = 1 ... size_k − 1, at each table k

Only their totals matter. The y of one group and one i share a chance, so they add up to a binomial, and so do
the z. And −log x_u = Σ_{i=1}^{c_u−1} Exponential / (θ + i), so the terms of one i add up to a gamma. That is
used up to i = WIDTH. What remains of each larger restaurant is one Beta(θ + WIDTH + 1, c_u − WIDTH − 1).

The work is cut into rows of one width. A draw that loops then holds up only its own row, and the compiled
code does not depend on the corpus.
"""

from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxlm.maths import variates
from jaxlm_reference.records import Array, Histogram, Statistics

WIDTH = 256

Y, Z, X_HEAD, X_TAIL = range(4)  # the kinds of row
_KIND, _GROUP, _FIRST, _HEADER = range(4)  # a row is these three numbers, then WIDTH counts


class Totals(NamedTuple):
    """Each field is (groups,)."""

    y_ones: jax.Array
    y_zeros: jax.Array
    z_zeros: jax.Array
    minus_log_x: jax.Array


def lay_out(statistics: Statistics) -> Array:
    """The rows of work, (rows, 3 + WIDTH): kind, group, the first count's i or j, and the counts."""
    runs = [run for run in _runs(statistics) if len(run[2])]
    heights = [-(-len(counts) // WIDTH) for _, _, counts in runs]
    rows, top = np.zeros((sum(heights), _HEADER + WIDTH)), 0
    for (kind, group, counts), height in zip(runs, heights, strict=True):
        padded = np.zeros(height * WIDTH)
        padded[: len(counts)] = counts
        block, top = rows[top : top + height], top + height
        block[:, :_FIRST] = kind, group
        block[:, _FIRST] = range(1, len(padded), WIDTH)
        block[:, _HEADER:] = padded.reshape(height, WIDTH)
    return rows


def _runs(statistics: Statistics) -> Iterator[tuple[int, int, Array]]:
    for kind, histogram in ((Y, statistics.tables), (Z, statistics.sizes)):
        for group, value, weight in _by_group(histogram):
            yield kind, group, _exceeding(value, weight)
    for group, value, weight in _by_group(statistics.customers):
        yield X_HEAD, group, _exceeding(np.minimum(value, WIDTH + 1), weight)
        large = value > WIDTH + 1
        yield X_TAIL, group, np.repeat(value[large] - (WIDTH + 1), weight[large])


def _by_group(histogram: Histogram) -> Iterator[tuple[int, Array, Array]]:
    start = 0
    for group, end in enumerate(np.bincount(histogram.group).cumsum().tolist()):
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
        key, drawn = lax.switch(
            jnp.maximum(kind - Z, 0), (_draw_y_or_z, _draw_x_head, _draw_x_tail), key, slots
        )
        return key, totals + drawn[:, None] * (np.arange(totals.shape[1]) == group)

    return lax.fori_loop(0, used, add_row, (key, totals))


class _Slots(NamedTuple):
    kind: jax.Array
    indices: jax.Array  # (WIDTH,) i or j
    counts: jax.Array  # (WIDTH,)
    discount: jax.Array
    strength: jax.Array


def _draw_y_or_z(key: jax.Array, slots: _Slots) -> tuple[jax.Array, jax.Array]:
    kind, index, trials, d, theta = slots
    chance = jnp.where(kind == Y, theta / (theta + index * d), (1 - d) / (index - d))
    key, hits = variates.binomial(key, trials, chance)
    hits = hits.sum()
    return key, jnp.where(kind == Y, jnp.array([hits, trials.sum() - hits, 0, 0]), jnp.array([0, 0, hits, 0]))


def _draw_x_head(key: jax.Array, slots: _Slots) -> tuple[jax.Array, jax.Array]:
    key, waits = variates.gamma(key, slots.counts)
    return key, jnp.array([0, 0, 0, jnp.sum(waits / (slots.strength + slots.indices))])


def _draw_x_tail(key: jax.Array, slots: _Slots) -> tuple[jax.Array, jax.Array]:
    key, (kept, lost) = variates.gamma(
        key, jnp.stack([jnp.full(WIDTH, slots.strength + WIDTH + 1), slots.counts])
    )
    return key, jnp.array([0, 0, 0, jnp.sum(jnp.log1p(lost / kept))])
