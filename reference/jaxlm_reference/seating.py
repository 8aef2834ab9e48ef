"""The Chinese restaurant franchise: add a customer, remove one, and take either back.

Every model seats its customers here. A `dish` or `context` is a node of the index.
"""

from typing import NamedTuple

import numpy as np

from jaxlm_reference.index import NONE, ROOT, Index, extend, find, length, lengthened
from jaxlm_reference.jit import Count, Id, inline, record
from jaxlm_reference.predictive import discounted, weights
from jaxlm_reference.records import Array, Hyperparameters
from jaxlm_reference.rng import uniform
from jaxlm_reference.tables import (
    BIN,
    DISH,
    LONE_TABLE,
    NEW_TABLE,
    NO_BIN,
    Table,
    find_table,
    pick_table,
    resize_table,
)

RESTAURANT = record(customers=Count, tables=Count, group=Id)
CHANGE = record(dish=Id, seats=Count, change=Count)
NOT_RECORDING = -1
ADDED = -1  # as a change's `seats`: it is one of `added`, and not of a table


class Seating(NamedTuple):
    lookup: Index
    dishes: Array  # (nodes,) DISH
    restaurants: Array  # (nodes that can be contexts,) RESTAURANT: totals over the dishes
    bins: Array  # (capacity,) BIN; a bin for each customer of the text is always enough
    discount: Array  # (groups,) float64
    strength: Array  # (groups,) float64
    base: Array  # (words,) float64: the base measure
    rng: Array
    journal: Array  # (capacity,) CHANGE: the table of `seats` at `dish` had `change` more customers
    recorded: Array  # (1,) int64: changes in the journal, or NOT_RECORDING
    added: Array  # (nodes,) int32: customers that came through `events` and not from a table; or empty
    order: int


def empty_seating(
    index: Index, groups: Array, hyper: Hyperparameters, base: Array, rng: Array, customers: int
) -> Seating:
    """A franchise with room for `customers`, and one restaurant for each of `groups`."""
    restaurants = np.zeros(len(groups), RESTAURANT)
    restaurants["group"] = groups
    dishes, bins = np.zeros(len(index.grams), DISH), np.zeros(customers + 2, BIN)
    discount, strength = np.array(hyper.discount, float), np.array(hyper.strength, float)
    journal, recorded = np.zeros(256, CHANGE), np.array([NOT_RECORDING])
    added = np.zeros(0, Count)
    return Seating(
        index,
        dishes,
        restaurants,
        bins,
        discount,
        strength,
        base,
        rng,
        journal,
        recorded,
        added,
        len(discount),
    )


def on_index(seating: Seating, index: Index) -> Seating:
    """The same seating on an index of the same nodes with more room, where any node can be a context."""
    dishes, restaurants = (rows[: index.size[0]] for rows in (seating.dishes, seating.restaurants))
    room = len(index.grams)
    return seating._replace(
        lookup=index,
        dishes=lengthened(dishes, room),
        restaurants=lengthened(restaurants, room),
        added=lengthened(seating.added, room),
    )


@inline
def dish_for(seating: Seating, context: int, word: int) -> int:
    """The dish of `word` in `context`. New restaurants on its way join the group of their depth."""
    first_new = seating.lookup.size[0]
    dish = extend(seating.lookup, context, word)
    for node in range(first_new, seating.lookup.size[0]):
        seating.restaurants[node].group = length(seating.lookup, node)
    return dish


@inline
def restaurant_weights(seating: Seating, context: int) -> tuple[float, float, float]:
    """(scale, backoff, discount)"""
    restaurant = seating.restaurants[context]
    discount, strength = seating.discount[restaurant.group], seating.strength[restaurant.group]
    scale, backoff = weights(restaurant.customers, restaurant.tables, discount, strength)
    return scale, backoff, discount


@inline
def dish_probability(seating: Seating, dish: int) -> float:
    """p(w | u), summed over the restaurants at which the customer could join an existing table."""
    word = seating.lookup.grams[dish].word
    probability, reach = 0.0, 1.0
    while dish != ROOT:
        gram, counts = seating.lookup.grams[dish], seating.dishes[dish]
        scale, backoff, discount = restaurant_weights(seating, gram.prefix)
        probability += reach * scale * discounted(counts.customers, counts.tables, discount)
        reach *= backoff
        dish = gram.suffix
    return probability + reach * seating.base[word]


@inline
def predict(seating: Seating, context: int, word: int) -> tuple[float, int]:
    """p(word | context), and the longest n-gram of the two that has customers (or ROOT)."""
    reach = 1.0
    while True:
        if seating.restaurants[context].customers > 0:
            dish = find(seating.lookup, context, word)
            if dish != NONE and seating.dishes[dish].customers > 0:
                return reach * dish_probability(seating, dish), dish
            reach *= restaurant_weights(seating, context)[1]
        if context == ROOT:
            return reach * seating.base[word], ROOT
        context = seating.lookup.grams[context].suffix


@inline
def _apply(seating: Seating, dish: int, table: Table, change: int) -> None:
    counts, restaurant = seating.dishes[dish], seating.restaurants[seating.lookup.grams[dish].prefix]
    counts.customers += change
    restaurant.customers += change
    if table.seats == 0 or table.seats + change == 0:
        counts.tables += change
        restaurant.tables += change
    else:
        resize_table(seating.bins, counts, table, change)


@inline
def note(seating: Seating, dish: int, seats: int, change: int) -> None:
    """Enter a change in the journal, if a block has begun."""
    recorded = seating.recorded[0]
    if recorded != NOT_RECORDING:
        if recorded == len(seating.journal):
            raise MemoryError("the journal is full: reserve more room first")
        entry = seating.journal[recorded]
        entry.dish, entry.seats, entry.change = dish, seats, change
        seating.recorded[0] += 1


@inline
def _change_table(seating: Seating, dish: int, table: Table, change: int) -> None:
    note(seating, dish, table.seats, change)
    _apply(seating, dish, table, change)


@inline
def add_customer(seating: Seating, dish: int) -> tuple[float, bool]:
    """Seat a customer. Returns its probability before it sat, and whether it opened a table at the root."""
    probability = dish_probability(seating, dish)
    # One draw picks a term of that sum, and then a table within the term.
    target, reach = uniform(seating.rng) * probability, 1.0
    while dish != ROOT:
        gram, counts = seating.lookup.grams[dish], seating.dishes[dish]
        scale, backoff, discount = restaurant_weights(seating, gram.prefix)
        joining = reach * scale * discounted(counts.customers, counts.tables, discount)
        if target < joining:
            _change_table(seating, dish, pick_table(seating.bins, counts, discount, reach * scale, target), 1)
            return probability, False
        _change_table(seating, dish, NEW_TABLE, 1)
        target, reach = target - joining, reach * backoff
        dish = gram.suffix
    return probability, True


@inline
def remove_customer(seating: Seating, dish: int) -> bool:
    """Remove one of the dish's customers at random. Returns whether that closed a table at the root."""
    while dish != ROOT:
        counts, table = seating.dishes[dish], LONE_TABLE
        if counts.first_bin != NO_BIN:
            table = pick_table(seating.bins, counts, 0.0, 1.0, uniform(seating.rng) * counts.customers)
        _change_table(seating, dish, table, -1)
        if table.seats > 1:
            return False
        dish = seating.lookup.grams[dish].suffix
    return True


@inline
def begin(seating: Seating) -> None:
    """Record every change from here on, until `commit` or `rollback`."""
    seating.recorded[0] = 0


@inline
def commit(seating: Seating) -> None:
    seating.recorded[0] = NOT_RECORDING


@inline
def rollback(seating: Seating) -> None:
    """Restore every table to what it was at `begin`."""
    for position in range(seating.recorded[0] - 1, -1, -1):
        entry = seating.journal[position]
        if entry.seats == ADDED:
            seating.added[entry.dish] -= entry.change
            continue
        table = find_table(seating.bins, seating.dishes[entry.dish], entry.seats + entry.change)
        _apply(seating, entry.dish, table, -entry.change)
    commit(seating)
