"""A seating in portable form. Given the text, its tables of two or more customers determine all the rest."""

import numpy as np

from jaxlm_reference.counts import read
from jaxlm_reference.index import ROOT
from jaxlm_reference.invariants import require
from jaxlm_reference.jit import kernel, wide
from jaxlm_reference.records import Array, Hyperparameters
from jaxlm_reference.rng import new_rng
from jaxlm_reference.seating import Seating, empty_seating
from jaxlm_reference.snapshot import Snapshot, groups_of
from jaxlm_reference.tables import NO_BIN, insert_bin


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
            seats, tables = wide(rows[row, 1]), wide(rows[row, 2])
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


@kernel
def _direct_customers(snapshot: Snapshot, customers: Array) -> None:
    last = snapshot.root.shape[1] - 1
    for dish in range(1, len(customers)):
        seated, tables = read(snapshot.dishes, snapshot.dishes.row[dish], last)
        customers[dish] += int(seated)
        customers[snapshot.trie.lookup.grams[dish].suffix] -= int(tables)
    customers[ROOT] = 0


def customers_of(snapshot: Snapshot) -> Array:
    """(nodes,) int32: the training tokens at each dish, as opposed to customers that tables sent."""
    customers = np.zeros(len(snapshot.dishes.row), np.int32)
    _direct_customers(snapshot, customers)
    return customers


def thaw(snapshot: Snapshot, shared: Array) -> Seating:
    """The seating of a chain that ended with the `shared` tables, with the last sample's hyperparameters."""
    groups = groups_of(snapshot.trie, snapshot.group)
    hyper = Hyperparameters(snapshot.discount[:, -1], snapshot.strength[:, -1])
    seating = empty_seating(snapshot.trie.lookup, groups, hyper, snapshot.base[:-1], new_rng(), len(shared))
    restore_tables(seating, customers_of(snapshot), shared)
    return seating


def renumbered(shared: Array, new_ids: Array) -> Array:
    """The same tables after their nodes took new ids, in the same order."""
    return np.column_stack([new_ids[shared[:, 0]], shared[:, 1:]])


def restore_tables(seating: Seating, customers: Array, shared: Array) -> None:
    """Fill an empty seating in level order with a text's `customers`, at the `shared` tables."""
    fits = customers.min() >= 0 and customers.sum() < 2**31 and _reseat(seating, customers, shared)
    require(fits, "the tables do not fit the text")
