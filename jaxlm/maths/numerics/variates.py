"""Exact gamma and binomial draws that are quick to trace, to compile and to run on a CPU.

`jax.random.gamma` and `jax.random.binomial` are none of the three, and the Gibbs step is little else.
A key here is one uint64, so every function needs float64 to be enabled.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

_INVERSION_MEAN = 24.0  # inversion takes about this many rounds; above it, splitting is quicker


def split(key: Array, count: int) -> Array:
    """`count` random words, each usable as a key: the SplitMix64 sequence that starts from `key`."""
    bits = key + np.arange(1, count + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> 27)) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> 31)


def uniform(key: Array, shape: tuple[int, ...]) -> tuple[Array, Array]:
    """The next key, and draws strictly between 0 and 1."""
    bits = split(key, math.prod(shape) + 1)
    return bits[0], ((bits[1:] >> 12).astype(np.int64).reshape(shape) + 0.5) * 2.0**-52


@jax.jit
def gamma(key: Array, shape: Array) -> tuple[Array, Array]:
    """The next key, and Gamma(shape, 1) draws by Marsaglia and Tsang's method. A shape is 0 or at least 1."""
    centre = jnp.maximum(shape, 1.0) - 1 / 3

    def propose(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        key, draw = carry
        key, (radius, angle, height) = uniform(key, (3, *shape.shape))
        normal = jnp.sqrt(-2 * jnp.log(radius)) * jnp.cos(2 * np.pi * angle)
        cube = (1 + normal * lax.rsqrt(9 * centre)) ** 3
        rejected = jnp.log(height) >= normal**2 / 2 + centre * (1 - cube + jnp.log(jnp.abs(cube)))
        return key, jnp.where((draw < 0) & ~rejected, centre * cube, draw)  # a negative cube stays pending

    pending = jnp.where(shape > 0, -1.0, 0.0)
    return lax.while_loop(lambda carry: (carry[1] < 0).any(), propose, (key, pending))


def log_gamma(key: Array, shape: Array) -> tuple[Array, Array]:
    """The next key, and logarithms of Gamma(shape, 1) draws, for any positive shape."""
    key, boosted = gamma(key, shape + 1)
    key, shrink = uniform(key, shape.shape)
    return key, jnp.log(boosted) + jnp.log(shrink) / shape


def binomial(key: Array, trials: Array, chance: Array) -> tuple[Array, Array]:
    """The next key, and Binomial(trials, chance) draws as floats."""
    key, settled, trials, chance = lax.while_loop(
        lambda carry: _too_many(*carry[2:]).any(), _bisect, (key, jnp.zeros_like(chance), trials, chance)
    )
    key, level = uniform(key, chance.shape)
    rarer = _invert(level, trials, jnp.minimum(chance, 1 - chance))
    return key, settled + jnp.where(chance > 0.5, trials - rarer, rarer)


def _too_many(trials: Array, chance: Array) -> Array:
    return trials * jnp.minimum(chance, 1 - chance) > _INVERSION_MEAN


def _bisect(carry: tuple[Array, Array, Array, Array]) -> tuple[Array, Array, Array, Array]:
    """Draw the uniform whose rank is nearest the mean, which settles every trial on one side of it.

    What is left is again binomial, and its rarer outcome has about the square root of the old mean.
    """
    key, settled, trials, chance = carry
    active = _too_many(trials, chance)
    rank = jnp.ceil(trials * chance)
    key, (left, right) = gamma(key, jnp.stack([rank, trials + 1 - rank]) * active)
    pivot = left / jnp.where(active, left + right, 1.0)
    below, above = active & (pivot <= chance), active & (pivot > chance)
    trials = jnp.where(below, trials - rank, jnp.where(above, rank - 1, trials))
    chance = jnp.where(above, chance, chance - pivot) / jnp.where(above, pivot, 1 - pivot)
    return key, settled + below * rank, trials, chance


def _invert(level: Array, trials: Array, chance: Array) -> Array:
    """The binomial quantile at `level`, by adding up the probabilities of 0, 1, 2, ..."""
    odds = chance / (1 - chance)

    def unfinished(carry: tuple[Array, ...]) -> Array:
        _, excess, mass, _ = carry
        return ((excess > 0) & (mass > 0)).any()

    def advance(carry: tuple[Array, ...]) -> tuple[Array, ...]:
        value, excess, mass, count = carry
        mass = mass * odds * (trials - value) / (value + 1)
        return value + 1, excess - mass, mass, count + ((excess > 0) & (mass > 0))

    none = jnp.exp(trials * jnp.log1p(-chance))
    start: tuple[Array, ...] = jnp.zeros(()), level - none, none, jnp.zeros_like(none)
    return lax.while_loop(unfinished, advance, start)[3]
