"""A seating in its smallest form: given the text, its tables of two or more customers settle the rest."""

import numpy as np

from jaxlm_reference.records import Array, require
from jaxlm_reference.seating import Seating
from jaxlm_reference.support.index import ROOT
from jaxlm_reference.support.jit import as_int64, kernel
from jaxlm_reference.support.size_bins import NO_BIN, insert_bin


@kernel
def _list_bins(seating: Seating, rows: Array) -> int:
    listed = 0
    for dish in range(seating.lookup.size[0]):
        current = seating.dishes[dish].first_bin
        while current != NO_BIN:
            tables = seating.bins[current]
            rows[listed, 0], rows[listed, 1], rows[listed, 2] = dish, tables.seats, tables.tables
            listed += 1
            current = tables.next
    return listed


def shared_tables(seating: Seating) -> Array:
    """(bins, 3) int32: rows of dish, size and number of tables, by dish and then largest first."""
    rows = np.empty((seating.bins[NO_BIN].tables, 3), np.int32)
    return rows[: _list_bins(seating, rows)]


@kernel
def _reseat(seating: Seating, customers: Array, rows: Array) -> bool:
    row = len(rows) - 1
    for dish in range(len(customers) - 1, ROOT, -1):
        gram, counts = seating.lookup.grams[dish], seating.dishes[dish]
        counts.customers += customers[dish]
        counts.tables = alone = counts.customers
        while row >= 0 and rows[row, 0] == dish:
            seats, tables = as_int64(rows[row, 1]), as_int64(rows[row, 2])
            alone -= seats * tables
            if seats <= max(seating.bins[counts.first_bin].seats, 1) or tables < 1 or alone < 0:
                return False
            insert_bin(seating.bins, counts, NO_BIN, seats, tables)
            counts.tables -= (seats - 1) * tables
            row -= 1
        seating.restaurants[gram.prefix].customers += counts.customers
        seating.restaurants[gram.prefix].tables += counts.tables
        if gram.suffix != ROOT:
            seating.dishes[gram.suffix].customers += counts.tables
    return row < 0


def renumbered(shared: Array, new_ids: Array) -> Array:
    """The same tables after their nodes took new ids, in the same order."""
    return np.column_stack([new_ids[shared[:, 0]], shared[:, 1:]])


def restore_tables(seating: Seating, customers: Array, shared: Array) -> None:
    """Fill an empty seating in level order with a text's `customers`, at the `shared` tables."""
    fits = customers.min() >= 0 and customers.sum() < 2**31 and _reseat(seating, customers, shared)
    require(fits, "the tables do not fit the text")
