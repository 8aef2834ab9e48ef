"""Teh's auxiliary-variable Gibbs step for each group's discount and strength."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxlm.errors import InputError
from jaxlm.maths import auxiliary, slicing
from jaxlm.maths.likelihood import as_products, log_products, require_groups
from jaxlm.maths.numerics import variates
from jaxlm.maths.numerics.jax_settings import pinned_settings, seed_words
from jaxlm.maths.samplers import Fixed, HyperState, bounds_a_free_discount, checked_fixed, is_free, with_fixed
from jaxlm_reference.records import Array, Statistics

# Every call takes this many rows, so one compilation serves every corpus and every sweep.
_ROWS_PER_CALL = 64

# A vague prior can give draws that round to an end of their range, where the model is undefined.
_SMALLEST, _LARGEST_DISCOUNT = 1e-300, np.nextafter(1.0, 0.0)


@dataclass(frozen=True)
class Gibbs:
    """Samples d ~ Beta(*discount_prior) and θ ~ Gamma(*strength_prior), a shape and a rate, for each group.

    A tuple for `discount` or `strength` holds it fixed. Teh's step is followed by a slice move on the
    strength, which it mixes slowly; `slice_strength=False` leaves his step alone.
    """

    groups: int
    discount: Fixed = None
    strength: Fixed = None
    discount_prior: tuple[float, float] = (1.0, 1.0)
    strength_prior: tuple[float, float] = (1.0, 1.0)
    slice_strength: bool = True

    def __post_init__(self) -> None:
        discount, strength = checked_fixed(self.groups, self.discount, self.strength)
        if bounds_a_free_discount(discount, strength):
            raise InputError(
                "Gibbs cannot sample the discount under a negative strength: fix both or use NUTS"
            )
        object.__setattr__(self, "discount", discount)
        object.__setattr__(self, "strength", strength)
        for name in ("discount_prior", "strength_prior"):
            pair = getattr(self, name)
            if np.shape(pair) != (2,) or not all(0 < value < np.inf for value in pair):
                raise InputError(f"{name} must be two positive numbers, not {pair}")
            object.__setattr__(self, name, tuple(float(value) for value in pair))

    def start(self, statistics: Statistics | None = None, seed: int = 0) -> HyperState:
        """The first state, which does not depend on the statistics."""
        discount, strength = np.full(self.groups, 0.5), np.ones(self.groups)
        key = seed_words(seed, 1, np.uint64).reshape(())
        return HyperState(with_fixed(discount, self.discount), with_fixed(strength, self.strength), key)

    def step(self, state: HyperState, statistics: Statistics, sweep: int = 0, burn_in: int = 0) -> HyperState:
        """One exact draw of the auxiliary variables, then of the free values. Nothing adapts."""
        require_groups(statistics, self.groups)
        key, values = state.key, np.array(state.values, np.float64)
        products = as_products(statistics)
        if self.settings[1].any():
            key, values = self._draw(key, values, auxiliary.lay_out(statistics), slicing.as_blocks(products))
        fit = log_products(products, values[0], values[1], np)
        return HyperState(values[0], values[1], key, fit)

    @cached_property
    def settings(self) -> tuple[Array, Array, Array]:
        """Everything that differs between samplers, as data rather than as compiled-in constants."""
        free = np.array([is_free(fixed, self.groups) for fixed in (self.discount, self.strength)])
        return np.array([self.discount_prior, self.strength_prior]), free, free[1] & self.slice_strength

    def prior_digest(self) -> str:
        return str((self.discount_prior, self.strength_prior))

    def _draw(self, key: Any, values: Any, rows: Array, blocks: slicing.Blocks) -> tuple[Array, Array]:
        totals, settings = auxiliary.no_totals(self.groups), self.settings
        with pinned_settings():
            for top in range(0, max(len(rows), 1), _ROWS_PER_CALL):
                used = min(len(rows) - top, _ROWS_PER_CALL)
                batch = np.zeros((_ROWS_PER_CALL, rows.shape[1]))
                batch[:used] = rows[top : top + used]
                work = Work(batch, used, top + used == len(rows), blocks)
                key, totals, values = transition(key, totals, values, work, settings)
            return np.array(key), np.array(values)


class Work(NamedTuple):
    """A seating, or one call's share of it."""

    rows: Any  # from `auxiliary.lay_out`, padded
    used: int
    last: bool  # whether these rows complete the totals
    blocks: slicing.Blocks


@jax.jit
def transition(key: Any, totals: Any, values: Any, work: Work, settings: Any) -> tuple[Any, Any, Any]:
    """Add the rows' auxiliary variables to `totals` and, after the last rows, move `values`, (2, groups)."""
    priors, free, sliced = settings
    key, totals = auxiliary.add_rows(key, totals, work.rows, work.used, jnp.maximum(values, 0))
    key, drawn = _given_totals(key, auxiliary.Totals(*totals), priors)
    values = jnp.where(free & work.last, drawn, values)
    key, values = jax.lax.cond(
        sliced.any() & work.last,
        lambda: slicing.move_strength(key, work.blocks, values, priors[1], sliced),
        lambda: (key, values),
    )
    return key, totals, values


def _given_totals(key: jax.Array, total: auxiliary.Totals, priors: jax.Array) -> tuple[jax.Array, jax.Array]:
    """d ~ Beta(a + Σ(1 − y), b + Σ(1 − z)) and θ ~ Gamma(α + Σ y, β − Σ log x), from one and the same y."""
    (a, b), (alpha, beta) = priors
    shapes = jnp.stack([a + total.y_zeros, b + total.z_zeros, alpha + total.y_ones])
    key, (log_for, log_against, log_strength) = variates.log_gamma(key, shapes)
    discount = jnp.minimum(jax.lax.logistic(log_for - log_against), _LARGEST_DISCOUNT)
    strength = jnp.exp(log_strength) / (beta + total.minus_log_x)
    return key, jnp.maximum(jnp.stack([discount, strength]), _SMALLEST)
