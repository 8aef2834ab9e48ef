"""Teh's auxiliary-variable Gibbs step for each group's discount and strength."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

from jaxlm.errors import InputError
from jaxlm.maths import auxiliary, variates
from jaxlm.maths.likelihood import log_likelihood, require_groups
from jaxlm.maths.ranges import Fixed, checked_fixed
from jaxlm.maths.scope import pinned_settings, seed_words
from jaxlm_reference.records import Array, Statistics

State = dict[str, Array]

# Every call takes this many rows, so one compilation serves every corpus and every sweep.
_ROWS_PER_CALL = 64

# A vague prior can give draws that round to an end of their range, where the model is undefined.
_SMALLEST, _LARGEST_DISCOUNT = 1e-300, np.nextafter(1.0, 0.0)


@dataclass(frozen=True)
class Gibbs:
    """Samples d ~ Beta(*discount_prior) and θ ~ Gamma(*strength_prior), a shape and a rate, for each group.

    A tuple for `discount` or `strength` holds it fixed. The state has "discount" and "strength", each
    (groups,), the random "key" and, after a step, the seating's "log_likelihood" at the new values.
    """

    groups: int
    discount: Fixed = None
    strength: Fixed = None
    discount_prior: tuple[float, float] = (1.0, 1.0)
    strength_prior: tuple[float, float] = (1.0, 1.0)

    def __post_init__(self) -> None:
        discount, strength = checked_fixed(self.groups, self.discount, self.strength)
        if discount is None and strength is not None and min(strength) < 0:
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

    def start(self, statistics: Statistics | None = None, seed: int = 0) -> State:
        """The first state, which does not depend on the statistics."""
        return {
            "discount": np.array(self.discount or (0.5,) * self.groups),
            "strength": np.array(self.strength or (1.0,) * self.groups),
            "key": seed_words(seed, 1, np.uint64).reshape(()),
        }

    def step(self, state: State, statistics: Statistics, sweep: int = 0, burn_in: int = 0) -> State:
        """One exact draw of the auxiliary variables, then of the free values. Nothing adapts."""
        require_groups(statistics, self.groups)
        key, values = state["key"], np.array([state["discount"], state["strength"]], np.float64)
        if self.discount is None or self.strength is None:
            key, values = self._draw(key, values, auxiliary.lay_out(statistics))
        return {
            "discount": values[0],
            "strength": values[1],
            "key": key,
            "log_likelihood": log_likelihood(statistics, *values),
        }

    @property
    def settings(self) -> Array:
        """For the discount and then the strength: the prior's two parameters, and 1 if it is sampled."""
        return np.array(
            [(*self.discount_prior, self.discount is None), (*self.strength_prior, self.strength is None)]
        )

    def _draw(self, key: Array, values: Array, rows: Array) -> tuple[Array, Array]:
        totals = np.zeros((len(auxiliary.Totals._fields), self.groups))
        with pinned_settings():
            for top in range(0, max(len(rows), 1), _ROWS_PER_CALL):
                used = min(len(rows) - top, _ROWS_PER_CALL)
                batch = np.zeros((_ROWS_PER_CALL, rows.shape[1]))
                batch[:used] = rows[top : top + used]
                # Only the last call has seen every row, so only its draw is kept.
                key, totals, drawn = transition(key, totals, batch, used, values, self.settings)
            return np.array(key), np.array(drawn)


@jax.jit
def transition(
    key: jax.Array, totals: jax.Array, rows: jax.Array, used: int, values: jax.Array, settings: jax.Array
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Add the rows' auxiliary variables to `totals`, and draw new values given those totals.

    d ~ Beta(a + Σ(1 − y), b + Σ(1 − z)) and θ ~ Gamma(α + Σ y, β − Σ log x), from one and the same y.
    """
    key, totals = auxiliary.add_rows(key, totals, rows, used, values)
    total = auxiliary.Totals(*totals)
    (a, b, _), (alpha, beta, _) = settings
    shapes = jnp.stack([a + total.y_zeros, b + total.z_zeros, alpha + total.y_ones])
    key, (log_for, log_against, log_strength) = variates.log_gamma(key, shapes)
    discount = jnp.minimum(jax.lax.logistic(log_for - log_against), _LARGEST_DISCOUNT)
    strength = jnp.exp(log_strength) / (beta + total.minus_log_x)
    drawn = jnp.maximum(jnp.stack([discount, strength]), _SMALLEST)
    return key, totals, jnp.where(settings[:, 2:] > 0, drawn, values)
