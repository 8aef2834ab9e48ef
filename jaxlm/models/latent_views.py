"""Latent words in a form to read: decoded sentences, and the table of emissions."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from jaxlm.machine import thread_pool
from jaxlm.models.latent_training import LatentSample
from jaxlm.models.scores import spelt
from jaxlm.text.encoding import Text
from jaxlm_reference.latent.decoding import decode, decoder_of
from jaxlm_reference.latent.filtering import Emitters
from jaxlm_reference.records import Array


class DecodedWord(NamedTuple):
    word: str
    latent: list[tuple[str, float]]  # most probable first


class Pair(NamedTuple):
    latent: str
    observed: str
    probability: float  # p(observed | latent)
    tokens: int  # of the training text that are this pair


def _most_drawn(draws: Array, words: Sequence[str], top: int) -> list[tuple[str, float]]:
    return [(words[word], times / len(draws)) for word, times in Counter(draws.tolist()).most_common(top)]


def decoded(
    sample: LatentSample, text: Text, top: int, burn_in: int, samples: int, seed: int
) -> list[list[DecodedWord]]:
    decoder, tokens = (
        decoder_of(sample.transitions, sample.ladders[0], sample.emitters),
        spelt(text),
    )

    def one_line(bounds: tuple[int, int]) -> list[DecodedWord]:
        start, stop = bounds
        draws = decode(decoder, text.lines.words[start:stop], burn_in, samples, seed)[1:-1]
        pairs = zip(tokens[start + 1 : stop - 1], draws, strict=True)
        return [DecodedWord(token, _most_drawn(row, text.vocabulary.words, top)) for token, row in pairs]

    with thread_pool() as pool:
        lines = dict(
            zip(text.line_numbers.tolist(), pool.map(one_line, pairwise(text.lines.bounds)), strict=True)
        )
    return [lines.get(number, []) for number in range(1, text.line_count + 1)]


def pairs(emitters: Emitters, words: Sequence[str], top: int | None, word: int | None) -> list[Pair]:
    latent, observed = emitters.latent, emitters.observed
    probability = emitters.own + emitters.backoff[latent] * emitters.base[observed]
    rows = np.flatnonzero((latent != observed) & (word is None or (latent == word) | (observed == word)))
    rows = rows[np.argsort(-probability[rows], kind="stable")][:top]
    return [
        Pair(words[latent[n]], words[observed[n]], float(probability[n]), int(emitters.tokens[n]))
        for n in rows
    ]
