"""Add, remove and predict a word after a context of word ids, from Python or from your own Numba code.

`Franchise.reserve` gives a seating with room for it. `begin`, `commit` and `rollback` are in `seating`.
"""

from typing import Any

from jaxlm_reference import seating as seats
from jaxlm_reference.errors import InputError
from jaxlm_reference.records import Array
from jaxlm_reference.seating import ADDED, NOT_RECORDING, Seating
from jaxlm_reference.support.index import (
    NONE,
    ROOT,
    find,
    find_all,
    find_longest,
    lengthened,
    room_in,
    with_room,
)
from jaxlm_reference.support.jit import inline, kernel
from jaxlm_reference.support.size_bins import NO_BIN


def reserve(seating: Seating, changes: int, words: int = 0) -> Seating:
    """The seating with room for this many more adds and removes, of word ids below `words`."""
    index, steps = with_room(seating.lookup, changes * seating.order**2), changes * (seating.order + 1) + 2
    needs = {
        "bins": seating.bins[NO_BIN].tables + steps,
        "journal": seating.recorded[0] + steps,
        "base": words,
    }
    longer: dict[str, Any] = {
        name: 2 * int(need) for name, need in needs.items() if need > len(getattr(seating, name))
    }
    if len(seating.added) < len(index.grams):
        longer |= dict.fromkeys(("dishes", "restaurants", "added"), len(index.grams))
    if not longer:
        return seating
    longer = {name: lengthened(getattr(seating, name), room) for name, room in longer.items()}
    return seating._replace(lookup=index, **longer)


@inline
def _set_base(seating: Seating, word: int, base: float) -> None:
    if not 0 <= word < len(seating.base):
        raise IndexError("no room for this word: reserve more words first")
    if not 0 <= base <= 1:
        raise InputError("a base probability must be from 0 to 1")
    seating.base[word] = base


@inline
def _require_room(seating: Seating) -> None:
    """For one add or remove, before it changes anything."""
    if seating.recorded[0] != NOT_RECORDING and seating.recorded[0] + seating.order + 1 > len(
        seating.journal
    ):
        raise MemoryError("the journal is full: reserve more room first")
    if seating.bins[NO_BIN].next == NO_BIN and seating.bins[NO_BIN].tables + 1 >= len(seating.bins):
        raise MemoryError("the tables are full: reserve more room first")


@inline
def _make_context(seating: Seating, context: Array) -> int:
    if len(context) >= seating.order:
        raise InputError("a context has at most order - 1 words")
    if not len(seating.added) or room_in(seating.lookup) < (len(context) + 1) ** 2:
        raise MemoryError("the index is full: reserve more room first")
    for word in context:
        if not 0 <= word < 2**31:
            raise IndexError("a word id is negative or too large")
    node = ROOT
    for word in context:
        node = seats.dish_for(seating, node, word)
    return node


@inline
def _count(seating: Seating, dish: int, change: int) -> None:
    seats.note(seating, dish, ADDED, change)
    seating.added[dish] += change


@kernel
def find_dish(seating: Seating, context: Array, word: int) -> int:
    """The node of the word in this very context, or NONE."""
    node = find_all(seating.lookup, context)
    return NONE if node == NONE or word < 0 else find(seating.lookup, node, word)


@kernel
def add(seating: Seating, context: Array, word: int, base: float) -> bool:
    """Seat a customer for a word whose base probability is now `base`. True if a root table opened."""
    _set_base(seating, word, base)
    _require_room(seating)
    dish = seats.dish_for(seating, _make_context(seating, context), word)
    _count(seating, dish, 1)
    return seats.add_customer(seating, dish)[1]


@kernel
def remove(seating: Seating, context: Array, word: int) -> bool:
    """Remove a customer that `add` seated. True if a root table closed."""
    dish = find_dish(seating, context, word)
    if not 0 <= dish < len(seating.added) or seating.added[dish] == 0:
        raise KeyError("this word was not added in this context")
    _require_room(seating)
    _count(seating, dish, -1)
    return seats.remove_customer(seating, dish)


@kernel
def prob(seating: Seating, context: Array, word: int, base: float) -> float:
    """p(word | context), for a word whose base probability is now `base`."""
    _set_base(seating, word, base)
    return seats.predict(seating, find_longest(seating.lookup, context), word)[0]


@kernel
def undo(seating: Seating) -> None:
    """`seating.rollback`, compiled for a call from Python."""
    seats.rollback(seating)


@kernel
def restaurant_for(seating: Seating, context: Array) -> int:
    """The context's node, which is made if it is new."""
    return _make_context(seating, context)
