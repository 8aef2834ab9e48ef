"""Teh's auxiliary-variable Gibbs step for discount and strength (2006, appendix C).

    x_u   ~ Beta(θ + 1, c_u − 1)          for each restaurant with two customers or more
    y_ui  ~ Bernoulli(θ / (θ + i·d))      for i = 1 ... t_u − 1
    z_kj  ~ Bernoulli((j − 1) / (j − d))  for j = 1 ... size_k − 1, at each table k

    d ~ Beta(a + Σ(1 − y), b + Σ(1 − z))      θ ~ Gamma(α + Σ y, β − Σ log x)

Only the totals matter, and each kind of variable is drawn as a whole array. The y of one group and one i
share a chance, so they add up to a binomial, and so do the z. And −log x_u = Σ_{i<c_u} Exponential / (θ + i),
so the terms of one i add up to a gamma. That serves the many small restaurants.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxlm.maths.numerics.batches import by_group, padded
from jaxlm_reference.records import Array, Statistics

# A vague prior can give draws that round to an end of their range, where the model is undefined.
_SMALLEST, _LARGEST_DISCOUNT = 1e-300, np.nextafter(1.0, 0.0)
_SMALL_RESTAURANT = 128


class Variables(NamedTuple):
    """Each field is (entries,), and an entry of all zeros is padding."""

    group: Array
    place: Array  # i or j; for a large restaurant, c_u − 1
    copies: Array  # how many variables have this group and place


class Auxiliary(NamedTuple):
    """Most i and j belong to the one largest restaurant or table, and a Bernoulli is quicker to draw."""

    small_x: Variables
    large_x: Variables
    lone_y: Variables
    y: Variables
    lone_z: Variables
    z: Variables


def lay_out(seatings: Sequence[Statistics]) -> list[Auxiliary]:
    """The variables of each seating, all padded to one shape."""
    kinds = zip(*map(_variables, seatings), strict=True)
    return [Auxiliary(*each) for each in zip(*map(padded, kinds), strict=True)]


def _variables(statistics: Statistics) -> Iterator[Variables]:
    group, customers, weight = statistics.customers
    small = customers <= _SMALL_RESTAURANT
    yield Variables(*_exceeding(group[small], customers[small], weight[small]))
    yield Variables(*np.repeat([group, customers - 1, np.ones_like(group)], weight * ~small, axis=1))
    for columns in (_exceeding(*statistics.tables), _exceeding(*statistics.sizes)):
        yield from (Variables(*columns[:, which]) for which in (columns[2] == 1, columns[2] > 1))


def _exceeding(group: Array, value: Array, weight: Array) -> Array:
    """Columns of group, i = 1, 2, ..., and how many of the group's values exceed i."""
    columns = [np.zeros((3, 0), np.int64)]
    for own in np.unique(group):
        copies = np.bincount(value[group == own], weight[group == own])[:1:-1].cumsum()[::-1]
        columns.append(np.array([np.full(len(copies), own), np.arange(1, len(copies) + 1), copies], np.int64))
    return np.hstack(columns)


def auxiliary_totals(key: jax.Array, values: Any, variables: Auxiliary) -> tuple[Any, Any, Any, Any]:
    """For each group: Σ y, Σ(1 − y), Σ(1 − z) and −Σ log x. `values` is (2, groups)."""
    (d, theta), keys = jnp.maximum(values, 0), iter(jax.random.split(key, 6))
    (small_x, large_x, lone_y, y, lone_z, z), total = variables, partial(by_group, groups=len(d))

    def hits(lone: Variables, many: Variables, chance: Callable[[Any, Any], Any]) -> Any:
        singles = lone.copies * jax.random.bernoulli(next(keys), chance(lone.group, lone.place))
        rest = jax.random.binomial(next(keys), many.copies, chance(many.group, jnp.maximum(many.place, 1)))
        return total(singles, lone.group) + total(rest, many.group)

    y_ones = hits(lone_y, y, lambda group, i: theta[group] / (theta[group] + i * d[group]))
    z_zeros = hits(lone_z, z, lambda group, j: (1 - d[group]) / (j - d[group]))
    waits = jax.random.gamma(next(keys), small_x.copies) / (
        theta[small_x.group] + jnp.maximum(small_x.place, 1)
    )
    x = jax.random.beta(next(keys), theta[large_x.group] + 1, jnp.maximum(large_x.place, 1))
    minus_log_x = total(waits, small_x.group) - total(large_x.copies * jnp.log(x), large_x.group)
    return (
        y_ones,
        total(lone_y.copies, lone_y.group) + total(y.copies, y.group) - y_ones,
        z_zeros,
        minus_log_x,
    )


def teh_step(key: jax.Array, values: Any, variables: Auxiliary, prior: Any, free: Any) -> jax.Array:
    """New `values`, both from one and the same y. `prior` is ((a, b), (α, β))."""
    ((a, b), (alpha, beta)), keys = prior, jax.random.split(key, 3)
    y_ones, y_zeros, z_zeros, minus_log_x = auxiliary_totals(keys[0], values, variables)
    discount = jax.random.beta(keys[1], a + y_zeros, b + z_zeros)
    strength = jax.random.gamma(keys[2], alpha + y_ones) / (beta + minus_log_x)
    drawn = jnp.maximum(jnp.stack([jnp.minimum(discount, _LARGEST_DISCOUNT), strength]), _SMALLEST)
    return jnp.where(free, drawn, values)
