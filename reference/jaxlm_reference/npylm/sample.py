"""Kept states of segmenters' chains, and what they say together."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from jaxlm_reference import events
from jaxlm_reference.franchise import Franchise, Stored, Uniform, checked
from jaxlm_reference.npylm import prediction
from jaxlm_reference.npylm.lattice import Lattice, lattice_for
from jaxlm_reference.npylm.text import Text, alphabet_of, ids_of, is_letter, text_of
from jaxlm_reference.records import END, SPACE, START, Array, Lines, require


def words_from(nest: Stored, ids: int) -> Franchise:
    """The word franchise of a stored state, for a vocabulary that may have grown since."""
    alphabet, franchises = alphabet_of(ids), nest.franchises.copy()
    franchises[0, -1] = len(alphabet) + 1
    return Franchise.restored(nest._replace(franchises=franchises), (), Uniform(len(alphabet) + 1), alphabet)[
        1
    ]


class Sample:
    """Raises BrokenInvariant if the arrays are not a state of this model."""

    def __init__(self, nest: Stored, ids: int, letter_order: int, longest: int) -> None:
        self.stored, self._ids = checked(nest, 0), ids
        expected = [[letter_order, 0, len(alphabet_of(ids)) + 1], [2, letter_order, -1]]
        require(
            self.stored.franchises[:, 1:].tolist() == expected and nest.longest == longest, "a bad sample"
        )

    def words(self) -> Franchise:
        """A copy of its own for the caller."""
        return words_from(self.stored, self._ids)

    @cached_property
    def state(self) -> events.Seating:
        return self.words().seating

    @cached_property
    def _beginnings(self) -> events.Beginnings:
        return events.beginnings_of(self.state)

    def _lattice(self, bounds: Array) -> Lattice:
        return lattice_for(int(np.diff(bounds).max(initial=0)), self.stored.longest)

    def log_prefixes(self, lines: Lines) -> Array:
        """For each token, the log probability of its line up to and with it. A space stands for a cut."""
        (text, bounds), tokens = text_of(lines), lines.words
        out = prediction.LogPrefixes(
            np.zeros(len(text.cuts)), np.zeros(len(text.cuts)), np.empty(len(bounds) - 1)
        )
        opened = tokens[lines.bounds[:-1]] == START
        prediction.score_lines(self.state, self._beginnings, text, bounds, opened, self._lattice(bounds), out)
        line = np.repeat(np.arange(len(opened)), np.diff(lines.bounds))
        latest = np.cumsum(is_letter(tokens)) - 1
        latest[latest < bounds[line]] = -1  # no letter yet, which is certain
        return np.select(
            [tokens == END, tokens == SPACE], [out.whole[line], out.cut[latest]], out.letter[latest]
        )

    def add_word_chances(self, text: Text, bounds: Array, out: Array) -> None:
        lattice = self._lattice(bounds)
        prediction.add_word_chances(self.state, text, bounds, lattice, np.empty_like(lattice.forward), out)

    def draw_lines(self, rng: Array, count: int, most: int) -> list[Array]:
        """The characters' ids of each, cut off after `most`."""
        words, lines = self.words(), []
        words.seating.rng[:], letters = rng, np.empty(most + self.stored.longest, np.int32)
        for _ in range(count):
            drawn = prediction.draw_line(
                words.reserve(0, most // self.stored.longest + 2), most, letters, np.empty(1, np.int32)
            )
            lines.append(ids_of(letters[: min(drawn, most)]))
        return lines


def best_cuts(samples: Sequence[Sample], lines: Lines) -> Array:
    """The segmentation with the most expected right words, under the mean of the samples' posteriors."""
    text, bounds = text_of(lines)
    chances = np.zeros((len(text.cuts), samples[0].stored.longest + 1), np.float32)
    for sample in samples:
        sample.add_word_chances(text, bounds, chances)
    prediction.cut_best(text, chances, np.empty(len(text.cuts)), np.empty(len(text.cuts), np.int64))
    return text.cuts
