"""Geweke's (2004) joint-distribution test.

Alternate a sweep with a fresh corpus and seating drawn under the sampler's present hyperparameters. If the
sampler is right, that chain has the same joint distribution as the forward model.
"""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from jaxlm.checks import causes, forward, observing
from jaxlm.checks.comparison import Quantity, compare, judge
from jaxlm.checks.exact import Context
from jaxlm.checks.protocol import Sampler
from jaxlm.checks.report import Result
from jaxlm.maths.samplers import Prior
from jaxlm_reference.records import Array

SWEEPS = 3000


def check_joint(sampler: Sampler, effort: int, rng: np.random.Generator) -> Result:
    contexts, corpora = forward.contexts(sampler), []

    def redraw() -> None:
        corpora.append(_redraw(sampler, contexts, rng))

    observing.warm_up(sampler, [(context, number % 2) for number, context in enumerate(contexts)], rng)
    observing.record(sampler, sampler.burn_in, redraw)
    trace = observing.record(sampler, SWEEPS * effort, redraw)
    truth = forward.draw_forward(sampler, 2 * effort, rng)
    expected = {name: values for name, _, values in _quantities(sampler, *truth)}
    comparisons = []
    for quantity in _quantities(sampler, trace, np.array(corpora[sampler.burn_in :])):
        values = expected[quantity.name]
        comparisons.append(compare(quantity, values.mean(), values.var(), values.std() / len(values) ** 0.5))
    return judge(comparisons)


def _redraw(sampler: Sampler, contexts: Sequence[Context], rng: np.random.Generator) -> list[int]:
    sampler.clear()
    words: list[int] = []
    for context in contexts:
        words.append(_next_word(sampler, context, list(dict.fromkeys(words)), rng))
        sampler.add(context, words[-1])
    return words


def _next_word(sampler: Sampler, context: Context, seen: list[int], rng: np.random.Generator) -> int:
    """Unseen words are equally likely, so however many there are, only the seen ones are asked about."""
    target = rng.random()
    for word in seen:
        target -= observing.checked_prob(sampler, context, word)
        if target < 0 or (word == seen[-1] and len(seen) == sampler.vocabulary):
            return word
    candidates = (int(rng.integers(sampler.vocabulary)) for _ in itertools.count())
    return next(word for word in candidates if word not in seen)


def _quantities(sampler: Sampler, trace: observing.Trace, words: Array) -> Iterator[Quantity]:
    distinct = forward.distinct_words(words)
    yield Quantity("the number of distinct words", causes.PREDICTION, distinct)
    for depth in range(sampler.order):
        if trace.tables is not None:
            yield observing.table_quantity(depth, trace.tables)
        if isinstance(sampler.prior, Prior):
            quantiles = observing.depth_quantiles(sampler.prior, trace, depth)
            yield from observing.hyperparameter_quantities(depth, quantiles)
            yield observing.response_quantity(depth, quantiles, distinct)
