"""Add, remove and predict a word after a context of word ids, from Python or from your own Numba code.

`Franchise.reserve` gives a seating with room for it. `begin`, `commit` and `rollback` are in `seating`.
"""

from jaxlm_reference import seating as seats
from jaxlm_reference.index import NONE, ROOT, find, find_all, find_longest
from jaxlm_reference.jit import inline, kernel
from jaxlm_reference.records import Array
from jaxlm_reference.seating import Seating


@inline
def _set_base(seating: Seating, word: int, base: float) -> None:
    if not 0 <= word < len(seating.base):
        raise IndexError("no room for this word: reserve more words first")
    if not 0 <= base <= 1:
        raise ValueError("a base probability must be from 0 to 1")
    seating.base[word] = base


@inline
def _make_context(seating: Seating, context: Array) -> int:
    if len(seating.lookup.grams) - seating.lookup.size[0] < (len(context) + 1) ** 2:
        raise MemoryError("the index is full: reserve more room first")
    if len(context) >= len(seating.discount):
        raise ValueError("a context has at most order - 1 words")
    node = ROOT
    for word in context:
        if word < 0:
            raise IndexError("a word id is negative")
        node = seats.dish_for(seating, node, word)
    return node


@kernel
def find_dish(seating: Seating, context: Array, word: int) -> int:
    """The node of the word in this very context, or NONE."""
    node = find_all(seating.lookup, context)
    return NONE if node == NONE or word < 0 else find(seating.lookup, node, word)


@kernel
def add(seating: Seating, context: Array, word: int, base: float) -> bool:
    """Seat a customer for a word whose base probability is now `base`. True if a root table opened."""
    _set_base(seating, word, base)
    return seats.add_customer(seating, seats.dish_for(seating, _make_context(seating, context), word))[1]


@kernel
def remove(seating: Seating, context: Array, word: int) -> bool:
    """Remove a customer that `add` seated. True if a root table closed."""
    dish = find_dish(seating, context, word)
    if dish == NONE or seating.dishes[dish].customers == 0:
        raise KeyError("this word has no customer in this context")
    return seats.remove_customer(seating, dish)


@kernel
def prob(seating: Seating, context: Array, word: int, base: float) -> float:
    _set_base(seating, word, base)
    return seats.predict(seating, find_longest(seating.lookup, context), word)[0]


@kernel
def undo(seating: Seating) -> None:
    seats.rollback(seating)


@kernel
def restaurant_for(seating: Seating, context: Array) -> int:
    return _make_context(seating, context)
