"""Compare means along a chain with what they should be, allowing for autocorrelation."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpyro.diagnostics import effective_sample_size
from scipy.special import stdtr

from jaxlm.checks import causes
from jaxlm.checks.report import Result, Verdict
from jaxlm_reference.records import Array

# The most often that a correct sampler should fail a whole run. The random checks share this equally.
FALSE_ALARM_RATE = 0.001
RANDOM_CHECKS = 3
CHECK_LEVEL = FALSE_ALARM_RATE / RANDOM_CHECKS

FEWEST_EFFECTIVE_DRAWS = 50
_ROUNDING = 1e-5  # a program may print only six digits
# An autocorrelation time is itself estimated, from a window a few times its length.
_EFFECTIVE_DRAWS_PER_DEGREE = 4


class Quantity(NamedTuple):
    name: str
    cause: str  # what it suggests if this is the one furthest off
    values: Array  # one for each draw


class Comparison(NamedTuple):
    quantity: Quantity
    expected: float
    z: float
    p_value: float
    effective_draws: float


def effective_draws(values: Array) -> float:
    """A series that never moves counts in full, so that being stuck at the wrong value is a failure."""
    if np.ptp(values) <= _ROUNDING * abs(values[0]):
        return len(values)
    estimate = float(effective_sample_size(np.asarray(values, float)[None]))
    return estimate if 0 < estimate < len(values) else len(values)


def moments(values: Array, chances: Array) -> tuple[float, float]:
    """The mean and variance of a discrete distribution."""
    mean = float(chances @ values)
    return mean, float(chances @ (values - mean) ** 2)


def compare(
    quantity: Quantity, mean: float, variance: float = 0.0, error: float = 0.0, *, independent: bool = False
) -> Comparison:
    """Test against `mean`, which has a standard `error` if it was simulated.

    The true `variance`, where known, is a floor: a skewed quantity whose rare values a chain happened to
    miss has too low a sample variance just when its mean is furthest off.
    """
    values = quantity.values
    draws = len(values) if independent else effective_draws(values)
    squared_error = max(values.var(ddof=1), variance) / draws + error**2 + _ROUNDING**2
    z = float((values.mean() - mean) / np.sqrt(squared_error))
    degrees = draws - 1 if independent else draws / _EFFECTIVE_DRAWS_PER_DEGREE
    return Comparison(quantity, mean, z, float(2 * stdtr(degrees, -abs(z))), draws)


def judge(comparisons: Sequence[Comparison]) -> Result:
    """One verdict, by Bonferroni's correction. A quantity with too few effective draws cannot fail."""
    trusted = [each for each in comparisons if each.effective_draws >= FEWEST_EFFECTIVE_DRAWS]
    slowest = min(comparisons, key=lambda each: each.effective_draws)
    too_slow = f"{slowest.quantity.name} has only {slowest.effective_draws:.0f} effective draws"
    if not trusted:
        return Result(Verdict.INCONCLUSIVE, too_slow, causes.SLOW)
    trusted.sort(key=lambda each: (each.p_value, -abs(each.z)))
    worst, p_value = trusted[0], min(1.0, trusted[0].p_value * len(comparisons))
    if off := [each for each in trusted if each.p_value * len(comparisons) < CHECK_LEVEL]:
        worst = min(off, key=lambda each: causes.PRECEDENCE.get(each.quantity.cause, 0))
        name, cause, values = worst.quantity
        detail = f"z = {worst.z:+.1f} for {name}: {values.mean():.4g}, not {worst.expected:.4g}"
        return Result(Verdict.FAIL, detail, cause, worst.z, p_value)
    if len(trusted) < len(comparisons):
        return Result(Verdict.INCONCLUSIVE, too_slow, causes.SLOW, worst.z, p_value)
    detail = f"largest |z| of {len(comparisons)} is {abs(worst.z):.1f}"
    return Result(Verdict.PASS, detail, "", worst.z, p_value)
