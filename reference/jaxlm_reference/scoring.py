"""Probabilities from a snapshot, each the mean over its samples."""

from typing import NamedTuple

import numpy as np

from jaxlm_reference.counts import Counts, gather
from jaxlm_reference.index import NONE, ROOT, expect, find
from jaxlm_reference.jit import Id, inline, kernel, prefetch
from jaxlm_reference.ordering import Lines
from jaxlm_reference.predictive import discounted, weights
from jaxlm_reference.records import Array, PathCounts
from jaxlm_reference.snapshot import (
    Snapshot,
    context_of,
    context_weights,
    follow,
    order_of,
    table_weight,
)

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
                expect(lookup, dishes[depth - 1, ahead - 1], words[ahead])
            context = NONE if position == 0 or begins[position] else dishes[depth - 1, position - 1]
            known = context != NONE and dishes[depth - 1, position] != NONE
            dish = find(lookup, context, word) if known else NONE
            contexts[depth, position], dishes[depth, position] = context, dish
            prefetch(snapshot.restaurants.row, context)
            prefetch(snapshot.dishes.row, dish)


class _Work(NamedTuple):
    """Room for one block of words."""

    paths: Array  # (2, order, words) int32: contexts, then dishes
    group: Array  # (words,) uint32
    lists: Array  # (2, words + 1, 2) uint32: the row and position of each narrow, then of each wide, count
    each: Array  # (words, samples): the probability so far
    scale: Array  # (words, samples)


@inline
def _sort_rows(counts: Counts, nodes: Array, lists: Array) -> tuple[int, int]:
    """List the nodes that have customers by width, so that the arithmetic has no branch to mispredict."""
    narrow = wide = 0
    for position, node in enumerate(nodes):
        row = counts.row[max(node, ROOT)] * (node != NONE)
        lists[0, Id(narrow), 0], lists[0, Id(narrow), 1] = max(row, 0), position
        lists[1, Id(wide), 0], lists[1, Id(wide), 1] = max(~row, 0), position
        narrow, wide = narrow + (row > 0), wide + (row < 0)
    return narrow, wide


@inline
def _back_off(snapshot: Snapshot, rows: Array, listed: Array, work: _Work) -> None:
    for entry in range(len(listed)):
        prefetch(rows, listed[min(entry + _AHEAD, len(listed) - 1), 0] * 2 * rows.shape[2])
        row, at = listed[entry, 0], listed[entry, 1]
        group = work.group[at]
        for sample in range(rows.shape[2]):
            customers, tables = float(rows[row, 0, sample]), float(rows[row, 1, sample])
            discount, strength = snapshot.discount[group, sample], snapshot.strength[group, sample]
            work.scale[at, sample], backoff = weights(customers, tables, discount, strength)
            work.each[at, sample] *= backoff


@inline
def _add_own(snapshot: Snapshot, rows: Array, listed: Array, work: _Work) -> None:
    for entry in range(len(listed)):
        prefetch(rows, listed[min(entry + _AHEAD, len(listed) - 1), 0] * 2 * rows.shape[2])
        row, at = listed[entry, 0], listed[entry, 1]
        group = work.group[at]
        for sample in range(rows.shape[2]):
            customers, tables = float(rows[row, 0, sample]), float(rows[row, 1, sample])
            own = discounted(customers, tables, snapshot.discount[group, sample])
            work.each[at, sample] += work.scale[at, sample] * own


@inline
def _interpolate(snapshot: Snapshot, depth: int, contexts: Array, dishes: Array, work: _Work) -> None:
    """Turn each word's p(w | u') into p(w | u), in every sample."""
    for position, context in enumerate(contexts):
        work.group[position] = snapshot.group[max(context, ROOT)] if len(snapshot.group) else depth
    narrow, wide = _sort_rows(snapshot.restaurants, contexts, work.lists)
    _back_off(snapshot, snapshot.restaurants.narrow, work.lists[0, :narrow], work)
    _back_off(snapshot, snapshot.restaurants.wide, work.lists[1, :wide], work)
    narrow, wide = _sort_rows(snapshot.dishes, dishes, work.lists)
    _add_own(snapshot, snapshot.dishes.narrow, work.lists[0, :narrow], work)
    _add_own(snapshot, snapshot.dishes.wide, work.lists[1, :wide], work)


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
            _interpolate(snapshot, depth, contexts, dishes, work)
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
    each, scale = np.zeros((2, room, snapshot.root.shape[1]))
    work = _Work(
        np.empty((2, order, room), np.int32), np.empty(room, Id), np.empty((2, room + 1, 2), Id), each, scale
    )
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
        group = np.maximum.accumulate(snapshot.group[np.maximum(contexts, ROOT)], axis=1)
    dish_customers, dish_tables = gather(snapshot.dishes, dishes).transpose(2, 3, 0, 1)
    customers, tables = gather(snapshot.restaurants, contexts).transpose(2, 3, 0, 1)
    return PathCounts(dish_customers, dish_tables, customers, tables, group, snapshot.base[lines.words[last]])


@kernel
def probability(snapshot: Snapshot, words: Array) -> float:
    """The probability of the last word given the others."""
    word, total = words[-1], 0.0
    context = context_of(snapshot, words[:-1])
    for sample in range(snapshot.root.shape[1]):
        total += follow(snapshot, sample, context, word)[0]
    return total / snapshot.root.shape[1]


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
