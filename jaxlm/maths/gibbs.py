"""Gibbs sampling of each depth's discount and strength, under Beta and Gamma priors."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import jax
import numpy as np

from jaxlm.errors import InputError
from jaxlm.maths.auxiliary import Auxiliary, lay_out, teh_step
from jaxlm.maths.likelihood import Products, as_products, log_likelihood, require_groups
from jaxlm.maths.numerics.batches import ForChains, padded
from jaxlm.maths.numerics.jax_settings import as_key, pinned_settings, seed_words
from jaxlm.maths.samplers import Fixed, HyperState, Prior, checked_fixed, first_values, is_free
from jaxlm.maths.slicing import slice_step
from jaxlm_reference.records import Array, Statistics

_SWEEPS_TO_ARRIVE = 15  # a reflection keeps to a narrow window, so none is tried from the first values


@dataclass(frozen=True)
class Gibbs:
    """Samples d ~ Beta(*discount_prior) and θ ~ Gamma(*strength_prior), a shape and a rate, for each group.

    `discount` and `strength` hold values fixed. With `shifted`, the Gamma is on θ + d. Each value is
    slice-sampled from its conditional; with `slice_strength=False`, Teh's auxiliary-variable step draws them.
    """

    groups: int
    discount: Fixed = None
    strength: Fixed = None
    discount_prior: tuple[float, float] = Prior.discount
    strength_prior: tuple[float, float] = Prior.strength
    slice_strength: bool = True
    shifted: bool = False

    def __post_init__(self) -> None:
        discount, strength = checked_fixed(self.groups, self.discount, self.strength)
        object.__setattr__(self, "discount", discount)
        object.__setattr__(self, "strength", strength)
        Prior(self.discount_prior, self.strength_prior)
        _, shift, free = self.settings
        if not self.slice_strength and (shift.any() or (free[0] & (self.start().strength < 0)).any()):
            raise InputError("Teh's step cannot sample under a negative strength: use `hyper=gibbs`")

    @classmethod
    def under(
        cls, prior: Any, groups: int, method: str | None, discount: Fixed = None, strength: Fixed = None
    ) -> Self:
        """For a `Prior` or None, and the name of a method."""
        prior = prior or Prior()
        return cls(groups, discount, strength, prior.discount, prior.strength, method != "teh", prior.shifted)

    @cached_property
    def settings(self) -> tuple[Array, Array, Array]:
        """The priors, the shifts and what is free: as data, so that all samplers share compiled code."""
        free = np.array([is_free(fixed, self.groups) for fixed in (self.discount, self.strength)])
        return (
            np.array([self.discount_prior, self.strength_prior], float),
            free[1] * float(self.shifted),
            free,
        )

    def prior_digest(self) -> str:
        return str((self.settings[0].tolist(), self.shifted))

    def start(self, statistics: Statistics | None = None, seed: int = 0) -> HyperState:
        """The first state, which does not depend on the statistics."""
        return first_values(self.groups, self.discount, self.strength)._replace(
            key=seed_words(seed, 2, np.uint32)
        )

    def step(self, state: HyperState, statistics: Statistics, sweep: int = 0, burn_in: int = 0) -> HyperState:
        """An exact move of each free value. Nothing adapts, but four sweeps in five reflect the discounts."""
        return self.step_chains([state], [statistics], sweep)[0]

    def step_chains(
        self,
        states: Sequence[HyperState],
        seatings: Sequence[Statistics],
        sweep: int = 0,
        burn_in: int = 0,
    ) -> list[HyperState]:
        for statistics in seatings:
            require_groups(statistics, self.groups)
        free, reflect = self.settings[2], np.bool_(sweep >= _SWEEPS_TO_ARRIVE and sweep % 5 > 0)
        if free.any():
            chains = zip(states, self.lay_out(seatings), strict=True)
            with pinned_settings():
                moved = transition(
                    [(state.key, self._inside(state), work, self.settings, reflect) for state, work in chains]
                )
            states = [HyperState(values[0], values[1], key, fit) for key, values, fit in moved]
        if free.any() and self.slice_strength:
            return list(states)
        pairs = zip(states, seatings, strict=True)
        return [
            state._replace(log_likelihood=log_likelihood(seating, *state.values)) for state, seating in pairs
        ]

    def _inside(self, state: HyperState) -> Array:
        """The values. One left at the prior's edge, or beyond it, could never move, and so starts anew."""
        (_, shift, free), (discount, strength) = self.settings, state.values
        outside = free & np.array([discount <= 0, strength + shift * discount <= 0])
        return (
            np.where(outside, self.start().values, state.values) if outside.any() else np.array(state.values)
        )

    def lay_out(self, seatings: Sequence[Statistics]) -> Sequence[Products | Auxiliary]:
        """Each seating as `transition` takes it."""
        return padded(list(map(as_products, seatings))) if self.slice_strength else lay_out(seatings)


@ForChains
def transition(
    key: Any, values: Any, seating: Products | Auxiliary, settings: Any, reflect: Any
) -> tuple[Any, Any, Any]:
    """The next key, the next `values`, which are (2, groups), and after a slice step their log likelihood."""
    key, own = jax.random.split(as_key(key))
    if isinstance(seating, Auxiliary):
        return jax.random.key_data(key), teh_step(own, values, seating, settings[0], settings[2]), None
    return jax.random.key_data(key), *slice_step(own, values, seating, settings, reflect)
