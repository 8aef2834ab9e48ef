"""Draw the observed word of each latent word."""

import numpy as np

from jaxlm_reference.drawing import Ladders, draw_word
from jaxlm_reference.index import unigram
from jaxlm_reference.jit import kernel
from jaxlm_reference.records import Array
from jaxlm_reference.snapshot import Snapshot


@kernel
def _emit(emissions: Snapshot, ladders: Ladders, latent: Array, rng: Array, words: Array) -> None:
    for position in range(len(latent)):
        words[position] = draw_word(emissions, ladders, 0, unigram(latent[position]), rng)


def emit(emissions: Snapshot, ladders: Ladders, latent: Array, rng: Array) -> Array:
    words = np.empty_like(latent)
    _emit(emissions, ladders, latent, rng, words)
    return words
