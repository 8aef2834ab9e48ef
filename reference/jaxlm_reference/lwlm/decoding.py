"""The posterior of each token's latent word under one sample, by the forward-backward algorithm.

The forward pass is `filtering.py`, with its pruning. The backward pass gives each entry of each belief a
*future*: the probability of the rest of the sentence after that context, over its probability after the whole
belief. A latent word's posterior is then the sum, over the contexts that it leads to, of weight times future.
Only beliefs are kept between the passes, and the hits are found again.
"""

from typing import NamedTuple

import numpy as np

from jaxlm_reference.lwlm.filtering import (
    ENTRY,
    Reader,
    Scratch,
    begin_sentence,
    copy_entries,
    joint_of,
    read_word,
    with_scratch,
)
from jaxlm_reference.records import END, Array, Lines
from jaxlm_reference.support.index import NONE
from jaxlm_reference.support.jit import Count, inline, kernel, record

MARGINAL = record(position=Count, latent=Count, chance=np.float64)
_FULL = -1


class _Passes(NamedTuple):
    beliefs: Array  # (room,) ENTRY: the belief before each word of a line, end to end
    starts: Array  # (longest line + 1,) int64: where each begins
    futures: Array  # (2, capacity) float64: of the beliefs on either side of a word, by turns
    chances: Array  # (capacity,) float64: for each hit, the posterior of its n-gram
    marginals: Array  # (room,) MARGINAL


@inline
def _forward(reader: Reader, words: Array, beam: float, scratch: Scratch, passes: _Passes) -> bool:
    """Keep the belief before each word after `<s>`. Returns whether there was room."""
    size, passes.starts[1] = begin_sentence(reader.model, scratch.belief), 0
    for position in range(1, len(words)):
        passes.starts[position + 1] = passes.starts[position] + size
        if passes.starts[position + 1] > len(passes.beliefs):
            return False
        copy_entries(scratch.belief, 0, size, passes.beliefs, passes.starts[position])
        size = read_word(reader, words[position], beam, scratch, size)[1]
        copy_entries(scratch.following, 0, size, scratch.belief, 0)
    return True


@inline
def _step_back(
    reader: Reader, word: int, probability: float, scratch: Scratch, hits: Array, after: Array, before: Array
) -> None:
    """Fill in the futures `before` a word that was just read, from those `after` it.

    An entry is first given p(word | its context) times the future of the root, as if every latent word were
    forgotten. Each hit then adds what its own future has beyond that. Like a probability, this is the
    restaurant's own part plus what backs off to its parent.
    """
    emitters, forgotten = reader.emitters, after[0]
    base = emitters.base[word]
    for entry in range(len(before)):
        before[entry] = forgotten * base * reader.leak[scratch.belief[entry].context]
    for hit in hits:
        own = hit.emission - emitters.backoff[hit.latent] * base
        beyond = hit.transition * (after[hit.following] - forgotten)
        if hit.parent != NONE:  # the parent has credited what backs off with its own future
            beyond -= (hit.transition - hit.term) * (after[hits[hit.parent].following] - forgotten)
        before[hit.entry] += forgotten * hit.term * own + hit.emission * beyond
    for entry in range(len(before)):
        before[entry] /= probability
        if entry:
            before[entry] += scratch.restaurants[entry].backoff * before[scratch.belief[entry].parent]


@inline
def _add_up_chances(probability: float, scratch: Scratch, hits: Array, after: Array, chances: Array) -> None:
    """Each hit's histories count with its parent's future, and then again with the difference."""
    for number in range(len(hits)):
        parent = hits[number].parent
        future = after[hits[number].following] - (0.0 if parent == NONE else after[hits[parent].following])
        chances[number] = joint_of(scratch, number) * future / probability
    for number in range(len(hits) - 1, -1, -1):
        if hits[number].parent != NONE:
            chances[hits[number].parent] += chances[number]


@kernel
def _decode(reader: Reader, lines: Lines, beam: float, scratch: Scratch, passes: _Passes) -> int:
    """Returns how many marginals it has listed, or _FULL."""
    listed = 0
    for line in range(len(lines.bounds) - 1):
        words = lines.words[lines.bounds[line] : lines.bounds[line + 1]]
        if not _forward(reader, words, beam, scratch, passes):
            return _FULL
        for position in range(len(words) - 1, 0, -1):
            start, stop = passes.starts[position], passes.starts[position + 1]
            copy_entries(passes.beliefs, start, stop, scratch.belief, 0)
            probability, size, count = read_word(reader, words[position], beam, scratch, stop - start)
            hits, after = scratch.hits[:count], passes.futures[position % 2]
            if position == len(words) - 1:
                after[:size] = 1.0
            before = passes.futures[1 - position % 2, : stop - start]
            _step_back(reader, words[position], probability, scratch, hits, after, before)
            _add_up_chances(probability, scratch, hits, after, passes.chances)
            for number, hit in enumerate(hits):
                if hit.parent == NONE and hit.latent != END and passes.chances[number] * beam >= 1:
                    if listed == len(passes.marginals):
                        return _FULL
                    row = passes.marginals[listed]
                    row.position, row.latent = lines.bounds[line] + position, hit.latent
                    row.chance = passes.chances[number]
                    listed += 1
    return listed


def marginals(reader: Reader, lines: Lines, beam: float) -> Array:
    """MARGINAL rows for whole sentences: each token's latent words that have a chance of 1 / beam or more."""

    def work(scratch: Scratch) -> Array:
        capacity, room = len(scratch.hits), 64 * len(lines.words) + (1 << 16)
        while True:
            passes = _Passes(
                beliefs=np.empty(room, ENTRY),
                starts=np.empty(len(lines.words) + 1, np.int64),
                futures=np.empty((2, capacity)),
                chances=np.empty(capacity),
                marginals=np.empty(room, MARGINAL),
            )
            if (listed := _decode(reader, lines, beam, scratch, passes)) != _FULL:
                return passes.marginals[:listed].copy()
            room *= 4

    return with_scratch(reader, 1 << 16, work)
