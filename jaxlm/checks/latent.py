"""The checks of an LWLM sampler: its exact posterior, and calibration against the forward model."""

import itertools
from collections.abc import Iterator, Sequence
from functools import partial

import jax
import numpy as np
from numpyro.infer import Predictive

from jaxlm.checks import calibration, causes
from jaxlm.checks.comparison import Quantity, compare, judge, moments
from jaxlm.checks.exact import latent_posterior
from jaxlm.checks.forward import distinct_words
from jaxlm.checks.observing import new_seed
from jaxlm.checks.protocol import LatentModel, LatentSampler
from jaxlm.checks.report import Result, Verdict
from jaxlm.errors import InputError
from jaxlm.maths.generative import Emission, lwlm
from jaxlm.maths.numerics.jax_settings import pinned_settings
from jaxlm.maths.priors import TRACING
from jaxlm_reference.records import END, Array

SWEEPS = 5000
_MOST_SEQUENCES = 1300
_RAREST = 0.01  # an event rarer than this is too far from normal to test
# Repeated words and neighbours give copying proposals their material, and make n-grams share restaurants.
_TEXT = ((0, 0, 1, 0), (0, 1))
_FORWARD_DRAWS, _FORWARD_TOKENS, _FORWARD_SENTENCES = 4000, 20, 2

Sentences = Sequence[Sequence[int]]


def check_latent_posterior(sampler: LatentSampler, effort: int, rng: np.random.Generator) -> Result:
    sentences = _tiny_text(sampler.model)
    posterior = latent_posterior(sentences, *sampler.model)
    sequences, chances = np.array(list(posterior)), np.array(list(posterior.values()))
    drawn, words = _run(sampler, sentences, rng, 0, SWEEPS * effort), np.concatenate(sentences)
    comparisons = []
    for quantity, truth in zip(_summaries(drawn, words), _summaries(sequences, words), strict=True):
        comparisons.append(compare(quantity, *moments(truth.values, chances)))
    candidates = np.unique(sequences)
    for quantity, truth in zip(_facts(drawn, candidates), _facts(sequences, candidates), strict=True):
        chance = chances @ truth.values
        if _RAREST < chance < 1 - _RAREST:
            comparisons.append(compare(quantity, chance, chance * (1 - chance)))
    return judge(comparisons)


def check_latent_calibration(sampler: LatentSampler, effort: int, rng: np.random.Generator) -> Result:
    wanted = calibration.CORPORA * effort
    texts = list(itertools.islice(_forward_texts(sampler.model, 5 * effort, rng), wanted))
    if len(texts) < wanted:
        return Result(Verdict.SKIPPED, "the model seldom makes short sentences")
    sentences = _tiny_text(sampler.model)
    pilot = _run(sampler, sentences, rng, 0, calibration.PILOT * effort)
    burn_in = calibration.burn_in_for(_summaries(pilot, np.concatenate(sentences)))
    if slow := calibration.too_slow(burn_in, sampler.burn_in, effort):
        return slow
    truths, draws = [], []
    for sentences, latent in texts:
        words = np.concatenate(sentences)
        truths.append(_summaries(latent[None], words))
        draws.append(_summaries(_run(sampler, sentences, rng, burn_in, calibration.KEPT), words))
    return calibration.judge_ranks(_stacked(truths), _stacked(draws))


def _tiny_text(model: LatentModel) -> Sentences:
    words, candidates = np.flatnonzero(model.emission_base), np.count_nonzero(model.base[END + 1 :])
    if len(words) < 2 or not 2 <= candidates <= 6:
        raise InputError("the checks need a model with 2 to 6 latent words that emit 2 words or more")
    first, second = ([int(words[number]) for number in sentence] for sentence in _TEXT)
    while candidates ** (len(first) + len(second)) > _MOST_SEQUENCES:
        first.pop()
    return first, second


def _run(
    sampler: LatentSampler, sentences: Sentences, rng: np.random.Generator, burn_in: int, sweeps: int
) -> Array:
    """(sweeps, tokens)"""
    sampler.start(sentences, new_seed(rng))
    for _ in range(max(burn_in, sampler.burn_in)):
        sampler.sweep()
    drawn, tokens = [np.array(sampler.sweep()) for _ in range(sweeps)], sum(map(len, sentences))
    if any(latent.shape != (tokens,) for latent in drawn):
        raise InputError(f"sweep must return one latent word for each of the {tokens} tokens")
    return np.array(drawn)


def _summaries(latent: Array, words: Array) -> list[Quantity]:
    """Quantities of (draws, tokens) latent words that make sense for any text."""
    agree = latent[:, :, None] == latent[:, None, :]
    values = {
        "the tokens that are their own latent word": (latent == words).sum(axis=1),
        "the distinct latent words": distinct_words(latent),
        "the neighbours with one latent word": (latent[:, 1:] == latent[:, :-1]).sum(axis=1),
        "the like tokens with one latent word": (agree & (words[:, None] == words)).sum(axis=(1, 2)),
    }
    return [Quantity(name, causes.LATENT, value) for name, value in values.items()]


def _facts(latent: Array, candidates: Array) -> Iterator[Quantity]:
    tokens = range(latent.shape[1])
    for i, word in itertools.product(tokens, candidates):
        yield Quantity(f"the chance that h[{i}] = {word}", causes.LATENT, 1.0 * (latent[:, i] == word))
    for i, j in itertools.combinations(tokens, 2):
        yield Quantity(
            f"the chance that h[{i}] = h[{j}]", causes.LATENT, 1.0 * (latent[:, i] == latent[:, j])
        )


def _stacked(by_corpus: list[list[Quantity]]) -> Iterator[Quantity]:
    for same in zip(*by_corpus, strict=True):
        yield same[0]._replace(values=np.array([quantity.values for quantity in same]))


def _forward_texts(
    model: LatentModel, batches: int, rng: np.random.Generator
) -> Iterator[tuple[Sentences, Array]]:
    """Short texts with their latent words. Choosing by what is observed leaves each posterior as it is."""
    for _ in range(batches):
        with TRACING, pinned_settings():
            drawn = np.array(_forward(new_seed(rng), model.order, *model[1:]))
        for latent, words in zip(*drawn, strict=True):
            ends = np.flatnonzero(words == END)[:_FORWARD_SENTENCES]
            sentences = [words[first + 1 : last].tolist() for first, last in itertools.pairwise([-1, *ends])]
            if len(sentences) == _FORWARD_SENTENCES and all(sentences):
                yield sentences, np.delete(latent[: ends[-1] + 1], ends)


@partial(jax.jit, static_argnames="order")
def _forward(
    seed: int, order: int, discount: Array, strength: Array, base: Array, *emission: Array
) -> tuple[jax.Array, jax.Array]:
    drawn = Predictive(lwlm, num_samples=_FORWARD_DRAWS, parallel=True)(
        jax.random.key(seed),
        _FORWARD_TOKENS,
        order,
        base,
        Emission(*emission),
        prior=lambda _: (discount, strength),
    )
    return drawn["latent"], drawn["word"]
