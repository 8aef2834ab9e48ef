"""Probabilities from a snapshot, each the mean over its samples.

A batch applies the rule of `restaurant.py` depth by depth from the root, to all words and samples at once.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxlm_reference.records import Array, Lines, PathCounts
from jaxlm_reference.restaurant import discounted, weights
from jaxlm_reference.snapshot.counts import gather
from jaxlm_reference.snapshot.samples import (
    Snapshot,
    context_of,
    context_weights,
    order_of,
    predict_and_advance,
    table_weight,
)
from jaxlm_reference.support.index import NONE, ROOT, find, prefetch_edge
from jaxlm_reference.support.jit import Id, as_int64, inline, kernel, prefetch, record, with_first_argument

_BLOCK = 256  # words scored at a time, so that their work stays in cache
_AHEAD = 12


@inline
def _resolve(snapshot: Snapshot, words: Array, begins: Array, contexts: Array, dishes: Array) -> None:
    """Find each word's restaurant and dish at every depth. Depth by depth, no look-up waits for another."""
    lookup = snapshot.trie.lookup
    for position, word in enumerate(words):
        contexts[0, position], dishes[0, position] = ROOT, find(lookup, ROOT, word)
    for depth in range(1, order_of(snapshot)):
        for position, word in enumerate(words):
            ahead = position + _AHEAD
            if ahead < len(words):
                prefetch_edge(lookup, dishes[depth - 1, ahead - 1], words[ahead])
            context = NONE if position == 0 or begins[position] else dishes[depth - 1, position - 1]
            known = context != NONE and dishes[depth - 1, position] != NONE
            dish = find(lookup, context, word) if known else NONE
            contexts[depth, position], dishes[depth, position] = context, dish
            prefetch(snapshot.restaurants.row, context)
            prefetch(snapshot.dishes.row, dish)


_QUERY = record(position=Id, group=Id, context_row=Id, dish_row=Id)


class _Work(NamedTuple):
    """Room for one block of words."""

    paths: Array  # (2, order, words) int32: contexts, then dishes
    queries: Array  # (4, words) _QUERY: by whether the restaurant's and the dish's counts are wide
    listed: Array  # (4,) uint32: how many of each kind
    each: Array  # (words, samples): the probability so far


@inline
def _list_queries(snapshot: Snapshot, depth: int, contexts: Array, dishes: Array, work: _Work) -> None:
    for kind in range(len(work.listed)):
        work.listed[kind] = 0
    for position in range(len(contexts)):
        context, dish = Id(max(contexts[position], ROOT)), Id(max(dishes[position], ROOT))
        context_row, dish_row = snapshot.restaurants.row[context], snapshot.dishes.row[dish]
        kind = 2 * (context_row < 0) + (dish_row < 0)
        query = work.queries[kind, work.listed[kind]]
        query.position, query.group = position, snapshot.group[context] if len(snapshot.group) else depth
        query.context_row, query.dish_row = max(context_row, ~context_row), max(dish_row, ~dish_row)
        work.listed[kind] += contexts[position] != NONE


@inline
def _interpolate(snapshot: Snapshot, restaurants: Array, dishes: Array, kind: int, work: _Work) -> None:
    """Turn p(w | u') into p(w | u) in every sample. One kind at a time leaves no branch to mispredict."""
    samples, listed = work.each.shape[1], as_int64(work.listed[kind])
    for entry in range(listed):
        query, ahead = work.queries[kind, entry], work.queries[kind, min(entry + 4, listed - 1)]
        prefetch(restaurants, ahead.context_row * 2 * samples)
        prefetch(dishes, ahead.dish_row * 2 * samples)
        position, group, u, uw = query.position, query.group, query.context_row, query.dish_row
        for sample in range(samples):
            discount, strength = snapshot.discount[group, sample], snapshot.strength[group, sample]
            scale, backoff = weights(restaurants[u, 0, sample], restaurants[u, 1, sample], discount, strength)
            own = scale * discounted(dishes[uw, 0, sample], dishes[uw, 1, sample], discount)
            work.each[position, sample] = own + backoff * work.each[position, sample]


@kernel
def _score(snapshot: Snapshot, words: Array, begins: Array, work: _Work, out: Array) -> None:
    order, samples = order_of(snapshot), snapshot.root.shape[1]
    for start in range(0, len(words), _BLOCK):
        first, stop = max(start - order + 1, 0), min(start + _BLOCK, len(words))  # with the block's context
        _resolve(snapshot, words[first:stop], begins[first:stop], work.paths[0], work.paths[1])
        for position, word in enumerate(words[first:stop]):
            for sample in range(samples):
                work.each[position, sample] = snapshot.root[Id(word), sample]
        for depth in range(1, order):
            contexts, dishes = work.paths[0, depth, : stop - first], work.paths[1, depth, : stop - first]
            _list_queries(snapshot, depth, contexts, dishes, work)
            _interpolate(snapshot, snapshot.restaurants.narrow, snapshot.dishes.narrow, 0, work)
            _interpolate(snapshot, snapshot.restaurants.narrow, snapshot.dishes.wide, 1, work)
            _interpolate(snapshot, snapshot.restaurants.wide, snapshot.dishes.narrow, 2, work)
            _interpolate(snapshot, snapshot.restaurants.wide, snapshot.dishes.wide, 3, work)
        for position in range(start, stop):
            total = 0.0
            for sample in range(samples):
                total += work.each[Id(position - first), sample]
            out[position] = total / samples


def _line_beginnings(lines: Lines) -> Array:
    begins = np.zeros(len(lines.words) + 1, np.bool_)
    begins[lines.bounds] = True
    return begins


def probabilities(snapshot: Snapshot, lines: Lines) -> Array:
    """The probability of every word given those before it on its line."""
    order, out = order_of(snapshot), np.empty(len(lines.words))
    room = _BLOCK + order
    paths, each = np.empty((2, order, room), np.int32), np.empty((room, snapshot.root.shape[1]))
    work = _Work(paths, np.empty((4, room), _QUERY), np.empty(4, Id), each)
    _score(snapshot, lines.words, _line_beginnings(lines), work, out)
    return out


@kernel
def _find_paths(snapshot: Snapshot, words: Array, begins: Array, paths: Array) -> None:
    _resolve(snapshot, words, begins, paths[0], paths[1])


def path_counts(snapshot: Snapshot, lines: Lines) -> PathCounts:
    """The counts behind the last word of each line, for the JAX layer."""
    order, last = order_of(snapshot), lines.bounds[1:] - 1
    paths = np.empty((2, order, len(lines.words)), np.int32)
    _find_paths(snapshot, lines.words, _line_beginnings(lines), paths)
    contexts, dishes = paths[:, :, last].transpose(0, 2, 1)
    group = np.broadcast_to(np.arange(order), contexts.shape)
    if len(snapshot.group):  # a context that the text lacks takes after its longest suffix that has one
        occurs = (contexts != NONE) & (snapshot.restaurants.row[contexts] != 0)
        group = snapshot.group[np.maximum.accumulate(contexts * occurs, axis=1)]
    dish_customers, dish_tables = gather(snapshot.dishes, dishes).transpose(2, 3, 0, 1)
    customers, tables = gather(snapshot.restaurants, contexts).transpose(2, 3, 0, 1)
    return PathCounts(dish_customers, dish_tables, customers, tables, group, snapshot.base[lines.words[last]])


@kernel
def probability(snapshot: Snapshot, words: Array) -> float:
    """The probability of the last word given the others."""
    word, total = words[-1], 0.0
    context = context_of(snapshot, words[:-1])
    for sample in range(snapshot.root.shape[1]):
        total += predict_and_advance(snapshot, sample, context, word)[0]
    return total / snapshot.root.shape[1]


def one_query(snapshot: Snapshot) -> Callable[[Array], float]:
    """`probability` for int32 words, without the microseconds a call that Numba takes to type a snapshot."""
    return with_first_argument(probability, snapshot, np.zeros(1, np.int32))


@inline
def add_dishes(snapshot: Snapshot, context: int, sample: int, reach: float, out: Array) -> float:
    """Add what a restaurant's own tables give each word, times `reach`. Returns what reaches its parent."""
    scale, backoff, discount = context_weights(snapshot, context, sample)
    for dish in range(snapshot.trie.first_dish[context], snapshot.trie.first_dish[context + 1]):
        own = table_weight(snapshot, snapshot.dishes.row[dish], sample, discount)
        out[snapshot.trie.lookup.grams[dish].word] += reach * scale * own
    return reach * backoff


@kernel
def _add_contexts(snapshot: Snapshot, words: Array, reach: Array, out: Array) -> None:
    context = context_of(snapshot, words)
    while context != ROOT:
        for sample in range(len(reach)):
            reach[sample] = add_dishes(snapshot, context, sample, reach[sample], out)
        context = snapshot.trie.lookup.grams[context].suffix


def distribution(snapshot: Snapshot, context: Array) -> Array:
    """(words + 1,): the probability of each next word, and last that of one outside the vocabulary."""
    words, samples = snapshot.root.shape
    reach, out = np.full(samples, 1 / samples), np.zeros(words)
    _add_contexts(snapshot, context, reach, out)
    out += snapshot.root @ reach
    return out
