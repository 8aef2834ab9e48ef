"""The sampler's side of the predictive probability (Teh 2006), shared by seating and prediction.

p(w | u) = scale * (c_uw - d * t_uw) + backoff * p(w | u')
"""

from typing import TypeVar

import numpy as np

from jaxlm_reference.jit import inline
from jaxlm_reference.records import Array

Number = TypeVar("Number", float, Array)


@inline
def _weights(customers: Number, tables: Number, discount: Number, strength: Number) -> tuple[Number, Number]:
    scale = 1.0 / (strength + customers)
    return scale, (strength + discount * tables) * scale


@inline
def weights(customers: float, tables: float, discount: float, strength: float) -> tuple[float, float]:
    """A restaurant's (scale, backoff). An empty one backs off wholly, even at a strength of zero or below."""
    return _weights(customers, tables, discount, 1.0 if customers == 0 else strength)


def weights_of_each(customers: Array, tables: Array, discount: Array, strength: Array) -> tuple[Array, Array]:
    return _weights(customers, tables, discount, np.where(customers == 0, 1.0, strength))


@inline
def discounted(customers: Number, tables: Number, discount: Number) -> Number:
    """The weight of a dish's existing tables."""
    return customers - discount * tables
