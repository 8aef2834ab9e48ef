"""Posterior draws of G_u(w) itself, of which the predictive probability is only the mean.

Given its seating and its parent's measure, a restaurant's measure is a Dirichlet mixture of its tables'
dishes, weighted by size − d, and of a fresh PY(d, θ + d·t) draw around the parent, weighted by θ + d·t.
Only the mass of w and that of all other words are needed, so each level is a pair of logarithms.
"""

import numpy as np

from jaxlm.errors import InputError
from jaxlm.maths.numerics.tempered import GAMMA_BELOW, log_gamma, log_tempered_stable
from jaxlm_reference.records import Array, PathCounts, in_range

_DRAWS_AT_ONCE = 100_000  # bounds the temporary arrays


def draw_probabilities(
    counts: PathCounts, discount: Array, strength: Array, depths: Array, draws: int, rng: np.random.Generator
) -> Array:
    """Exact draws of each query's probability, (draws, queries). Draw i uses sample i modulo their number.

    `discount` and `strength` are (samples, groups) or (groups,), and `depths` is each context's length.
    Each query is drawn on its own, so a column is a marginal posterior and a row is not a joint one.
    """
    samples, queries, order = counts.customers.shape
    depths = np.asarray(depths)
    if draws < 1:
        raise InputError(f"draws must be at least 1, not {draws}")
    if depths.shape != (queries,) or ((depths < 0) | (depths >= order)).any():
        raise InputError(f"depths must be {queries} context lengths from 0 to {order - 1}")
    values = [np.broadcast_to(value, (samples, np.shape(value)[-1])) for value in (discount, strength)]
    if not in_range(*values).all():
        raise InputError("every discount must be at least 0 and below 1, and every strength above minus it")
    result = np.empty(draws * queries)
    for start in range(0, len(result), _DRAWS_AT_ONCE):
        cells = np.arange(start, min(start + _DRAWS_AT_ONCE, len(result)))
        result[cells] = _descend(counts, values, depths, (cells // queries % samples, cells % queries), rng)
    return result.reshape(draws, queries)


def _descend(
    counts: PathCounts,
    values: list[Array],
    depths: Array,
    cells: tuple[Array, Array],
    rng: np.random.Generator,
) -> Array:
    """One draw for each (sample, query) of `cells`, from the base measure down to the query's context."""
    base = np.asarray(counts.base, np.float64)[cells[1]]
    with np.errstate(divide="ignore"):
        masses = np.stack([np.log(base), np.log1p(-base)])
    with np.errstate(under="ignore"):
        for depth in range(counts.group.shape[1]):
            reached = depths[cells[1]] >= depth
            sample, query = cells[0][reached], cells[1][reached]
            seating = np.array([count[sample, query, depth] for count in counts[:4]], np.float64)
            d, theta = (value[sample, counts.group[query, depth]].astype(np.float64) for value in values)
            masses[:, reached] = _restaurant(masses[:, reached], seating, d, theta, rng)
        return np.exp(masses[0])


def _restaurant(parent: Array, seating: Array, d: Array, theta: Array, rng: np.random.Generator) -> Array:
    # An empty restaurant's strength may be negative. Seating one imaginary customer first, with a dish drawn
    # from the parent, leaves the law as it is and makes θ + d·t positive.
    takes_dish = rng.random(len(d)) < np.exp(parent[0])
    imaginary = np.stack([takes_dish, takes_dish, np.ones(len(d)), np.ones(len(d))])
    c_uw, t_uw, c_u, t_u = np.where(seating[2] > 0, seating, imaginary)
    seated = log_gamma(np.stack([c_uw - d * t_uw, (c_u - c_uw) - d * (t_u - t_uw)]), rng)
    fresh = log_gamma(theta + d * t_u, rng) + _pitman_yor(parent, d, theta + d * t_u, rng)
    return _normalise(np.logaddexp(seated, fresh))


def _pitman_yor(parent: Array, d: Array, theta: Array, rng: np.random.Generator) -> Array:
    """The masses of two sets under PY(d, θ > 0). They are not Beta unless d = 0.

    By Pitman and Yor (1997), Proposition 21, they are a tempered stable subordinator's normalised increments,
    over a time that is Gamma(θ/d).
    """
    index = np.maximum(d, GAMMA_BELOW)
    log_mean = np.where(d < GAMMA_BELOW, np.log(theta), np.log(index) + log_gamma(theta / index, rng))
    return _normalise(log_tempered_stable(np.stack([d, d]), parent + log_mean, rng))


def _normalise(masses: Array) -> Array:
    return masses - np.logaddexp(*masses)
