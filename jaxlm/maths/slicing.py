"""Slice-sample each discount, and then each strength, from its conditional given the seating (Neal 2003).

On a large corpus Teh's auxiliary variables pin θ to within a few per cent of its old value, however wide its
posterior is. These moves work on the likelihood itself, and so cross the posterior in a step or two.

What then holds a discount back is the seating, which was drawn to suit the old value. So a discount is mostly
*reflected* to the far side of its slice, which leads the seating on, instead of being drawn anywhere in it.

Groups are independent given the seating, so all move at once. A position is an offset from the current point,
in logit d or in the logarithm of what has the Gamma prior.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxlm.maths.likelihood import TABLES, Products, log_each_product
from jaxlm.maths.numerics.batches import by_group
from jaxlm_reference.records import in_range

LogDensity = Callable[[Any], Any]  # from (groups,) offsets

_WINDOW = 10.0
_MOST_TRIES = 48  # a value that has found no point by then stays where it is, which is as valid
_BISECTIONS = 7


def slice_step(
    key: jax.Array, values: Any, products: Products, settings: Any, reflect: Any
) -> tuple[Any, Any]:
    """New `values`, (2, groups), and the log likelihood there. `settings` are those of `Gibbs`."""
    (discount, strength), (((a, b), (alpha, beta)), shift, free) = values, settings
    for_discount, for_strength = jax.random.uniform(key, (2, _MOST_TRIES + 2, len(discount)))

    @jax.jit
    def fit(d: Any, theta: Any) -> Any:
        return jnp.where(
            in_range(d, theta),
            by_group(log_each_product(products, d, theta), products.group, len(d)),
            -np.inf,
        )

    def with_discount(offset: Any) -> tuple[Any, Any]:
        d = discount / (discount + (1 - discount) * jnp.exp(-offset))
        return jnp.where(offset == 0, discount, d), jnp.where(
            offset == 0, strength, strength + shift * (discount - d)
        )

    def of_discount(offset: Any) -> Any:
        d, theta = with_discount(offset)
        return fit(d, theta) + a * jnp.log(d) + b * jnp.log1p(-d)  # the prior, with the logit's Jacobian

    # A discount is known to within a few over the root of its number of tables.
    tables = by_group(
        (products.kind == TABLES) * products.power * products.length, products.group, len(discount)
    )
    window, level = jnp.minimum(100 / jnp.sqrt(tables), _WINDOW), _level(of_discount, for_discount[0])
    offset = lax.cond(
        reflect,
        lambda: _reflected(of_discount, level, window, for_discount[1]),
        lambda: _drawn(of_discount, level, for_discount[1:], free[0]),
    )
    d, theta = with_discount(offset * free[0])

    def with_strength(offset: Any) -> Any:
        return jnp.where(offset == 0, theta, (theta + shift * d) * jnp.exp(offset) - shift * d)

    def of_strength(offset: Any) -> Any:
        return fit(d, with_strength(offset)) + alpha * offset - beta * (theta + shift * d) * jnp.exp(offset)

    new = with_strength(_drawn(of_strength, _level(of_strength, for_strength[0]), for_strength[1:], free[1]))
    return jnp.stack([d, new]), fit(d, new).sum()


def _level(log_density: LogDensity, uniform: Any) -> Any:
    """The slice is every point above this."""
    return log_density(jnp.zeros_like(uniform)) + jnp.log1p(-uniform)


def _drawn(log_density: LogDensity, level: Any, uniforms: Any, free: Any) -> Any:
    """The shrinkage procedure: try points of a window placed at random, and cut it at each that fails."""

    def attempt(search: tuple[Any, ...]) -> tuple[Any, ...]:
        tries, low, high, offset, found = search
        tried = low + uniforms[tries] * (high - low)
        hit = ~found & (log_density(tried) >= level)
        low, high = jnp.where(tried < 0, tried, low), jnp.where(tried > 0, tried, high)
        return tries + 1, low, high, jnp.where(hit, tried, offset), found | hit

    low = -_WINDOW * uniforms[0]
    start = 1, low, low + _WINDOW, jnp.zeros_like(low), ~free
    return lax.while_loop(lambda search: ~search[4].all() & (search[0] <= _MOST_TRIES), attempt, start)[3]


def _reflected(log_density: LogDensity, level: Any, window: Any, uniform: Any) -> Any:
    """Overrelaxation: bisect a window placed at random towards the slice's two ends, and swap sides.

    From the reflected point the search would run just the same, and lead back, unless a point that it found
    outside the slice lies between the two. Then, or if that point is itself outside, nothing moves.
    """

    def bisect(number: Any, search: tuple[Any, Any]) -> tuple[Any, Any]:
        (ends, fence), inwards = search, np.array([[1.0], [-1.0]])
        tried = ends + inwards * window / 2.0 ** (number + 1)
        outside = ~(jax.vmap(log_density)(tried) >= level)
        low = jnp.where(outside & (tried < 0), tried, fence[0]).max(axis=0)
        high = jnp.where(outside & (tried > 0), tried, fence[1]).min(axis=0)
        fence = jnp.stack([jnp.maximum(low, fence[0]), jnp.minimum(high, fence[1])])
        return jnp.where(outside & (inwards * tried < 0), tried, ends), fence

    start = jnp.stack([-uniform, 1 - uniform]) * window
    ends, (low, high) = lax.fori_loop(0, _BISECTIONS, bisect, (start, start))
    offset = ends.sum(axis=0)
    return jnp.where((low < offset) & (offset < high) & (log_density(offset) >= level), offset, 0.0)
