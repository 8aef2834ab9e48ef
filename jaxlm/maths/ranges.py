"""Which discounts and strengths are allowed."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxlm.errors import InputError
from jaxlm_reference.records import Array

Fixed = Sequence[float | None] | None  # a value for each group; None, there or in all, means to sample it


def in_range(discount: Any, strength: Any) -> Any:
    """Elementwise, for NumPy or JAX arrays. False for NaN."""
    return (discount >= 0) & (discount < 1) & (strength > -discount) & (strength < np.inf)


def is_free(fixed: Fixed, groups: int) -> Array:
    return np.array([value is None for value in fixed or [None] * groups])


def with_fixed(free: Array, fixed: Fixed) -> Array:
    """The fixed values, and those of `free` where there are none."""
    return np.where(is_free(fixed, len(free)), free, np.array(fixed, float))


def bounds_a_free_discount(discount: Fixed, strength: Fixed) -> bool:
    """Whether some sampled discount must stay above minus a fixed strength."""
    return strength is not None and bool(
        (is_free(discount, len(strength)) & (np.array(strength, float) < 0)).any()
    )


def checked_fixed(groups: int, discount: Fixed, strength: Fixed) -> tuple[Fixed, Fixed]:
    """The fixed values as hashable tuples, provided that some choice of the free ones makes them valid."""
    if groups < 1:
        raise InputError(f"there must be at least one group of restaurants, not {groups}")
    discount, strength = _per_group("discount", discount, groups), _per_group("strength", strength, groups)
    largest_discount = with_fixed(np.full(groups, np.nextafter(1.0, 0.0)), discount)
    if not in_range(largest_discount, 1.0).all():
        raise InputError(f"`discount` must be at least 0 and below 1, not {discount}")
    if not in_range(largest_discount, with_fixed(np.ones(groups), strength)).all():
        raise InputError(f"`strength` must be finite and above minus the discount, not {strength}")
    return discount, strength


def _per_group(name: str, values: Fixed, groups: int) -> Fixed:
    if values is None:
        return None
    try:
        fixed = tuple(None if value is None else float(value) for value in values)
    except (TypeError, ValueError):
        fixed = ()
    if len(fixed) != groups:
        raise InputError(f"`{name}` needs {groups} values, root first, each a number or None, not {values}")
    return fixed if set(fixed) != {None} else None
