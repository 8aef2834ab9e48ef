"""Flat dictionaries of arrays, named like paths: the form in which chains travel and models are saved."""

from collections.abc import Mapping, Sequence

import numpy as np

from jaxlm_reference.records import Array

Arrays = dict[str, Array]


def under(prefix: str, arrays: Mapping[str, Array]) -> Arrays:
    return {f"{prefix}/{name}": array for name, array in arrays.items()}


def stacked(chains: Sequence[Arrays]) -> Arrays:
    """With a first axis for the chains."""
    return {name: np.stack([chain[name] for chain in chains]) for name in chains[0]}


def within(prefix: str, arrays: Mapping[str, Array]) -> Arrays:
    start = f"{prefix}/"
    return {name.removeprefix(start): array for name, array in arrays.items() if name.startswith(start)}
