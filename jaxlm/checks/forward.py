"""Draws from the forward HPYLM under a sampler's own order, vocabulary and prior."""

from functools import partial
from typing import NamedTuple

import jax
import numpy as np
from numpyro.infer import Predictive

from jaxlm.checks import observing
from jaxlm.checks.exact import Context
from jaxlm.checks.protocol import Sampler
from jaxlm.maths.generative import hpylm
from jaxlm.maths.numerics.jax_settings import pinned_settings
from jaxlm.maths.priors import TRACING
from jaxlm.maths.samplers import Prior
from jaxlm_reference.records import Array

DRAWS = 5000  # in each batch, so that every check shares one compilation
_CONTEXT_NUMBERS = (0, 0, 0, 0, 0, 0, 0, 1, 1, 1, 2, 2, 2, 3, 3)


class Forward(NamedTuple):
    trace: observing.Trace
    words: Array  # (draws, tokens), following `contexts`


def contexts(sampler: Sampler) -> list[Context]:
    return [observing.context_number(sampler, number) for number in _CONTEXT_NUMBERS]


def draw_forward(sampler: Sampler, batches: int, rng: np.random.Generator) -> Forward:
    shape = (batches, DRAWS, sampler.order)
    if isinstance(sampler.prior, Prior):
        discount, strength = sampler.prior.values(rng.random(shape), rng.random(shape))
    else:
        discount, strength = (np.broadcast_to(np.asarray(fixed, float), shape) for fixed in sampler.prior)
    given, base = np.array(contexts(sampler), int), observing.uniform(sampler)
    with TRACING, pinned_settings():
        drawn = [
            _corpora(observing.new_seed(rng), *batch, given, base, sampler.order)
            for batch in zip(discount, strength, strict=True)
        ]
    words, tables = (np.concatenate(part) for part in zip(*drawn, strict=True))
    return Forward(observing.Trace(np.concatenate(discount), np.concatenate(strength), tables), words)


def distinct_words(words: Array) -> Array:
    return 1 + (np.diff(np.sort(words, axis=-1), axis=-1) > 0).sum(axis=-1)


@partial(jax.jit, static_argnames="order")
def _corpora(
    seed: int, discount: Array, strength: Array, given: Array, base: Array, order: int
) -> tuple[jax.Array, jax.Array]:
    predictive = Predictive(hpylm, {"discount": discount, "strength": strength}, parallel=True)
    drawn = predictive(jax.random.key(seed), len(given), order, base, contexts=given)
    return drawn["word"], (drawn["table"] == np.arange(len(given))[:, None]).sum(axis=1)
