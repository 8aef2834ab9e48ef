"""The predictive probability of a hierarchical Pitman–Yor model, for a batch of queries."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxlm.maths.numerics.jax_settings import is_traced, pinned_settings
from jaxlm_reference.records import PathCounts


def predictive_probability(counts: PathCounts, discount: ArrayLike, strength: ArrayLike) -> jax.Array:
    """p(word | context) under each sample, shaped (samples, queries).

    `discount` and `strength` are (samples, groups) or (groups,). A direct call works in float64. Inside your
    own `jit` or `grad` it works in the precision that you have enabled.
    """
    if is_traced(counts, discount, strength):
        return _interpolate(counts, discount, strength)
    with pinned_settings():
        return _interpolate(counts, discount, strength)


@jax.jit
def _interpolate(counts: PathCounts, discount: ArrayLike, strength: ArrayLike) -> jax.Array:
    """From the root down, p = (c_uw − d·t_uw + (θ + d·t_u·) · p_parent) / (θ + c_u·)."""
    discount, strength = jnp.atleast_2d(jnp.asarray(discount, float), jnp.asarray(strength, float))
    probability = jnp.asarray(counts.base, float)
    for depth in range(counts.group.shape[-1]):
        d, theta = discount[:, counts.group[:, depth]], strength[:, counts.group[:, depth]]
        c_uw, t_uw, c_u, t_u = (jnp.asarray(count[..., depth], float) for count in counts[:4])
        occupied = c_u > 0
        # An empty restaurant of strength 0 is 0/0, whose gradient is NaN even in the branch not taken.
        total = jnp.where(occupied, theta + c_u, 1.0)
        mixed = (c_uw - d * t_uw + (theta + d * t_u) * probability) / total
        probability = jnp.where(occupied, mixed, probability)
    return probability
