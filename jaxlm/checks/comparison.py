"""Compare a mean along a chain with what it should be, allowing for autocorrelation."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
from numpyro.diagnostics import effective_sample_size
from scipy.special import stdtr, stdtrit

from jaxlm_reference.records import Array

_ROUNDING = 1e-5  # relative: a program may print only six digits
# An autocorrelation time is itself estimated, from a window a few times its length.
_EFFECTIVE_DRAWS_PER_DEGREE = 4


class Quantity(NamedTuple):
    name: str
    cause: str  # what it suggests if this is the one furthest off
    values: Array  # one for each draw


class Moments(NamedTuple):
    """What a quantity should be."""

    mean: float
    variance: float = 0.0  # of one draw, or 0 if it is not known
    error: float = 0.0  # the standard error of a mean that was simulated


Truth = Mapping[str, Moments]  # by the name of the quantity


class Comparison(NamedTuple):
    """A t test of one quantity's mean."""

    quantity: Quantity
    expected: float
    deviation: float  # the standard deviation of one draw
    error: float  # the Monte Carlo standard error of the difference
    degrees: float  # of freedom
    effective_draws: float

    @property
    def z(self) -> float:
        error = np.hypot(self.error, _ROUNDING * self.expected) or np.finfo(float).eps
        return float((self.quantity.values.mean() - self.expected) / error)

    @property
    def p_value(self) -> float:
        return float(2 * stdtr(self.degrees, -abs(self.z)))

    @property
    def varies(self) -> bool:
        """Whether the quantity is more than a constant, in the truth or in the chain."""
        return self.deviation > _ROUNDING * abs(self.expected)

    def largest_bias(self, level: float) -> float:
        """The far end of the confidence interval, in standard deviations. A constant has none."""
        if not self.varies:
            return 0.0
        return float((abs(self.z) - stdtrit(self.degrees, level / 2)) * self.error / self.deviation)


def moves(values: Array) -> int:
    """How often a series changes. One that differs only by rounding never does."""
    return int(np.count_nonzero(np.diff(values))) if np.ptp(values) > _ROUNDING * abs(values[0]) else 0


def effective_draws(values: Array) -> float:
    """A series that never moves counts in full, so that being stuck at the wrong value can be a failure."""
    if not moves(values):
        return len(values)
    with np.errstate(divide="ignore"):  # a series that alternates has no autocorrelation time
        estimate = float(effective_sample_size(np.asarray(values, float)[None]))
    return estimate if 0 < estimate < len(values) else len(values)


def weighted_truth(quantities: Iterable[Quantity], chances: Array) -> dict[str, Moments]:
    """The moments of quantities that have a value for each state of a discrete distribution."""
    return {
        name: Moments(mean := float(chances @ values), float(chances @ (values - mean) ** 2))
        for name, _, values in quantities
    }


def compare(quantity: Quantity, truth: Moments) -> Comparison:
    """The true variance is a floor on the chain's own.

    A skewed quantity whose rare values a chain happened to miss has too low a sample variance just when its
    mean is furthest off.
    """
    draws, variance = effective_draws(quantity.values), max(quantity.values.var(ddof=1), truth.variance)
    error = np.sqrt(variance / draws + truth.error**2)
    return Comparison(quantity, truth.mean, variance**0.5, error, draws / _EFFECTIVE_DRAWS_PER_DEGREE, draws)
