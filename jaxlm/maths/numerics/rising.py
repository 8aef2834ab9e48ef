"""The logarithm of a rising product, accurate with its gradient at any length and any step."""

from types import ModuleType
from typing import Any

import jax.numpy as jnp

_DIRECT_FACTORS = 8  # after these, Stirling's series is good to 1e-14
_STIRLING = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360)
_LOG1P_RATIO = tuple((-1) ** power / (power + 1) for power in range(1, 9))
_SERIES_BELOW = 0.01


def log_rising(first: Any, step: Any, length: Any, xp: ModuleType = jnp) -> Any:
    """Σ_{i<length} log(first + i·step), for first > 0 and step ≥ 0.

    The textbook form, a difference of log Γ(first/step + ·), loses every digit as the step nears 0.
    So the first factors are multiplied out, and the rest is Stirling's series with its large terms cancelled.
    """
    pivot = first + _DIRECT_FACTORS * step
    start, ratio = first / pivot, step / pivot  # scaled so that the product cannot overflow
    head = 1.0
    for i in range(_DIRECT_FACTORS):
        head = head * xp.where(i < length, start + i * ratio, 1.0)
    direct = xp.minimum(length, _DIRECT_FACTORS)
    rest = length - direct
    growth = rest * ratio
    log_growth = xp.log1p(growth)
    tail = rest * (xp.log(pivot + rest * step) + _log1p_ratio(growth, log_growth, xp)) - log_growth / 2
    return direct * xp.log(pivot) + xp.log(head) + tail + _stirling(ratio / (1 + growth)) - _stirling(ratio)


def _log1p_ratio(x: Any, log1p_x: Any, xp: ModuleType) -> Any:
    """log(1 + x)/x − 1. Each branch gets an argument at which its gradient is finite."""
    small = x < _SERIES_BELOW
    near_zero = xp.where(small, x, 0.0)
    series = near_zero * _polynomial(_LOG1P_RATIO, near_zero)
    return xp.where(small, series, log1p_x / xp.where(small, 1.0, x) - 1)


def _stirling(inverse: Any) -> Any:
    """log Γ(z) less Stirling's approximation, at z = 1/inverse."""
    return inverse * _polynomial(_STIRLING, inverse * inverse)


def _polynomial(coefficients: tuple[float, ...], x: Any) -> Any:
    total = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total
