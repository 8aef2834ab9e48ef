"""Exact draws of tempered stable variables, in logarithms because small ones underflow.

With index d and mean m, the Laplace transform is exp(−(m/d)·((1 + λ)^d − 1)). At d = 0 that is Gamma(m).

Kanter wrote a positive stable variable as a function of a uniform angle U and an exponential E. Here, with
k = m·(1 − d)/d and ζ(U) ≥ 1 the ratio of Zolotarev's function to its value at 0, the three are tied by

    (S/m)^d · (E/k)^(1−d) = ζ(U)

Tempering weights that by e^−S. We propose U and one of S and E from a gamma, solve for the other, and accept
or reject. Whatever d and m are, a few proposals are enough on average.
"""

import numpy as np

from jaxlm_reference.records import Array

# Below this index the law differs from a gamma by less than the rejection test's rounding error.
GAMMA_BELOW = 1e-8


def log_gamma(shape: Array, rng: np.random.Generator) -> Array:
    """Logarithms of Gamma(shape, 1) draws; −inf for a shape of 0."""
    with np.errstate(divide="ignore", over="ignore"):
        return np.log(rng.standard_gamma(shape + 1)) - rng.standard_exponential(shape.shape) / np.abs(shape)


def log_tempered_stable(index: Array, log_mean: Array, rng: np.random.Generator) -> Array:
    """Logarithms of draws, one for each element of two arrays of the same shape."""
    draws = np.full(index.shape, -np.inf)
    gamma_like = index < GAMMA_BELOW
    draws[gamma_like] = log_gamma(np.exp(log_mean[gamma_like]), rng)
    pending = np.flatnonzero(~gamma_like & (log_mean > -np.inf))
    while len(pending):
        # An overflow is a proposal with no chance, and the comparison below rejects it.
        with np.errstate(all="ignore"):
            proposed, log_chance = _propose(index.flat[pending], log_mean.flat[pending], rng)
            accepted = log_chance > -rng.standard_exponential(len(pending))
        draws.flat[pending[accepted]] = proposed[accepted]
        pending = pending[~accepted]
    return draws


def _propose(d: Array, log_m: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """log S, and the logarithm of the chance of accepting it."""
    log_k = log_m + np.log((1 - d) / d)
    m, k = np.exp(log_m), np.exp(log_k)
    log_zeta, log_chance = _propose_angle(d, m, rng)
    from_s = (d < 0.5) & (m > d)  # S ~ Gamma(m) here, and E ~ Gamma(k + 1) elsewhere
    drawn = log_gamma(np.where(from_s, m, k + 1), rng)
    log_s_ratio = np.where(from_s, drawn - log_m, (log_zeta - (1 - d) * (drawn - log_k)) / d)
    log_e_ratio = (log_zeta - d * log_s_ratio) / (1 - d)
    log_chance += np.where(
        from_s, _below_peak(k + 1, log_e_ratio - np.log1p(1 / k)), _below_peak(m, log_s_ratio)
    )
    return log_m + log_s_ratio, log_chance


def _propose_angle(d: Array, m: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """log ζ(U), and U's share of the log chance. Its target ζ^(−m/d) lies under a half-normal curve."""
    precision = m * (1 - d)
    peaked = precision > 0.2
    angle = np.where(
        peaked, np.abs(rng.standard_normal(len(d))) / np.sqrt(precision), np.pi * rng.random(len(d))
    )
    log_zeta = d * _log_sinc(d * angle) + (1 - d) * _log_sinc((1 - d) * angle) - _log_sinc(angle)
    log_chance = peaked * precision * angle**2 / 2 - m / d * log_zeta
    return log_zeta, np.where(angle < np.pi, log_chance, -np.inf)


def _log_sinc(angle: Array) -> Array:
    return np.log(np.sinc(angle / np.pi))


def _below_peak(power: Array, log_ratio: Array) -> Array:
    """log(x^power · e^−x) less its maximum, at x = power · ratio."""
    # The cap keeps a power that has underflowed to 0 from meeting an infinity.
    return power * (log_ratio - np.expm1(np.minimum(log_ratio, 700.0)))
