"""The tables that serve one dish, as a histogram of their sizes. It knows nothing of the hierarchy.

Bins form a linked list, largest tables first, in a pool that all dishes share. Tables of one customer have
no bin: they are what the bins leave over, so most dishes need no memory here at all.
"""

from typing import Any

from jaxlm_reference.jit import Count, Id, inline, record
from jaxlm_reference.records import Array

DISH = record(customers=Count, tables=Count, first_bin=Id)
BIN = record(seats=Count, tables=Count, next=Id)

# Bin 0 ends every list. Its `seats` stays 0, `next` heads the free bins, and `tables` counts bins ever used.
NO_BIN = 0


@inline
def pick_table(bins: Array, dish: Any, discount: float, target: float) -> int:
    """The size of the table under `target`, with the tables laid end to end, each `size - discount` long."""
    current = dish.first_bin
    while current != NO_BIN:
        target -= bins[current].tables * (bins[current].seats - discount)
        if target < 0:
            return bins[current].seats
        current = bins[current].next
    return 1


@inline
def _link(bins: Array, dish: Any, previous: int, following: int) -> None:
    if previous == NO_BIN:
        dish.first_bin = following
    else:
        bins[previous].next = following


@inline
def _take_bin(bins: Array) -> int:
    pool = bins[NO_BIN]
    free = pool.next
    if free != NO_BIN:
        pool.next = bins[free].next
        return free
    if pool.tables + 1 == len(bins):
        raise MemoryError("the tables are full: reserve more room first")
    pool.tables += 1
    return Id(pool.tables)


@inline
def _seek(bins: Array, dish: Any, previous: int, seats: int) -> tuple[int, int]:
    """The first bin after `previous` with at most `seats`, and the bin before it."""
    current = dish.first_bin if previous == NO_BIN else bins[previous].next
    while bins[current].seats > seats:
        previous, current = current, bins[current].next
    return previous, current


@inline
def count_tables(bins: Array, dish: Any, previous: int, seats: int, change: int) -> None:
    """Add `change` tables of `seats` >= 2, searching on from bin `previous`."""
    previous, current = _seek(bins, dish, previous, seats)
    if bins[current].seats < seats:
        new = _take_bin(bins)
        bins[new].seats, bins[new].tables, bins[new].next = seats, change, current
        _link(bins, dish, previous, new)
    elif bins[current].tables + change == 0:
        _link(bins, dish, previous, bins[current].next)
        bins[current].next, bins[NO_BIN].next = bins[NO_BIN].next, current
    else:
        bins[current].tables += change


@inline
def resize_table(bins: Array, dish: Any, seats: int, change: int) -> None:
    """One table of `seats` >= 1 gains or loses a customer, and stays open."""
    larger = max(seats, seats + change)
    previous, current = _seek(bins, dish, NO_BIN, larger)
    own, below = bins[current], bins[bins[current].next]
    if own.seats == seats and own.tables == 1 and seats + change > max(below.seats, 1):
        own.seats += change  # alone in its bin, before and after
        return
    count_tables(bins, dish, previous, larger, change)
    if larger > 2:
        count_tables(bins, dish, previous, larger - 1, -change)
