"""The latent move's working space and prefetching. None of it bears on the result."""

from typing import NamedTuple

import numpy as np

from jaxlm_reference.lwlm.state import State
from jaxlm_reference.records import END, Array
from jaxlm_reference.support.index import prefetch_edge, unigram
from jaxlm_reference.support.jit import Id, inline

PROPOSED, ACCEPTED = 0, 1


class Scratch(NamedTuple):
    window: Array  # (order,) uint32: the latent word, and those after it whose n-grams hold it
    dishes: Array  # (order,) uint32: those n-grams, with the proposed word
    candidates: Array  # (most,) uint32: the old word, then the others; a word may stand once for each term
    products: Array  # (most,) float64: product(k) of each
    weights: Array  # (most,) float64: of each in the choice
    without_word: Array  # (order + 1,) float64: the product from each offset on, had contexts forgotten k
    outcomes: Array  # (2,) int64: changes of word PROPOSED and ACCEPTED


def scratch_for(state: State) -> Scratch:
    order = state.transitions.seating.order
    most = len(state.frequency) * (order + 2)
    ids = np.empty(order, Id), np.empty(order, Id), np.empty(most, Id)
    return Scratch(*ids, np.empty(most), np.empty(most), np.empty(order + 1), np.zeros(2, np.int64))


@inline
def open_window(state: State, position: int, scratch: Scratch) -> int:
    """Fill `window`, up to the sentence's end. Returns its *span*: how many n-grams hold the word."""
    seating, dishes = state.transitions.seating, state.transitions.dish
    for offset in range(seating.order):
        scratch.window[offset] = seating.lookup.grams[dishes[position + offset]].word
        if scratch.window[offset] == END:
            return offset + 1
    return seating.order


@inline
def prefetch_candidates(state: State, position: int, count: int, scratch: Scratch) -> None:
    """Start fetching the memory that weighing them will need."""
    seating = state.transitions.seating
    before = unigram(seating.lookup.grams[state.transitions.dish[position - 1]].word)
    for latent in scratch.candidates[:count]:
        prefetch_edge(seating.lookup, before, latent)
        prefetch_edge(seating.lookup, unigram(latent), scratch.window[min(1, seating.order - 1)])
        prefetch_edge(state.emissions.seating.lookup, unigram(latent), state.observed[position])
