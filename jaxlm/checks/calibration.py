"""Simulation-based calibration (Talts et al. 2018).

Draw a truth and a corpus from the forward model, and run the sampler on the corpus. The truth is then one
more draw from the posterior, so in any quantity it ranks above the chain's draws as often as below them.
Unlike a histogram of ranks, that holds however correlated the draws are, and the corpora are independent.
"""

import math
from collections.abc import Iterable, Iterator

import numpy as np

from jaxlm.checks import causes, forward, observing
from jaxlm.checks.comparison import Quantity, compare, effective_draws, judge
from jaxlm.checks.protocol import Sampler
from jaxlm.checks.report import Result, Verdict
from jaxlm.maths.samplers import Prior
from jaxlm_reference.records import Array

CORPORA = 80
KEPT = 10  # draws from each chain
PILOT = 500  # sweeps that measure how long the sampler remembers its start
_LONGEST_BURN_IN = 100


def burn_in_for(pilot: Iterable[Quantity]) -> int:
    """Three autocorrelation times, which leave about exp(-6) of the start's influence."""
    return math.ceil(3 * max(len(values) / effective_draws(values) for _, _, values in pilot))


def too_slow(burn_in: int, allowed: int, effort: int) -> Result | None:
    if burn_in <= max(allowed, _LONGEST_BURN_IN * effort):
        return None
    return Result(Verdict.INCONCLUSIVE, f"each chain would need a burn-in of {burn_in} sweeps", causes.SLOW)


def judge_ranks(truths: Iterable[Quantity], draws: Iterable[Quantity]) -> Result:
    """The values are (corpora, 1) for the truths and (corpora, kept) for the draws."""
    comparisons = []
    for (name, cause, truth), drawn in zip(truths, draws, strict=True):
        rank = 0.5 + np.sign(truth - drawn.values).mean(axis=1) / 2
        comparisons.append(
            compare(Quantity(f"the truth's rank in {name}", cause, rank), 0.5, independent=True)
        )
    return judge(comparisons)


def check_calibration(sampler: Sampler, effort: int, rng: np.random.Generator) -> Result:
    prior, contexts = sampler.prior, forward.contexts(sampler)
    if not isinstance(prior, Prior):
        return Result(Verdict.SKIPPED, "the hyperparameters are fixed")

    def run(words: Array, burn_in: int, sweeps: int) -> Array:
        observing.warm_up(sampler, list(zip(contexts, words.tolist(), strict=True)), rng, burn_in)
        return np.array([observing.checked_sweep(sampler) for _ in range(sweeps)])

    trace, corpora = forward.draw_forward(sampler, 1, rng)
    burn_in = burn_in_for(_quantities(prior, run(corpora[-1], 0, PILOT * effort), np.ones(1)))
    if slow := too_slow(burn_in, sampler.burn_in, effort):
        return slow
    corpora = corpora[: CORPORA * effort]
    draws = np.array([run(words, burn_in, KEPT) for words in corpora])
    truths = np.stack([trace.discount, trace.strength], axis=1)[: len(corpora), None]
    distinct = forward.distinct_words(corpora)[:, None]
    variety = distinct - distinct.mean()
    return judge_ranks(_quantities(prior, truths, variety), _quantities(prior, draws, variety))


def _quantities(prior: Prior, values: Array, variety: Array) -> Iterator[Quantity]:
    """`values` is (..., 2, order): discounts, then strengths."""
    for depth in range(values.shape[-1]):
        quantiles = prior.quantiles(values[..., 0, depth], values[..., 1, depth])
        yield from observing.hyperparameter_quantities(depth, quantiles)
        yield observing.response_quantity(depth, quantiles, variety)
