"""The seating likelihood as a statement in a NumPyro model."""

from typing import Any

import jax.numpy as jnp
import numpyro

from jaxlm.maths.likelihood import log_likelihood, require_float32_suffices
from jaxlm_reference.records import Statistics


def seating_factor(name: str, statistics: Statistics, discount: Any, strength: Any) -> None:
    """Observe a seating: add its log likelihood to the model's log density. Call it outside any plate.

    `discount` and `strength` are each (groups,) or a scalar. A large seating needs float64 to be enabled.
    """
    if jnp.result_type(float) != jnp.float64:
        require_float32_suffices(statistics)
    numpyro.factor(name, log_likelihood(statistics, discount, strength))
