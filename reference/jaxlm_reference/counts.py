"""Customers and tables in each kept sample. Only counts that can vary are stored, in bytes where they fit."""

from typing import NamedTuple

import numpy as np

from jaxlm_reference.jit import inline, kernel
from jaxlm_reference.records import Array

_CONSTANT_ROWS = 2  # row 0 serves all that never has a customer, and row 1 all that always has just one


class Counts(NamedTuple):
    row: Array  # (nodes,) int32: a row of `narrow`, or the bitwise complement of a row of `wide`
    narrow: Array  # (rows, 2, samples) uint8: customers, then tables
    wide: Array  # (rows, 2, samples) int32


@kernel
def _assign_rows(bounds: Array, rows: Array) -> tuple[int, int]:
    narrow, wide = _CONSTANT_ROWS, 0
    for node, bound in enumerate(bounds):
        if bound < _CONSTANT_ROWS:
            rows[node] = bound
        elif bound < 256:
            rows[node] = narrow
            narrow += 1
        else:
            rows[node] = ~wide
            wide += 1
    return narrow, wide


def shape_for(bounds: Array, samples: int) -> Counts:
    """Rows for nodes with at most `bounds` customers, and at least one unless the bound is 0."""
    rows = np.empty(len(bounds), np.int32)
    narrow, wide = _assign_rows(bounds, rows)
    shapes = np.empty((narrow, 2, samples), np.uint8), np.empty((wide, 2, samples), np.int32)
    return Counts(rows, *shapes)


def blank_like(shape: Counts) -> Counts:
    """Counts to `store` samples in."""
    counts = Counts(shape.row, *(np.zeros(rows.shape, rows.dtype) for rows in (shape.narrow, shape.wide)))
    counts.narrow[1] = 1
    return counts


@kernel
def _store(counts: Counts, sample: int, customers: Array, tables: Array) -> None:
    for node, row in enumerate(counts.row):
        if row >= _CONSTANT_ROWS:
            counts.narrow[row, 0, sample], counts.narrow[row, 1, sample] = customers[node], tables[node]
        elif row < 0:
            counts.wide[~row, 0, sample], counts.wide[~row, 1, sample] = customers[node], tables[node]


def store(counts: Counts, sample: int, records: Array) -> None:
    """Keep the customers and tables of these dishes or restaurants."""
    _store(counts, sample, records["customers"], records["tables"])


def pooled(chains: list[Counts]) -> Counts:
    """The samples of several chains over one text, side by side."""
    if len(chains) == 1:
        return chains[0]
    _, narrow, wide = zip(*chains, strict=True)
    return Counts(chains[0].row, np.concatenate(narrow, axis=2), np.concatenate(wide, axis=2))


@inline
def read(counts: Counts, row: int, sample: int) -> tuple[float, float]:
    """(customers, tables)"""
    if row >= 0:
        return float(counts.narrow[row, 0, sample]), float(counts.narrow[row, 1, sample])
    return float(counts.wide[~row, 0, sample]), float(counts.wide[~row, 1, sample])


def gather(counts: Counts, nodes: Array) -> Array:
    """(*nodes.shape, 2, samples) int32. A node of NONE has no customers."""
    rows = np.where(nodes < 0, 0, counts.row[nodes])
    gathered = counts.narrow[np.maximum(rows, 0)].astype(np.int32)
    gathered[rows < 0] = counts.wide[~rows[rows < 0]]
    return gathered


def by_node(counts: Counts, narrow: Array, wide: Array) -> Array:
    """Spread a value for each narrow row and each wide row over the nodes."""
    return np.concatenate([narrow, wide[::-1]])[counts.row]


def means(counts: Counts) -> Array:
    """(2, nodes): the posterior mean of customers and of tables."""
    return by_node(counts, counts.narrow.mean(axis=2), counts.wide.mean(axis=2)).T
