"""An LWLM's kept samples, with its training text and each chain's last latent words."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from jaxlm.files.flat import Arrays, flatten, unflatten
from jaxlm.models.predictor import Predictor
from jaxlm_reference import lwlm
from jaxlm_reference.records import END, START, Array, Lines, all_within, checked_array, require
from jaxlm_reference.snapshot import checked_tables


class StoredChain(NamedTuple):
    state: lwlm.Assignment  # what its last state has beyond its last sample
    samples: list[lwlm.StoredSample]


class SamplePredictor(Predictor):
    """One latent sample. Its state is a belief about the latent words so far."""

    blank, is_slow = lwlm.BLANK, True

    def __init__(self, sample: lwlm.Sample, beam: int) -> None:
        self.sample, self.beam = sample, beam

    def probabilities(self, lines: Lines) -> Array:
        return self.sample.read(self.blank, lines, self.beam)[1]

    def distribution(self, state: lwlm.Belief) -> Array:
        return self.sample.distribution(state)

    def read(self, state: lwlm.Belief, words: Sequence[int]) -> tuple[lwlm.Belief, float]:
        line = Lines(np.array(words, np.int32), np.array([0, len(words)]))
        state, probabilities = self.sample.read(state, line, self.beam)
        return state, probabilities.item(-1)

    def draw(self, state: lwlm.Belief, rng: Array) -> int:
        return self.sample.draw(state, rng)


class LwlmPosterior:
    """Raises BrokenInvariant if compiled code could not safely predict from the arrays."""

    def __init__(self, text: Lines, chains: list[StoredChain], order: int, words: int) -> None:
        require(len(chains) and all(chain.samples for chain in chains), "a chain's samples are missing")
        self.text = Lines(
            checked_array("the text", text.words, np.int32, None),
            checked_array("the text", text.bounds, np.int64, None),
        )
        self.samples = [[lwlm.Sample(each, order, words) for each in chain.samples] for chain in chains]
        self.ends = [
            lwlm.Assignment(
                checked_array("the latent words", end.latent, np.int32, len(text.words)),
                checked_tables(end.transition_tables, kept[-1].transitions),
                checked_tables(end.emission_tables, kept[-1].emissions),
            )
            for (end, _), kept in zip(chains, self.samples, strict=True)
        ]

    def arrays(self, path: str) -> Arrays:
        stored = ([sample.stored() for sample in kept] for kept in self.samples)
        return flatten({"text": self.text}, path) | flatten(list(map(StoredChain, self.ends, stored)), path)

    @classmethod
    def from_arrays(cls, arrays: Arrays, order: int, words: int, path: str) -> Self:
        return cls(
            unflatten(Lines, arrays, f"{path}/text"), unflatten(list[StoredChain], arrays, path), order, words
        )

    def checked_text(self) -> Lines:
        """Loading skips this pass over the text and its latent words, which prediction never reads."""
        (observed, bounds), words = self.text, len(self.samples[0][0].transitions.base) - 1
        starts = np.flatnonzero(observed == START)
        require(
            np.array_equal(np.append(starts, len(observed)), bounds) and bounds[0] == 0, "bad training text"
        )
        require(np.array_equal(np.flatnonzero(observed == END), bounds[1:] - 1), "bad training text")
        for latent, _, _ in self.ends:
            require(all_within(observed, 0, words) and all_within(latent, 0, words), "a word is out of range")
            require(np.minimum(latent, END + 1) == np.minimum(observed, END + 1), "a boundary is latent")
        return self.text
