"""The sampler's side of the predictive probability (Teh 2006), shared by seating and prediction.

p(w | u) = scale * (c_uw - d * t_uw) + backoff * p(w | u')
"""

from typing import TypeVar

from jaxlm_reference.jit import inline
from jaxlm_reference.records import Array

Number = TypeVar("Number", float, Array)


@inline
def weights(customers: Number, tables: Number, discount: Number, strength: Number) -> tuple[Number, Number]:
    """A restaurant's (scale, backoff). An empty one backs off wholly, even at a strength of zero or below."""
    empty = customers == 0
    strength = strength * (1 - empty) + empty
    scale = 1.0 / (strength + customers)
    return scale, (strength + discount * tables) * scale


@inline
def discounted(customers: Number, tables: Number, discount: Number) -> Number:
    """The weight of a dish's existing tables."""
    return customers - discount * tables
