"""Typed records as flat dictionaries of arrays, named like paths: the form in which a file holds them."""

from itertools import count, takewhile
from types import NoneType
from typing import Any, get_args, get_origin, get_type_hints

import numpy as np

from jaxlm_reference.records import Array, require

Arrays = dict[str, Array]


def _join(path: str, name: object) -> str:
    return f"{path}/{name}" if path else str(name)


def flatten(record: Any, path: str = "") -> Arrays:
    """Named tuples, lists and dictionaries may nest. None leaves no entry, and a number is an array."""
    if not isinstance(record, tuple | list | dict):
        return {} if record is None else {path: np.asarray(record)}
    named = record._asdict() if hasattr(record, "_asdict") else record
    parts = named.items() if isinstance(named, dict) else enumerate(named)
    return {name: array for key, part in parts for name, array in flatten(part, _join(path, key)).items()}


def unflatten(kind: Any, arrays: Arrays, path: str = "") -> Any:
    """The inverse, led by the annotations of the record's type. A dictionary's values are arrays."""

    def holds(path: str) -> bool:
        return path in arrays or any(name.startswith(f"{path}/") for name in arrays)

    if hasattr(kind, "_fields"):
        return kind(
            *(unflatten(hint, arrays, _join(path, name)) for name, hint in get_type_hints(kind).items())
        )
    if get_origin(kind) is list:
        paths = takewhile(holds, (_join(path, number) for number in count()))
        return [unflatten(get_args(kind)[0], arrays, each) for each in paths]
    if get_origin(kind) is dict:
        return {name[len(path) + 1 :]: array for name, array in arrays.items() if name.startswith(f"{path}/")}
    if NoneType in get_args(kind):
        return unflatten(get_args(kind)[0], arrays, path) if holds(path) else None
    require(path in arrays, f"{path} is missing")
    return int(arrays[path]) if kind is int else arrays[path]
