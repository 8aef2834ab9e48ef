"""Sample the latent words of new sentences under one frozen sample of the model.

Each step draws a few candidates, from the context's next-word distribution or from the latent words of the
observed word's training tokens, adds the current word, and picks one by importance weight. That leaves the
word's exact conditional invariant: it is conditional importance sampling.
"""

from typing import NamedTuple

import numpy as np
import xxhash

from jaxlm_reference.lwlm.filtering import Emitters
from jaxlm_reference.lwlm.sample import Sample
from jaxlm_reference.records import END, Array
from jaxlm_reference.snapshot.generation import RunningTotals, draw_word, search_totals
from jaxlm_reference.snapshot.samples import Snapshot, order_of, predict_and_advance
from jaxlm_reference.support.index import ROOT
from jaxlm_reference.support.jit import inline, kernel
from jaxlm_reference.support.rng import choose, new_rng, uniform

_CANDIDATES = 8
_RUNS = 10  # one run can stay long in a mode that spans several words


class Decoder(NamedTuple):
    model: Snapshot
    totals: RunningTotals
    emitters: Emitters
    tokens_before: Array  # (pairs + 1,) int64: running total of `emitters.tokens`


def decoder_of(sample: Sample) -> Decoder:
    emitters = sample.emitters
    return Decoder(sample.transitions, sample.totals[0], emitters, np.append(0, np.cumsum(emitters.tokens)))


@inline
def _tokens_of(decoder: Decoder, word: int) -> int:
    starts = decoder.emitters.starts
    return decoder.tokens_before[starts[word + 1]] - decoder.tokens_before[starts[word]]


@inline
def _draw_candidate(decoder: Decoder, context: int, word: int, rng: Array) -> int:
    tokens, first = _tokens_of(decoder, word), decoder.emitters.starts[word]
    if tokens == 0 or uniform(rng) < 0.5:
        return draw_word(decoder.model, decoder.totals, 0, context, rng)
    target = decoder.tokens_before[first] + uniform(rng) * tokens
    pair = search_totals(decoder.tokens_before, first + 1, decoder.emitters.starts[word + 1] + 1, target) - 1
    return decoder.emitters.latent[pair]


@inline
def _weight(decoder: Decoder, context: int, word: int, candidate: int, after: Array) -> float:
    """The candidate's conditional over its chance of being drawn, each up to a constant."""
    emitters = decoder.emitters
    transition, context = predict_and_advance(decoder.model, 0, context, candidate)
    emission, chance = emitters.backoff[candidate] * emitters.base[word], transition
    if _tokens_of(decoder, word) > 0:
        pair = search_totals(
            emitters.latent, emitters.starts[word], emitters.starts[word + 1], candidate - 0.5
        )
        if emitters.latent[pair] == candidate:
            emission += emitters.own[pair]
            chance += emitters.tokens[pair] / _tokens_of(decoder, word)
    weight = transition * emission / chance
    for following in after:
        transition, context = predict_and_advance(decoder.model, 0, context, following)
        weight *= transition
    return weight


@kernel
def _decode(
    decoder: Decoder,
    words: Array,
    latent: Array,
    burn_in: int,
    scratch: tuple[Array, Array, Array],
    draws: Array,
) -> None:
    (candidates, weights, rng), order = scratch, order_of(decoder.model)
    for sweep in range(burn_in + len(draws)):
        context = ROOT
        for position, word in enumerate(words):
            if word > END:
                after = latent[position + 1 : position + order]
                for entry in range(len(candidates)):
                    candidate = _draw_candidate(decoder, context, word, rng) if entry else latent[position]
                    repeated = entry > 0 and candidate == candidates[0]
                    candidates[entry] = candidate
                    weights[entry] = (
                        weights[0] if repeated else _weight(decoder, context, word, candidate, after)
                    )
                latent[position] = candidates[choose(rng, weights, len(candidates))]
            context = predict_and_advance(decoder.model, 0, context, latent[position])[1]
            if sweep >= burn_in:
                draws[sweep - burn_in, position] = latent[position]


def decode(decoder: Decoder, words: Array, burn_in: int, samples: int, seed: int) -> Array:
    """(words, samples): draws for one sentence with its boundaries. They depend on it and the seed alone."""
    rng = new_rng(xxhash.xxh3_64_intdigest(words.data), seed)
    scratch = np.empty(_CANDIDATES, np.int32), np.empty(_CANDIDATES), rng
    draws = np.empty((samples, len(words)), np.int32)
    for run in np.array_split(draws, min(_RUNS, samples)):
        _decode(decoder, words, words.copy(), burn_in, scratch, run)
    return draws.T
