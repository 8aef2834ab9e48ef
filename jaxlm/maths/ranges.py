"""Which discounts and strengths are allowed."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxlm.errors import InputError

Fixed = tuple[float, ...] | None  # a value for each group, or None to sample it


def in_range(discount: Any, strength: Any) -> Any:
    """Elementwise, for NumPy or JAX arrays. False for NaN."""
    return (discount >= 0) & (discount < 1) & (strength > -discount) & (strength < np.inf)


def checked_fixed(groups: int, discount: Fixed, strength: Fixed) -> tuple[Fixed, Fixed]:
    """The fixed values as hashable tuples, provided that some choice of the free ones makes them valid."""
    if groups < 1:
        raise InputError(f"there must be at least one group of restaurants, not {groups}")
    discount, strength = _per_group("discount", discount, groups), _per_group("strength", strength, groups)
    if discount is not None and not in_range(np.array(discount), 1.0).all():
        raise InputError(f"a discount must be at least 0 and below 1, not {discount}")
    largest_discount = np.nextafter(1.0, 0.0) if discount is None else np.array(discount)
    if strength is not None and not in_range(largest_discount, np.array(strength)).all():
        raise InputError(f"a strength must be finite and above minus the discount, not {strength}")
    return discount, strength


def _per_group(name: str, values: Sequence[float] | None, groups: int) -> Fixed:
    if values is None:
        return None
    if np.shape(values) != (groups,):
        raise InputError(f"a fixed {name} needs {groups} values, root first, not {values}")
    return tuple(float(value) for value in values)
