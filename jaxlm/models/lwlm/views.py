"""Latent words in a form to read: decoded sentences, and the table of emissions."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from jaxlm.files.html import Rows
from jaxlm.machine import thread_pool
from jaxlm.models.scores import spelt
from jaxlm.text.encoding import Text
from jaxlm.text.vocabulary import shown
from jaxlm_reference import lwlm
from jaxlm_reference.records import Array

_GROUPS, _GROUP_SIZE = 100, 12


class DecodedWord(NamedTuple):
    """An observed word, and its latent words with their posterior probabilities."""

    word: str
    latent: list[tuple[str, float]]  # most probable first


class Pair(NamedTuple):
    """A latent word, and one word that it emits."""

    latent: str
    observed: str
    probability: float  # p(observed | latent)
    tokens: int  # of the training text that are this pair


def _most_drawn(draws: Array, words: Sequence[str], top: int) -> list[tuple[str, float]]:
    return [(words[word], times / len(draws)) for word, times in Counter(draws.tolist()).most_common(top)]


def decoded(
    sample: lwlm.Sample, text: Text, top: int, burn_in: int, samples: int, seed: int
) -> list[list[DecodedWord]]:
    decoder, tokens = (
        lwlm.decoder_of(sample),
        spelt(text),
    )

    def one_line(bounds: tuple[int, int]) -> list[DecodedWord]:
        start, stop = bounds
        draws = lwlm.decode(decoder, text.lines.words[start:stop], burn_in, samples, seed)[1:-1]
        pairs = zip(tokens[start + 1 : stop - 1], draws, strict=True)
        return [DecodedWord(token, _most_drawn(row, text.vocabulary.words, top)) for token, row in pairs]

    with thread_pool() as pool:
        lines = dict(
            zip(text.line_numbers.tolist(), pool.map(one_line, pairwise(text.lines.bounds)), strict=True)
        )
    return [lines.get(number, []) for number in range(1, text.line_count + 1)]


def pairs(sample: lwlm.Sample, words: Sequence[str], top: int | None, word: int | None) -> list[Pair]:
    emitters = sample.emitters
    latent, observed = emitters.latent, emitters.observed
    probability = emitters.own + emitters.backoff[latent] * emitters.base[observed]
    rows = np.flatnonzero((latent != observed) & (word is None or (latent == word) | (observed == word)))
    rows = rows[np.argsort(-probability[rows], kind="stable")][:top]
    return [
        Pair(words[latent[n]], words[observed[n]], float(probability[n]), int(emitters.tokens[n]))
        for n in rows
    ]


def word_groups(table: list[Pair]) -> Rows:
    """The latent words that most often stand for other words."""
    groups = defaultdict(list)
    for pair in table:
        groups[pair.latent].append(pair)
    # Counting each pair at most a few times favours real groups over one frequent word under another name.
    largest = sorted(groups.values(), key=lambda pairs: -sum(min(pair.tokens, 20) for pair in pairs))[
        :_GROUPS
    ]
    heading: Rows = [("latent word", "words it emits, with p(observed | latent)")]
    return heading + [
        (
            shown(pairs[0].latent),
            ", ".join(f"{shown(p.observed)} ({p.probability:.3f})" for p in pairs[:_GROUP_SIZE]),
        )
        for pairs in largest
    ]
