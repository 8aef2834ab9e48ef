"""The order in which a sweep visits dishes, planned once. Nodes here are in level order."""

from typing import NamedTuple

import numpy as np

from jaxlm_reference.records import Array
from jaxlm_reference.seating import Seating
from jaxlm_reference.support.index import ROOT, Trie
from jaxlm_reference.support.jit import Id, inline, kernel, prefetch
from jaxlm_reference.support.level_order import levels_of


class Visits(NamedTuple):
    """Dishes, and how many customers to handle at each."""

    dish: Array  # (visits,) uint32, ascending
    customers: Array  # (visits,) int32


def visits_of(customers: Array) -> Visits:
    dish = np.flatnonzero(customers).astype(Id)
    return Visits(dish, customers[dish])


def tally(dishes: Array, nodes: int) -> Array:
    """How many of these customers each node has. ROOT is no dish, and stands for no customer."""
    customers = np.zeros(nodes, np.int32)
    np.add.at(customers, dishes, np.int32(1))
    customers[ROOT] = 0
    return customers


@kernel
def _add_to_suffixes(grams: Array, counts: Array) -> None:
    for node in range(len(counts) - 1, ROOT, -1):
        counts[grams[node].suffix] += counts[node]


def occurrences_of(grams: Array, customers: Array) -> Array:
    """How often each n-gram is predicted in the text: the most customers that its dish can have."""
    occurrences = customers.copy()
    _add_to_suffixes(grams, occurrences)
    return occurrences


def context_occurrences(trie: Trie, occurrences: Array) -> Array:
    """How many tokens follow each context: the most customers that its restaurant can have."""
    followers = np.zeros(trie.levels[-2], np.int32)
    np.add.at(followers, trie.lookup.grams["prefix"][1:], occurrences[1:])
    return followers


@kernel
def _pass_up(grams: Array, occurrences: Array, customers: Array) -> None:
    for node in range(len(customers) - 1, ROOT, -1):
        if occurrences[node] == 1 and grams[node].suffix != ROOT:
            customers[grams[node].suffix] += customers[node]
            customers[node] = 0


def plan_sweep(grams: Array, customers: Array, redrawn: int = 0) -> Visits:
    """One reseating for each token, with two short cuts.

    The only customer of a dish must close its table and open it again, which just reseats a customer of the
    parent. So that visit goes straight to the parent. A root dish that cannot have more than `redrawn`
    customers is left to another move.
    """
    planned, occurrences = customers.copy(), occurrences_of(grams, customers)
    _pass_up(grams, occurrences, planned)
    unigrams = slice(levels_of(grams, 1)[2])
    planned[unigrams] *= occurrences[unigrams] > redrawn
    return visits_of(planned)


@inline
def prefetch_visits(seating: Seating, visits: Visits, visit: int) -> None:
    """Start fetching the memory that the next few visits will need."""
    grams, last = seating.lookup.grams, len(visits.dish) - 1
    far, near = visits.dish[min(visit + 8, last)], visits.dish[min(visit + 4, last)]
    prefetch(seating.dishes, grams[far].suffix)
    prefetch(grams, grams[far].suffix)
    prefetch(seating.bins, seating.dishes[near].first_bin)
    prefetch(seating.bins, seating.dishes[grams[near].suffix].first_bin)
