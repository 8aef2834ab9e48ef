"""A slice-sampling move for each strength, on the collapsed likelihood.

On a large corpus Teh's auxiliary variables pin θ to within a few per cent of its old value, however wide its
posterior is, and his step alone needs hundreds of sweeps to cross it. This move crosses it in one or two.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlm.maths.likelihood import SIZES, Products, log_each_product
from jaxlm.maths.numerics import variates

_WINDOW = 5.0  # in log θ
_MOST_TRIES = 60  # a group that has found no point by then stays where it is, which is as valid
_BLOCK = 256


class Blocks(NamedTuple):
    """The products that involve θ. Only the blocks in use cost time, and the rest change no result."""

    columns: Any  # (4, capacity, _BLOCK): the fields of Products
    used: int


class _Search(NamedTuple):
    """Each field but the first two is (groups,). Positions are offsets from the current log θ."""

    key: Array
    tries: Array
    level: Array
    low: Array
    high: Array
    offset: Array
    found: Array


def as_blocks(products: Products) -> Blocks:
    columns = np.array(products)[:, products.kind != SIZES]
    used, capacity = -(-columns.shape[1] // _BLOCK), 16
    while capacity < used:
        capacity *= 16  # coarse, so that nearly every corpus shares one compiled move
    padded = np.zeros((len(columns), capacity * _BLOCK))
    padded[:, : columns.shape[1]] = columns
    return Blocks(padded.reshape(-1, capacity, _BLOCK), used)


def move_strength(
    key: Array, blocks: Blocks, values: Array, prior: Array, free: Array
) -> tuple[Array, Array]:
    """Neal's (2003) shrinkage procedure, for the `free` groups side by side. `prior` is a shape and a rate.

    `values` is (2, groups): discounts, then strengths. Returns the next key and the new values.
    """
    discount, strength = values
    key, (height, placing) = variates.uniform(key, values.shape)

    def attempt(search: _Search) -> _Search:
        tried = strength * jnp.exp(search.offset)
        density = _log_likelihoods(blocks, discount, tried) + prior[0] * search.offset - prior[1] * tried
        # The first try is the current point, which sets the level. The likelihood is then compiled only once.
        first = search.tries == 0
        level = jnp.where(first, density + jnp.log(height), search.level)
        found = search.found | (~first & (density >= level))
        low = jnp.where(search.offset < 0, search.offset, search.low)
        high = jnp.where(search.offset > 0, search.offset, search.high)
        key, where = variates.uniform(search.key, strength.shape)
        offset = jnp.where(found, search.offset, low + where * (high - low))
        return _Search(key, search.tries + 1, level, low, high, offset, found)

    zero, low = jnp.zeros_like(strength), -_WINDOW * placing
    search = _Search(key, jnp.zeros((), int), zero, low, low + _WINDOW, zero, ~free)
    search = lax.while_loop(
        lambda search: ~search.found.all() & (search.tries < _MOST_TRIES), attempt, search
    )
    return search.key, jnp.stack([discount, strength * jnp.exp(search.offset * search.found)])


def _log_likelihoods(blocks: Blocks, discount: Array, strength: Array) -> Array:
    """(groups,), up to terms free of θ."""

    def add_block(index: Array, totals: Array) -> Array:
        kind, group, length, power = blocks.columns[:, index]
        block = Products(kind, group.astype(int), length, power)
        terms = log_each_product(block, discount, strength)
        return totals + jnp.where(group == np.arange(len(totals))[:, None], terms, 0.0).sum(axis=1)

    return lax.fori_loop(0, blocks.used, add_block, jnp.zeros_like(strength))
