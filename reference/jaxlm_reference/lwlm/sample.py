"""One kept state of a latent chain, and what is derived from it to predict and to generate."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from jaxlm_reference.lwlm.filtering import Belief, Emitters, emitters_of, next_words, read_lines
from jaxlm_reference.records import END, Array, Lines, require
from jaxlm_reference.snapshot.generation import RunningTotals, draw_sentences, draw_word, running_totals
from jaxlm_reference.snapshot.samples import Snapshot
from jaxlm_reference.snapshot.storage import StoredSnapshot, restored, stored
from jaxlm_reference.support.index import unigram
from jaxlm_reference.support.jit import kernel
from jaxlm_reference.support.rng import choose


class StoredSample(NamedTuple):
    transitions: StoredSnapshot
    emissions: StoredSnapshot


class Sample:
    """Two snapshots of one sample each. Raises BrokenInvariant if the arrays are not that."""

    def __init__(self, arrays: StoredSample, order: int, words: int) -> None:
        self.transitions = restored(arrays.transitions, order, words)
        self.emissions = restored(arrays.emissions, 2, words)
        for each in (self.transitions, self.emissions):
            require(each.root.shape[1] == 1 and not len(each.group), "a latent sample is not one sample")

    def stored(self) -> StoredSample:
        return StoredSample(stored(self.transitions), stored(self.emissions))

    @cached_property
    def emitters(self) -> Emitters:
        return emitters_of(self.emissions)

    @cached_property
    def totals(self) -> tuple[RunningTotals, RunningTotals]:
        return running_totals(self.transitions), running_totals(self.emissions)

    def read(self, belief: Belief, lines: Lines, beam: int) -> tuple[Belief, Array]:
        """As `filtering.read_lines`."""
        return read_lines(self.transitions, self.emitters, belief, lines, beam)

    def distribution(self, belief: Belief) -> Array:
        """(words,): the probability of each next word."""
        return next_words(self.transitions, self.emitters, belief)

    def draw(self, belief: Belief, rng: Array) -> int:
        """One word from `distribution`: a latent context, then a latent word, then what that emits."""
        return _draw_next(self.transitions, self.emissions, self.totals, belief, rng)

    def draw_sentences(self, rng: Array, count: int, max_length: int) -> tuple[Array, Array]:
        """Latent sentences, and then a word from each latent word. Returns the words and the lengths."""
        latent, lengths = draw_sentences(self.transitions, self.totals[0], rng, count, max_length)
        words = np.empty_like(latent)
        _emit(self.emissions, self.totals[1], latent, rng, words)
        return words, lengths


@kernel
def _draw_next(
    transitions: Snapshot,
    emissions: Snapshot,
    totals: tuple[RunningTotals, RunningTotals],
    belief: Belief,
    rng: Array,
) -> int:
    context = belief.contexts[choose(rng, belief.weights, len(belief.weights))]
    latent = draw_word(transitions, totals[0], 0, context, rng)
    return END if latent == END else draw_word(emissions, totals[1], 0, unigram(latent), rng)


@kernel
def _emit(emissions: Snapshot, totals: RunningTotals, latent: Array, rng: Array, words: Array) -> None:
    for position in range(len(latent)):
        words[position] = draw_word(emissions, totals, 0, unigram(latent[position]), rng)
