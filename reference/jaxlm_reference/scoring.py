"""Probabilities from a snapshot, each the mean over its samples."""

import numpy as np

from jaxlm_reference.counts import expect_row, gather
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
    group_of,
    order_of,
    table_weight,
)

_BLOCK = 2048  # words resolved at a time, so that their paths stay in cache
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


@inline
def _back_off(snapshot: Snapshot, rows: Array, row: int, group: int, each: Array, scales: Array) -> None:
    for sample in range(len(each)):
        customers, tables = float(rows[row, 0, sample]), float(rows[row, 1, sample])
        discount, strength = snapshot.discount[group, sample], snapshot.strength[group, sample]
        scales[sample], backoff = weights(customers, tables, discount, strength)
        each[sample] *= backoff


@inline
def _add_own(snapshot: Snapshot, rows: Array, row: int, group: int, each: Array, scales: Array) -> None:
    for sample in range(len(each)):
        customers, tables = float(rows[row, 0, sample]), float(rows[row, 1, sample])
        each[sample] += scales[sample] * discounted(customers, tables, snapshot.discount[group, sample])


@inline
def _interpolate(snapshot: Snapshot, context: int, dish: int, each: Array, scales: Array) -> None:
    """Turn each sample's p(w | u') into p(w | u). The loops hold no branch, so that they use vector units."""
    group, row = Id(group_of(snapshot, context)), snapshot.restaurants.row[context]
    if row >= 0:
        _back_off(snapshot, snapshot.restaurants.narrow, row, group, each, scales)
    else:
        _back_off(snapshot, snapshot.restaurants.wide, ~row, group, each, scales)
    row = 0 if dish == NONE else snapshot.dishes.row[dish]
    if row > 0:
        _add_own(snapshot, snapshot.dishes.narrow, row, group, each, scales)
    elif row < 0:
        _add_own(snapshot, snapshot.dishes.wide, ~row, group, each, scales)


@inline
def _mean(values: Array) -> float:
    total = 0.0
    for value in values:
        total += value
    return total / len(values)


@kernel
def _score(snapshot: Snapshot, words: Array, begins: Array, paths: Array, work: Array, out: Array) -> None:
    """Score the last `len(out)` words."""
    contexts, dishes, each, scales = paths[0], paths[1], work[0], work[1]
    _resolve(snapshot, words, begins, contexts, dishes)
    skipped = len(words) - len(out)
    for position in range(skipped, len(words)):
        ahead = min(position + 4, len(words) - 1)
        prefetch(snapshot.root, words[ahead] * len(each))
        for sample in range(len(each)):
            each[sample] = snapshot.root[Id(words[position]), sample]
        for depth in range(1, order_of(snapshot)):
            expect_row(snapshot.restaurants, max(contexts[depth, ahead], ROOT))
            expect_row(snapshot.dishes, max(dishes[depth, ahead], ROOT))
            context = contexts[depth, position]
            if context == NONE:
                break
            _interpolate(snapshot, context, dishes[depth, position], each, scales)
        out[position - skipped] = _mean(each)


def _line_beginnings(lines: Lines) -> Array:
    begins = np.zeros(len(lines.words) + 1, np.bool_)
    begins[lines.bounds] = True
    return begins


def probabilities(snapshot: Snapshot, lines: Lines) -> Array:
    """The probability of every word given those before it on its line."""
    order, begins, out = order_of(snapshot), _line_beginnings(lines), np.empty(len(lines.words))
    paths, work = np.empty((2, order, _BLOCK + order), np.int32), np.empty((2, snapshot.root.shape[1]))
    for start in range(0, len(out), _BLOCK):
        block = slice(max(start - order + 1, 0), start + _BLOCK)
        _score(snapshot, lines.words[block], begins[block], paths, work, out[start : block.stop])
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
