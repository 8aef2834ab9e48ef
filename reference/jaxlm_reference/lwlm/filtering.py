"""Predict words under one sample of a latent model, summing over latent sequences from left to right.

A *belief* is a distribution over latent contexts, given the words so far. The next word's probability sums
over the belief and over every latent word, so it is exactly normalised. Only afterwards is the belief pruned:
a history with less than 1 / beam of it is not dropped, but forgets all except its last word, or that too.
"""

from typing import NamedTuple

import numpy as np

from jaxlm_reference.errors import BrokenInvariant
from jaxlm_reference.records import END, START, Array, Lines
from jaxlm_reference.restaurant import discounted, weights_of_each
from jaxlm_reference.snapshot.counts import gather
from jaxlm_reference.snapshot.samples import (
    Snapshot,
    as_context,
    context_weights,
    order_of,
    predict_and_advance,
)
from jaxlm_reference.snapshot.scoring import add_dishes
from jaxlm_reference.support.index import ROOT, unigram
from jaxlm_reference.support.jit import Id, inline, kernel
from jaxlm_reference.support.level_order import group_by


class Emitters(NamedTuple):
    """One sample's emissions by observed word: p(w | k) = own[w, k] + backoff[k] * base[w]."""

    starts: Array  # (words + 1,) int32: w's pairs are starts[w]:starts[w + 1], by latent word
    latent: Array  # (pairs,) uint32
    observed: Array  # (pairs,) uint32
    own: Array  # (pairs,) float64
    tokens: Array  # (pairs,) int64: how often the pair occurs in the training text
    backoff: Array  # (words,) float64: 0 for the boundaries
    base: Array  # (words,) float64


class Belief(NamedTuple):
    contexts: Array  # (size,) uint32
    weights: Array  # (size,) float64


BLANK = Belief(np.array([ROOT], Id), np.ones(1))  # before any word


class _Scratch(NamedTuple):
    belief: Belief
    following: Belief
    reached: Belief  # every restaurant on the paths of the belief's contexts
    prior: Array  # (words,) float64: p(k | words so far)
    emission: Array  # (words,) float64: p(this word | k)


def emitters_of(emissions: Snapshot) -> Emitters:
    words, first = len(emissions.base) - 1, emissions.trie.levels[2]
    discount, strength = emissions.discount[1, 0], emissions.strength[1, 0]
    customers, tables = gather(emissions.restaurants, np.arange(1, first))[..., 0].T
    scale, backoff = weights_of_each(customers, tables, discount, strength)
    backoff[[START, END]] = 0.0
    grams = emissions.trie.lookup.grams[first:]
    starts, pairs = group_by(grams["word"], words)
    latent = grams["prefix"][pairs] - Id(1)
    customers, tables = gather(emissions.dishes, first + pairs)[..., 0].T
    own = scale[latent] * discounted(customers, tables, discount)
    return Emitters(
        starts, latent, grams["word"][pairs], own, customers.astype(np.int64), backoff, emissions.base[:-1]
    )


@inline
def _merge(belief: Belief, start: int, size: int, context: int, weight: float) -> int:
    """Add weight to a context that is new or among start:size. Returns the new size."""
    for entry in range(start, size):
        if belief.contexts[entry] == context:
            belief.weights[entry] += weight
            return size
    if size == len(belief.contexts):
        raise BrokenInvariant("a sample's probabilities do not sum to 1")
    belief.contexts[size], belief.weights[size] = context, weight
    return size + 1


@inline
def _predict_latent(model: Snapshot, scratch: _Scratch, size: int) -> None:
    """Fill `prior`. Each restaurant is scanned once, however many contexts back off to it."""
    belief, reached, at_root, count = scratch.belief, scratch.reached, 0.0, 0
    for entry in range(size):
        context, reach = belief.contexts[entry], belief.weights[entry]
        while context != ROOT:
            count = _merge(reached, 0, count, context, reach)
            reach *= context_weights(model, context, 0)[1]
            context = model.trie.lookup.grams[context].suffix
        at_root += reach
    for latent in range(len(scratch.prior)):
        scratch.prior[latent] = at_root * model.root[latent, 0]
    for entry in range(count):
        add_dishes(model, reached.contexts[entry], 0, reached.weights[entry], scratch.prior)


@inline
def _dot(left: Array, right: Array) -> float:
    """With four sums, because one would wait on itself."""
    a = b = c = d = 0.0
    whole = len(left) - len(left) % 4
    for at in range(0, whole, 4):
        a, b = a + left[at] * right[at], b + left[at + 1] * right[at + 1]
        c, d = c + left[at + 2] * right[at + 2], d + left[at + 3] * right[at + 3]
    for at in range(whole, len(left)):
        a += left[at] * right[at]
    return a + b + c + d


@inline
def _emit(emitters: Emitters, word: int, scratch: _Scratch) -> float:
    """Fill `emission`, and return the word's probability."""
    base = emitters.base[word]
    for latent in range(len(scratch.emission)):
        scratch.emission[latent] = emitters.backoff[latent] * base
    for pair in range(emitters.starts[word], emitters.starts[word + 1]):
        scratch.emission[emitters.latent[pair]] += emitters.own[pair]
    return _dot(scratch.prior, scratch.emission)


@inline
def _extend(model: Snapshot, scratch: _Scratch, size: int, latent: int, least: float, count: int) -> int:
    """Split one latent word's mass among the contexts that it leads to. Returns the size of `following`."""
    belief, following, emission = scratch.belief, scratch.following, scratch.emission[latent]
    start, short, left = count, as_context(model, unigram(latent)), scratch.prior[latent] * emission
    for entry in range(size):
        most = belief.weights[entry] * emission
        if min(most, left) >= least:
            transition, context = predict_and_advance(model, 0, belief.contexts[entry], latent)
            if context != short and most * transition >= least:
                count = _merge(following, start, count, context, most * transition)
                left -= most * transition
    return _merge(following, start, count, short, max(left, 0.0))


@inline
def _condition(model: Snapshot, scratch: _Scratch, size: int, probability: float, beam: int) -> int:
    """Update the belief for the word just scored. Returns its new size."""
    count, forgotten, least = 0, probability, probability / beam
    for latent in range(len(scratch.prior)):
        joint = scratch.prior[latent] * scratch.emission[latent]
        if joint >= least:
            count = _extend(model, scratch, size, latent, least, count)
            forgotten -= joint
    count = _merge(scratch.following, count, count, ROOT, max(forgotten, 0.0))
    for entry in range(count):
        scratch.belief.contexts[entry] = scratch.following.contexts[entry]
        scratch.belief.weights[entry] = scratch.following.weights[entry] / probability
    return count


@inline
def _restart(scratch: _Scratch, context: int) -> int:
    scratch.belief.contexts[0], scratch.belief.weights[0] = context, 1.0
    return 1


@kernel
def _filter(
    model: Snapshot, emitters: Emitters, lines: Lines, beam: int, scratch: _Scratch, size: int, out: Array
) -> int:
    """Score each word. The first line goes on from the belief in `scratch`. Returns the last one's size."""
    for line in range(len(lines.bounds) - 1):
        size = _restart(scratch, ROOT) if line else size
        for position in range(lines.bounds[line], lines.bounds[line + 1]):
            word = lines.words[position]
            if word == START:
                out[position], size = 0.0, _restart(scratch, as_context(model, unigram(START)))
                continue
            _predict_latent(model, scratch, size)
            if word == END:
                out[position] = scratch.prior[END]
            else:
                out[position] = _emit(emitters, word, scratch)
                size = _condition(model, scratch, size, out[position], beam)
    return size


def _scratch_with(belief: Belief, model: Snapshot, beam: int) -> _Scratch:
    def room(capacity: int) -> Belief:
        return Belief(np.empty(capacity, Id), np.empty(capacity))

    # At most `beam` latent words and `beam` longer histories can each hold 1 / beam of the mass.
    words, size = len(model.base) - 1, len(belief.weights)
    most = max(min(2 * beam + 4, len(model.restaurants.row) + words + 1), size)
    scratch = _Scratch(room(most), room(most), room(most * order_of(model)), np.empty(words), np.empty(words))
    scratch.belief.contexts[:size], scratch.belief.weights[:size] = belief
    return scratch


def read_lines(
    model: Snapshot, emitters: Emitters, belief: Belief, lines: Lines, beam: int
) -> tuple[Belief, Array]:
    """The belief after the last word, and the probability of every word given those before it on its line.

    The first line goes on from `belief`, which is left as it is. Nothing may follow `</s>` on a line.
    """
    scratch, out = _scratch_with(belief, model, beam), np.empty(len(lines.words))
    size = _filter(model, emitters, lines, min(beam, 2**62), scratch, len(belief.weights), out)
    return Belief(scratch.belief.contexts[:size].copy(), scratch.belief.weights[:size].copy()), out


@kernel
def _predict_words(model: Snapshot, emitters: Emitters, scratch: _Scratch, size: int, out: Array) -> None:
    _predict_latent(model, scratch, size)
    backed_off = _dot(scratch.prior, emitters.backoff)
    for word in range(len(out)):
        total = backed_off * emitters.base[word]
        for pair in range(emitters.starts[word], emitters.starts[word + 1]):
            total += scratch.prior[emitters.latent[pair]] * emitters.own[pair]
        out[word] = total
    out[END] = scratch.prior[END]


def next_words(model: Snapshot, emitters: Emitters, belief: Belief) -> Array:
    """(words,): the probability of each next word."""
    out = np.empty(len(emitters.base))
    _predict_words(model, emitters, _scratch_with(belief, model, 0), len(belief.weights), out)
    return out
