"""The HPYLM's sampler: index a text once, then for each chain `start`, `step` and `keep`, and last `freeze`.

A chain's state is a `Seating`. Its hyperparameters are sampled outside, from `summary.statistics_of`.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from jaxlm_reference.hpylm.evidence import arrival_order, movable, sequential_weights, sweep_leaving_out
from jaxlm_reference.hpylm.merge_split import LARGE_DISH, merge_and_split
from jaxlm_reference.hpylm.root import LARGEST_DISH, redraw_root
from jaxlm_reference.hpylm.sweep import gibbs_sweep, seat
from jaxlm_reference.records import Array, ContextList, Hyperparameters, Lines
from jaxlm_reference.seating import Seating, add_customer, empty_seating, predict, set_hyperparameters
from jaxlm_reference.snapshot.counts import Counts, Rows, blank_counts, rows_for, store
from jaxlm_reference.snapshot.samples import BY_DEPTH, Snapshot, customers_of, groups_of, snapshot_of
from jaxlm_reference.support.index import NONE, Trie, find_all, find_longest, index_of, only_root
from jaxlm_reference.support.invariants import check_index
from jaxlm_reference.support.jit import Id, kernel
from jaxlm_reference.support.level_order import depths, index_lines, trie_of
from jaxlm_reference.support.rng import new_rng
from jaxlm_reference.support.shared_tables import renumbered, restore_tables, shared_tables
from jaxlm_reference.support.visit_plan import Visits, context_occurrences, occurrences_of, plan_sweep, tally

__all__ = [
    "IndexedText",
    "Samples",
    "Seating",
    "arrival_order",
    "freeze",
    "index_text",
    "keep",
    "movable",
    "new_rng",
    "sequential_weights",
    "set_hyperparameters",
    "shared_tables",
    "start",
    "step",
    "sweep_leaving_out",
]


_FEWEST_VISITS = 1000


class IndexedText(NamedTuple):
    """What all chains over one text share."""

    trie: Trie
    base: Array  # (words + 1,) float64, as in Snapshot
    customers: Array  # (nodes,) int32: the text's tokens at each dish
    visits: Visits
    large_dishes: Array  # those that can have over LARGE_DISH customers
    dish_rows: Rows  # how kept samples store their counts
    restaurant_rows: Rows
    group: Array = BY_DEPTH  # as in Snapshot


class Samples(NamedTuple):
    """The states that one chain has kept."""

    dishes: Array  # (narrow rows, 2, samples), as in Counts
    wide_dishes: Array
    restaurants: Array
    wide_restaurants: Array
    hyperparameters: Array  # (2, groups, samples): discounts, then strengths


class Inherited(NamedTuple):
    """Where an earlier model's nodes and tokens are in a longer text."""

    new_ids: Array  # (its nodes,) int32
    customers: Array  # (nodes,) int32


def index_text(
    lines: Lines,
    predicted: Array,
    base: Array,
    order: int,
    earlier: Snapshot | None = None,
    watch: Callable[[int], None] = lambda _: None,
) -> tuple[IndexedText, Inherited | None]:
    """Resolve each `predicted` word to its dish once, so that no sweep does any hashing.

    The text is added to that of an `earlier` model. `watch` hears the number of n-grams, and may raise.
    """
    if earlier is not None:
        check_index(earlier.trie.lookup)
    known = only_root() if earlier is None else earlier.trie.lookup.grams
    grams, new_ids, dishes = index_lines(known, len(base) - 1, lines, order, watch)
    dishes *= predicted
    customers, inherited = tally(dishes, len(grams)), None
    del dishes
    if earlier is not None:
        inherited = Inherited(new_ids, np.zeros_like(customers))
        inherited.customers[new_ids] = customers_of(earlier)
        customers += inherited.customers
    trie, occurrences = trie_of(index_of(grams), order), occurrences_of(grams, customers)
    rows = rows_for(occurrences), rows_for(context_occurrences(trie, occurrences))
    large = np.flatnonzero(occurrences > LARGE_DISH).astype(Id)
    return IndexedText(trie, base, customers, _visits(grams, customers), large, *rows), inherited


def _visits(grams: Array, customers: Array) -> Visits:
    """A tiny text is gone over several times, which costs little beside a hyperparameter step."""
    rounds = max(_FEWEST_VISITS // max(int(customers.sum()), 1), 1)
    return Visits(*(np.tile(column, rounds) for column in plan_sweep(grams, customers, LARGEST_DISH)))


def with_customers(text: IndexedText, customers: Array) -> IndexedText:
    """The same n-grams, with other tokens at them. Its samples cannot be kept."""
    return text._replace(customers=customers, visits=_visits(text.trie.lookup.grams, customers))


def _empty(trie: Trie, group: Array, hyper: Hyperparameters, base: Array, rng: Array, room: int) -> Seating:
    return empty_seating(
        trie.lookup, len(trie.levels) - 2, groups_of(trie, group), hyper, base[:-1], rng, room
    )


def start(
    text: IndexedText,
    hyper: Hyperparameters,
    rng: Array,
    tables: Array | None = None,
    inherited: Inherited | None = None,
    spare: int = 0,
) -> Seating:
    """A chain's first state, in which the customers have arrived one by one.

    With the `shared_tables` of a seating, it is that seating again. If they are those of an earlier model,
    only the customers that are not `inherited` arrive. There is room for `spare` more.
    """
    seating = _empty(text.trie, text.group, hyper, text.base, rng, int(text.customers.sum()) + spare)
    if tables is None:
        seat(seating, text.customers)
    elif inherited is None:
        restore_tables(seating, text.customers, tables)
    else:
        restore_tables(seating, inherited.customers, renumbered(tables, inherited.new_ids))
        seat(seating, text.customers - inherited.customers)
    return seating


def step(text: IndexedText, seating: Seating) -> None:
    """One Gibbs sweep of the seating, in place, and then two moves of whole tables."""
    gibbs_sweep(seating, text.visits)
    merge_and_split(seating, text.large_dishes, LARGE_DISH)
    redraw_root(seating)


@kernel
def prob(seating: Seating, context: Array, word: int) -> float:
    """p(word | context) in the present seating."""
    return predict(seating, find_longest(seating.lookup, context), word)[0]


@kernel
def add_token(seating: Seating, ngram: Array) -> int:
    """Seat one more customer for an n-gram that the index holds. Returns its dish."""
    dish = find_all(seating.lookup, ngram)
    if dish == NONE:
        raise KeyError("the index lacks this n-gram")
    add_customer(seating, dish)
    return dish


def blank_samples(text: IndexedText, groups: int, samples: int) -> Samples:
    """Room for a chain to `keep` so many."""
    dishes, restaurants = (blank_counts(rows, samples)[1:] for rows in (text.dish_rows, text.restaurant_rows))
    return Samples(*dishes, *restaurants, np.zeros((2, groups, samples)))


def _counts(text: IndexedText, kept: Samples) -> tuple[Counts, Counts]:
    return Counts(text.dish_rows.row, *kept[:2]), Counts(text.restaurant_rows.row, *kept[2:4])


def keep(text: IndexedText, seating: Seating, kept: Samples, sample: int) -> None:
    """Store the present state as the sample of this number."""
    for counts, records in zip(_counts(text, kept), (seating.dishes, seating.restaurants), strict=True):
        store(counts, sample, records)
    kept.hyperparameters[:, :, sample] = seating.discount, seating.strength


def freeze(text: IndexedText, chains: Sequence[Samples]) -> Snapshot:
    """The model to predict from: every chain's samples, chain after chain."""
    kept = (
        chains[0] if len(chains) == 1 else Samples(*(np.dstack(each) for each in zip(*chains, strict=True)))
    )
    discount, strength = kept.hyperparameters
    return snapshot_of(text.trie, *_counts(text, kept), text.group, discount, strength, text.base)


def thaw(snapshot: Snapshot, tables: Array) -> Seating:
    """The seating of a chain that ended with these `shared_tables`, at the last sample's hyperparameters."""
    hyper = Hyperparameters(snapshot.discount[:, -1], snapshot.strength[:, -1])
    seating = _empty(snapshot.trie, snapshot.group, hyper, snapshot.base, new_rng(), len(tables))
    restore_tables(seating, customers_of(snapshot), tables)
    return seating


def list_contexts(trie: Trie, customers: Array) -> tuple[ContextList, Array]:
    """The contexts that occur, and which of them each restaurant is: 0 if it is empty."""
    grams, order = trie.lookup.grams, len(trie.levels) - 2
    occurrences = context_occurrences(trie, occurrences_of(grams, customers))
    nodes, number = np.flatnonzero(occurrences), np.zeros(len(occurrences), np.int32)
    number[nodes] = np.arange(len(nodes))
    depth, words, rest = depths(trie.levels[:-1])[nodes], np.full((len(nodes), order - 1), -1), nodes
    for back in range(1, order):
        long = depth >= back
        words[long, depth[long] - back] = grams["word"][rest[long]]
        rest = grams["prefix"][rest]
    return ContextList(depth, number[grams["suffix"][nodes]], words, occurrences[nodes]), number
