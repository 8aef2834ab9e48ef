"""The collapsed likelihood of discount d and strength θ given a seating.

A restaurant with c customers at t tables contributes

    Π_{i=1}^{t−1} (θ + i·d)  /  Π_{i=1}^{c−1} (θ + i)  ×  Π_tables Π_{j=1}^{size−1} (j − d)

The dishes' probabilities under the base measure depend on neither, and are left out.
"""

import math
from types import ModuleType
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxlm.errors import InputError
from jaxlm.maths.numerics.batches import of_groups
from jaxlm.maths.numerics.jax_settings import is_traced
from jaxlm.maths.numerics.rising import log_rising
from jaxlm_reference.records import Array, Statistics, in_range

CUSTOMERS, TABLES, SIZES = range(3)  # the fields of Statistics

# With more customers than this, float32's rounding moves the log likelihood by about 0.01 or more.
FLOAT32_CUSTOMERS = 10_000
SHORT = 6


class Products(NamedTuple):
    """The likelihood as a list of rising products, one for each histogram bin. Each field is (bins,)."""

    kind: Any  # CUSTOMERS, TABLES or SIZES
    group: Any
    length: Any  # how many factors
    power: Any  # the bin's weight, negative in the denominator, 0 for padding


def log_likelihood(statistics: Statistics, discount: Any, strength: Any) -> Any:
    """The log probability of the seating, or −inf if a value is out of range.

    `discount` and `strength` are each (groups,) or a scalar. A direct call works in float64. Inside your own
    `jit`, `grad` or NumPyro model, a large seating needs float64 to be enabled and is refused without it.
    """
    xp = jnp if is_traced(discount, strength) else np
    discount, strength = xp.broadcast_arrays(xp.asarray(discount, float), xp.asarray(strength, float))
    if discount.ndim == 0:
        discount, strength = (xp.full(count_groups(statistics), value) for value in (discount, strength))
    if discount.ndim > 1:
        raise InputError(f"discount and strength must be scalars or vectors, not of shape {discount.shape}")
    require_groups(statistics, len(discount))
    if discount.dtype != np.float64:
        require_float32_suffices(statistics)
    return log_products(as_products(statistics), discount, strength, xp)


def seating_factor(name: str, statistics: Statistics, discount: Any, strength: Any) -> None:
    """Observe a seating in a NumPyro model: add its log likelihood to the log density, outside any plate.

    `discount` and `strength` are each (groups,) or a scalar. A large seating needs float64 to be enabled.
    """
    import numpyro  # Gibbs does without it

    if jnp.result_type(float) != jnp.float64:
        require_float32_suffices(statistics)
    numpyro.factor(name, log_likelihood(statistics, discount, strength))


def count_groups(statistics: Statistics) -> int:
    """The number of groups, up to the last one that has a customer."""
    return int(statistics.customers.group.max(initial=0)) + 1


def require_groups(statistics: Statistics, groups: int) -> None:
    # JAX would clamp the index, and quietly use the last group's values for the rest.
    if (needed := count_groups(statistics)) > groups:
        raise InputError(f"the statistics have {needed} groups, but there are values for only {groups}")


def require_float32_suffices(statistics: Statistics) -> None:
    customers = int(statistics.customers.value @ statistics.customers.weight)
    if customers > FLOAT32_CUSTOMERS:
        raise InputError(
            f"float32 is too coarse for the likelihood of {customers:,} customers: "
            "run your model inside `with jax.enable_x64():`"
        )


def as_products(statistics: Statistics) -> Products:
    group, value, weight = (np.concatenate(column) for column in zip(*statistics, strict=True))
    kind = np.repeat(np.arange(3), [len(histogram.value) for histogram in statistics])
    columns = kind, group, value - 1.0, np.where(kind == CUSTOMERS, -1.0, 1.0) * weight
    has_factors = value > 1
    return Products(*(column[has_factors] for column in columns))


def log_products(products: Products, discount: Any, strength: Any, xp: ModuleType = jnp) -> Any:
    """`log_likelihood` without its checks, for products that may themselves be traced."""
    valid = in_range(discount, strength)
    terms = log_each_product(products, xp.where(valid, discount, 0.5), xp.where(valid, strength, 1.0), xp)
    return xp.where(valid.all(), terms.sum(), -np.inf)


def local_quadratic(products: Products, discount: Array, strength: Array) -> tuple[Array, Array]:
    """Each group's gradient, (2, groups), and Hessian, (2, 2, groups), in discount and strength."""
    steps = 1e-3 * np.minimum(discount + strength, [np.minimum(discount, 1 - discount), 1 + np.abs(strength)])

    def at(along_discount: int, along_strength: int) -> Array:
        moved = discount + along_discount * steps[0], strength + along_strength * steps[1]
        return np.bincount(products.group, log_each_product(products, *moved, np), len(discount))

    middle, up, down = at(0, 0), np.array([at(1, 0), at(0, 1)]), np.array([at(-1, 0), at(0, -1)])
    with np.errstate(all="ignore"):  # a value at the edge of its range is fixed, and has no use for either
        pure, mixed = (
            (up - 2 * middle + down) / steps**2,
            (at(1, 1) - up.sum(axis=0) + middle) / steps.prod(axis=0),
        )
        slope = (up - down) / (2 * steps)
    return np.nan_to_num(slope, posinf=0, neginf=0), np.nan_to_num(
        [[pure[0], mixed], [mixed, pure[1]]], posinf=0, neginf=0
    )


def log_each_product(
    products: Products, discount: Any, strength: Any, xp: ModuleType = jnp, short: bool = False
) -> Any:
    """`short` promises that none has over SHORT factors, which are then simply multiplied."""
    d, theta = of_groups(discount, products.group), of_groups(strength, products.group)
    step = xp.where(products.kind == TABLES, d, 1.0)
    first = xp.where(products.kind == SIZES, -d, theta) + step
    if short:
        factors = (xp.where(i < products.length, first + i * step, 1.0) for i in range(SHORT))
        return products.power * xp.log(math.prod(factors))
    return products.power * log_rising(first, step, products.length, xp)
