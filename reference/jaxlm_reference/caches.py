"""Decaying counts of the n-grams that a document has held so far.

There are two caches for each length of n-gram, one quick to forget and one slow. A word that is read adds to
its dish and its context in each, after it has been predicted. It adds less the better the model predicted it,
so that the caches hold what is particular to this document. Counts are decayed only when they are looked at.
"""

from typing import NamedTuple

import numpy as np

from jaxlm_reference.records import START, Array, Lines
from jaxlm_reference.support.index import Trie, index_of, only_root
from jaxlm_reference.support.jit import inline, kernel, prefetch, record
from jaxlm_reference.support.level_order import index_lines, trie_of

# All of these were chosen on validation text. A row is for n-grams of 1, 2, 3 or 4 words.
SPANS = np.array([[50.0, 500], [100, 5000], [300, 5000], [300, 5000]])  # tokens in which a count falls to 1/e
_HALVED_AT = np.array([0.01, 0.1, 1, 1])  # a word with this probability adds a half
_RECENT = 100  # tokens over which the caches' success is averaged
_RAREST = 1e-6  # a rarer word says no more about the next one

CACHES, CUES = SPANS.size, 5
_TALLY = record(quick=np.float64, slow=np.float64, time=np.int64)


class Evidence(NamedTuple):
    """What the caches held just before each word."""

    counts: Array  # (words, CACHES): of that word, in its context
    totals: Array  # (words, CACHES): of all words in that context
    # (words, CUES): signs of how far to trust the caches, none of which depends on the word. They are 1,
    # log(1 + total) of the slow bigram and trigram caches, the last word's surprisal, and how much better
    # than the model the slow bigram cache has lately predicted.
    cues: Array


class Caches(NamedTuple):
    trie: Trie  # of the whole document. An n-gram that is yet to come has counts of 0, like any other.
    words: Array  # (words,) int32
    nodes: Array  # (words,) int32: the longest n-gram that ends at each
    probabilities: Array  # (words,): the model's own
    is_kept: Array  # (words,) bool: whether it enters the caches
    dishes: Array  # (nodes,) _TALLY
    contexts: Array  # (restaurants,) _TALLY


def empty_caches(lines: Lines, probabilities: Array, is_kept: Array) -> Caches:
    """Ready to `read` this document."""
    grams, _, nodes = index_lines(only_root(), 0, lines, len(SPANS))
    trie = trie_of(index_of(grams), len(SPANS))
    tallies = np.zeros(len(grams), _TALLY), np.zeros(trie.levels[-2], _TALLY)
    return Caches(trie, lines.words, nodes, probabilities, is_kept, *tallies)


@inline
def _depth(caches: Caches, dish: int) -> int:
    """The length of its context."""
    depth = 0
    while dish >= caches.trie.levels[depth + 2]:
        depth += 1
    return depth


@inline
def _decayed(tallies: Array, node: int, depth: int, now: int) -> tuple[float, float]:
    tally = tallies[node]
    if tally.slow == 0:
        return 0.0, 0.0
    age = now - tally.time
    return tally.quick * np.exp(-age / SPANS[depth, 0]), tally.slow * np.exp(-age / SPANS[depth, 1])


@inline
def _note_and_add(tallies: Array, node: int, depth: int, now: int, added: float, noted: Array) -> None:
    quick, slow = _decayed(tallies, node, depth, now)
    noted[now, 2 * depth], noted[now, 2 * depth + 1] = quick, slow
    tally = tallies[node]
    tally.quick, tally.slow, tally.time = quick + added, slow + added, now


@kernel
def read(caches: Caches, start: int, stop: int, evidence: Evidence) -> None:
    """Note the evidence before each of these positions, and then add its word. Earlier ones must be read."""
    grams, (counts, totals, cues) = caches.trie.lookup.grams, evidence
    for now in range(start, stop):
        ahead = caches.nodes[min(now + 8, stop - 1)]
        prefetch(grams, ahead)
        prefetch(caches.dishes, ahead)
        dish, probability = caches.nodes[now], caches.probabilities[now]
        for depth in range(_depth(caches, dish), -1, -1):
            added = caches.is_kept[now] / (1 + probability / _HALVED_AT[depth])
            _note_and_add(caches.dishes, dish, depth, now, added, counts)
            _note_and_add(caches.contexts, grams[dish].prefix, depth, now, added, totals)
            dish = grams[dish].suffix
        cues[now, 0], cues[now, 1], cues[now, 2] = 1.0, np.log(1 + totals[now, 3]), np.log(1 + totals[now, 5])
        if now + 1 < len(cues):
            is_start, recalled = caches.words[now] == START, counts[now, 3] / (1 + totals[now, 3])
            cues[now + 1, 3] = 0.0 if is_start else -np.log(max(probability, _RAREST)) / 5 - 1  # about 0
            success = 5 * recalled / (recalled + 4 * probability) if recalled > 0 else 0.0
            # Without the cap, a run of repeated lines would leave next to nothing for a new word.
            cues[now + 1, 4] = min(cues[now, 4] + (success - cues[now, 4]) / _RECENT, 1.0)


def blank_evidence(words: int) -> Evidence:
    return Evidence(np.zeros((words, CACHES)), np.zeros((words, CACHES)), np.zeros((words, CUES)))


@kernel
def add_counts(caches: Caches, now: int, weights: Array, out: Array) -> None:
    """Add every word's weighted counts in the context of the next position to be read."""
    grams, first_dish = caches.trie.lookup.grams, caches.trie.first_dish
    context = grams[caches.nodes[now]].prefix
    for depth in range(_depth(caches, caches.nodes[now]), -1, -1):
        for dish in range(first_dish[context], first_dish[context + 1]):
            quick, slow = _decayed(caches.dishes, dish, depth, now)
            if slow > 0:
                out[grams[dish].word] += weights[2 * depth] * quick + weights[2 * depth + 1] * slow
        context = grams[context].suffix
