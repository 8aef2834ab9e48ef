"""What the samplers share: the usual prior, their state, and values held fixed. It imports no JAX."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from jaxlm.errors import InputError
from jaxlm_reference.records import Array, Hyperparameters, Statistics, in_range

Fixed = Sequence[float | None] | None  # a value for each group; None, there or in all, means to sample it


@dataclass(frozen=True)
class Prior:
    """A Beta prior on each depth's discount and a Gamma prior on its strength, all independent.

    `discount` is (a, b) and `strength` is (shape, rate). With `shifted` the Gamma is on strength + discount,
    so that the strength may be negative.
    """

    discount: tuple[float, float] = (1.0, 1.0)
    strength: tuple[float, float] = (1.0, 1.0)
    shifted: bool = False

    def __post_init__(self) -> None:
        for name, pair in (("discount", self.discount), ("strength", self.strength)):
            if np.shape(pair) != (2,) or not all(0 < value < np.inf for value in pair):
                raise InputError(f"a Beta or Gamma prior takes two positive numbers, not {pair}")
            object.__setattr__(self, name, (float(pair[0]), float(pair[1])))

    def quantiles(self, discount: Array, strength: Array) -> tuple[Array, Array]:
        """Map hyperparameters to the unit square, on which the prior is uniform."""
        from scipy import special

        shape, rate = self.strength
        gamma = np.maximum(strength + self.shifted * discount, 0)
        return special.betainc(*self.discount, discount), special.gammainc(shape, rate * gamma)

    def values(self, discount_quantile: Array, strength_quantile: Array) -> tuple[Array, Array]:
        """The inverse of `quantiles`."""
        from scipy import special

        shape, rate = self.strength
        discount = special.betaincinv(*self.discount, discount_quantile)
        return discount, special.gammaincinv(shape, strength_quantile) / rate - self.shifted * discount


class Adaptation(NamedTuple):
    """NumPyro's `HMCAdaptState`, without its key."""

    step_size: Array
    inverse_mass_matrix: Array
    mass_matrix_sqrt: Array
    mass_matrix_sqrt_inv: Array
    step_size_averages: list[Array]
    mass_matrix_moments: list[Array]
    window: Array


class NutsState(NamedTuple):
    position: Array  # (dimension,): the prior's sites, unconstrained
    transitions: Array  # taken so far
    diverged: Array  # whether the last one did
    adaptation: Adaptation
    capacity: Array  # the likelihood's products are padded to this many, so that it is seldom compiled anew


class HyperState(NamedTuple):
    """A hyperparameter chain."""

    discount: Array  # (groups,)
    strength: Array  # (groups,)
    key: Array | None = None  # of its random numbers, once it has started
    log_likelihood: Array | None = None  # of the seating at these values, after a step
    sites: dict[str, Array] = {}  # noqa: RUF012 - of a prior that is a function
    nuts: NutsState | None = None

    @property
    def values(self) -> Hyperparameters:
        return Hyperparameters(self.discount, self.strength)

    def reported(self) -> dict[str, Array]:
        """What a trace holds of it."""
        row = self.values._asdict() | {f"site/{name}": site for name, site in self.sites.items()}
        return row if self.nuts is None else row | {"diverged": self.nuts.diverged}


class HyperSampler(Protocol):
    def start(self, statistics: Statistics, seed: int) -> HyperState: ...

    def step_chains(
        self, states: Sequence[HyperState], seatings: Sequence[Statistics], sweep: int, burn_in: int
    ) -> list[HyperState]:
        """Move several chains in one call. It may adapt while `sweep`, from 0, is under `burn_in`."""

    def prior_digest(self) -> str:
        """Differs between priors, so that a run cannot be resumed under another."""


def require_method(keyword: str, method: str | None, prior: object) -> None:
    if method not in (None, "gibbs", "teh", "nuts"):
        raise InputError(f"{keyword} must be gibbs, teh or nuts, not {method!r}")
    if not (callable(prior) or isinstance(prior, Prior | None)):
        raise InputError(
            f"`prior` must be a Prior or a function of the contexts, not a {type(prior).__name__}"
        )
    if callable(prior) and method in ("gibbs", "teh"):
        raise InputError(f"a function as `prior` is sampled by nuts, not {method}")


def is_free(fixed: Fixed, groups: int) -> Array:
    return np.array([value is None for value in fixed or [None] * groups])


def with_fixed(free: Array, fixed: Fixed) -> Array:
    """The fixed values, and those of `free` where there are none."""
    return np.where(is_free(fixed, len(free)), free, np.array(fixed, float))


def first_values(groups: int, discount: Fixed, strength: Fixed) -> HyperState:
    """Values typical of language, unless they are fixed."""
    strengths = with_fixed(np.ones(groups), strength)
    return HyperState(with_fixed(np.maximum(0.75, (1 - strengths) / 2), discount), strengths)


def checked_fixed(groups: int, discount: Fixed, strength: Fixed) -> tuple[Fixed, Fixed]:
    """The fixed values as hashable tuples, provided that some choice of the free ones makes them valid."""
    if groups < 1:
        raise InputError(f"there must be at least one group of restaurants, not {groups}")
    discount, strength = _per_group("discount", discount, groups), _per_group("strength", strength, groups)
    largest_discount = with_fixed(np.full(groups, np.nextafter(1.0, 0.0)), discount)
    if not in_range(largest_discount, 1.0).all():
        raise InputError(f"`discount` must be at least 0 and below 1, not {discount}")
    if not in_range(largest_discount, with_fixed(np.ones(groups), strength)).all():
        raise InputError(f"`strength` must be finite and above minus the discount, not {strength}")
    return discount, strength


def _per_group(name: str, values: Fixed, groups: int) -> Fixed:
    if values is None:
        return None
    try:
        fixed = tuple(None if value is None else float(value) for value in values)
    except (TypeError, ValueError):
        fixed = ()
    if len(fixed) != groups:
        raise InputError(f"`{name}` needs {groups} values, root first, each a number or None, not {values}")
    return fixed if set(fixed) != {None} else None
