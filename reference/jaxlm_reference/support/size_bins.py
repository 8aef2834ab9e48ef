"""How the tables of one dish are stored: as a histogram of their sizes.

Bins form a linked list, largest tables first, in a pool that all dishes share. Tables of one customer have
no bin: they are what the bins leave over, so most dishes need no memory here at all.
"""

from typing import Any, NamedTuple

from jaxlm_reference.records import Array
from jaxlm_reference.support.jit import Count, Id, as_int64, inline, record

DISH = record(customers=Count, tables=Count, first_bin=Id)
BIN = record(seats=Count, tables=Count, next=Id)

# Bin 0 ends every list. Its `seats` stays 0, `next` heads the free bins, and `tables` counts bins ever used.
NO_BIN = Id(0)


class Table(NamedTuple):
    """One of a dish's tables."""

    seats: int  # its customers; 0 for a table about to be opened
    bin: int  # NO_BIN if it has fewer than two
    previous: int  # the bin before that, or NO_BIN


NEW_TABLE, LONE_TABLE = Table(0, NO_BIN, NO_BIN), Table(1, NO_BIN, NO_BIN)


@inline
def find_table(bins: Array, dish: Any, seats: int) -> Table:
    previous, current = NO_BIN, dish.first_bin
    while bins[current].seats > seats:
        previous, current = current, bins[current].next
    return Table(as_int64(seats), current, previous)


@inline
def _link(bins: Array, dish: Any, previous: int, following: int) -> None:
    if previous == NO_BIN:
        dish.first_bin = following
    else:
        bins[previous].next = following


@inline
def insert_bin(bins: Array, dish: Any, previous: int, seats: int, tables: int) -> None:
    pool = bins[NO_BIN]
    new = pool.next
    if new != NO_BIN:
        pool.next = bins[new].next
    elif pool.tables + 1 < len(bins):
        pool.tables += 1
        new = Id(pool.tables)
    else:
        raise MemoryError("the tables are full: reserve more room first")
    following = dish.first_bin if previous == NO_BIN else bins[previous].next
    bins[new].seats, bins[new].tables, bins[new].next = seats, tables, following
    _link(bins, dish, previous, new)


@inline
def _leave_bin(bins: Array, dish: Any, table: Table) -> None:
    own = bins[table.bin]
    own.tables -= 1
    if own.tables == 0:
        _link(bins, dish, table.previous, own.next)
        own.next, bins[NO_BIN].next = bins[NO_BIN].next, table.bin


@inline
def resize_table(bins: Array, dish: Any, table: Table, change: int) -> None:
    """An open table gains or loses one customer, and stays open. It moves to the bin next door."""
    seats, own = table.seats + change, bins[table.bin]
    neighbour = bins[table.previous if change > 0 else own.next]
    if neighbour.seats == seats:
        neighbour.tables += 1
    elif seats > 1 and table.bin != NO_BIN and own.tables == 1:
        own.seats = seats  # it is alone, before and after
        return
    elif seats > 1:
        insert_bin(bins, dish, table.previous if change > 0 else table.bin, seats, 1)
    take_table(bins, dish, table)


@inline
def take_table(bins: Array, dish: Any, table: Table) -> None:
    """Take a whole table out of the bins. The dish's counts are the caller's to change."""
    if table.bin != NO_BIN:
        _leave_bin(bins, dish, table)


@inline
def put_table(bins: Array, dish: Any, seats: int) -> None:
    """The inverse of `take_table`."""
    place = find_table(bins, dish, seats)
    if bins[place.bin].seats == seats:
        bins[place.bin].tables += 1
    elif seats > 1:
        insert_bin(bins, dish, place.previous, seats, 1)


@inline
def replace_bins(bins: Array, dish: Any, of_size: Array, longest: int) -> None:
    """Give the dish `of_size[n]` tables of each size n up to `longest`, and set those counts back to 0."""
    while dish.first_bin != NO_BIN:
        freed = dish.first_bin
        dish.first_bin = bins[freed].next
        bins[freed].next, bins[NO_BIN].next = bins[NO_BIN].next, freed
    for seats in range(1, longest + 1):
        if seats > 1 and of_size[seats] > 0:
            insert_bin(bins, dish, NO_BIN, seats, of_size[seats])
        of_size[seats] = 0
