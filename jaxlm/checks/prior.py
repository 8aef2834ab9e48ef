"""The priors that a sampler under test may declare."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from jaxlm.errors import InputError
from jaxlm_reference.records import Array


@dataclass(frozen=True)
class Prior:
    """A Beta prior on each depth's discount and a Gamma prior on its strength, all independent."""

    discount: tuple[float, float] = (1.0, 1.0)  # a, b
    strength: tuple[float, float] = (1.0, 1.0)  # shape, rate
    shifted: bool = False  # the Gamma is on strength + discount, so the strength may be negative

    def __post_init__(self) -> None:
        for pair in (self.discount, self.strength):
            if len(pair) != 2 or not all(0 < value < np.inf for value in pair):
                raise InputError(f"a Beta or Gamma prior takes two positive numbers, not {pair}")

    def quantiles(self, discount: Array, strength: Array) -> tuple[Array, Array]:
        """Map hyperparameters to the unit square, on which the prior is uniform."""
        shape, rate = self.strength
        gamma = np.maximum(strength + self.shifted * discount, 0)
        return special.betainc(*self.discount, discount), special.gammainc(shape, rate * gamma)

    def values(self, discount_quantile: Array, strength_quantile: Array) -> tuple[Array, Array]:
        """The inverse of `quantiles`."""
        shape, rate = self.strength
        discount = special.betaincinv(*self.discount, discount_quantile)
        return discount, special.gammaincinv(shape, strength_quantile) / rate - self.shifted * discount
