"""Long chains on tiny corpora, against their exact posteriors."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from jaxlm.checks import causes, observing
from jaxlm.checks.comparison import Comparison, Quantity, compare, judge, moments
from jaxlm.checks.exact import Event, ExactPosterior, enumerate_seatings
from jaxlm.checks.observing import Trace
from jaxlm.checks.protocol import Sampler, Unsupported
from jaxlm.checks.report import Result
from jaxlm.errors import InputError
from jaxlm.maths.samplers import Prior
from jaxlm_reference.records import Array

SWEEPS = 3000  # for each corpus
_MOST_SEATINGS = 5000
_LEAST_VARIANCE = 0.02  # a table count that varies less is too far from normal to test

# Each pair of digits is a context's number and a word.
_CORPORA = (
    "00 00 01 02",  # the last words say much about how the first sit, which a block move must respect
    "00 00 00 00 00 00 01 01 10 20 00 01",  # crowded dishes, with large tables
    "00 01 40 40 12 13 51 51 24 25 62 62 36 37 73 73",  # restaurants of two customers, at one table or two
)


def check_posterior(sampler: Sampler, effort: int, rng: np.random.Generator) -> Result:
    comparisons: list[Comparison] = []
    for corpus in _CORPORA:
        comparisons += _compare_corpus(sampler, _events(sampler, corpus), SWEEPS * effort, rng)
    if not comparisons:
        raise Unsupported("seating or prob")
    # These two faults are faint in any one place, and lean the same way in all.
    for cause, name in (
        (causes.CORRELATION, "the summed covariance of d and θ"),
        (causes.AGEING, "the summed lead of early steps over late ones"),
    ):
        if alike := [each for each in comparisons if each.quantity.cause == cause]:
            total = Quantity(name, cause, np.sum([each.quantity.values for each in alike], axis=0))
            comparisons.append(compare(total, sum(each.expected for each in alike)))
    return judge(comparisons)


def _compare_corpus(
    sampler: Sampler, events: list[Event], sweeps: int, rng: np.random.Generator
) -> Iterator[Comparison]:
    exact = ExactPosterior(events, sampler.order, observing.uniform(sampler), sampler.prior)
    observing.warm_up(sampler, events, rng)
    trace, predictions = _run(sampler, sweeps, events[0])
    if predictions:
        predicted = Quantity("the mean prediction", causes.PREDICTION, np.array(predictions))
        yield compare(predicted, exact.prob(*events[0]))
    if trace.tables is not None:
        yield from _compare_tables(exact, trace.tables)
    if isinstance(sampler.prior, Prior):
        for depth in range(sampler.order):
            yield from _compare_hyperparameters(exact, sampler.prior, trace, depth)
        yield _compare_early_and_late_steps(sampler.prior, trace)


def _events(sampler: Sampler, corpus: str) -> list[Event]:
    """The corpus in the sampler's order and vocabulary, cut short if it could not be enumerated."""
    events = [
        (observing.context_number(sampler, int(pair[0])), int(pair[1]) % sampler.vocabulary)
        for pair in corpus.split()
    ]
    while True:
        with suppress(InputError):
            enumerate_seatings(events, _MOST_SEATINGS)
            return events
        events.pop()


def _run(sampler: Sampler, sweeps: int, query: Event) -> tuple[Trace, list[float]]:
    predictions = []

    def predict() -> None:
        with suppress(Unsupported):
            predictions.append(observing.checked_prob(sampler, *query))

    return observing.record(sampler, sweeps, predict), predictions


def _compare_tables(exact: ExactPosterior, tables: Array) -> Iterator[Comparison]:
    for depth in range(tables.shape[1]):
        chances = exact.tables(depth)
        mean, variance = moments(np.arange(len(chances)), chances)
        if variance > _LEAST_VARIANCE:
            yield compare(observing.table_quantity(depth, tables), mean, variance)


def _compare_hyperparameters(
    exact: ExactPosterior, prior: Prior, trace: Trace, depth: int
) -> Iterator[Comparison]:
    discount, strength, chances = exact.hyperparameters(depth)
    nodes = prior.quantiles(discount, strength)
    centre = [float(chances @ quantile) for quantile in nodes]
    drawn = observing.hyperparameter_quantities(depth, observing.depth_quantiles(prior, trace, depth), centre)
    for quantity, truth in zip(drawn, observing.hyperparameter_quantities(depth, nodes, centre), strict=True):
        yield compare(quantity, *moments(truth.values, chances))


def _compare_early_and_late_steps(prior: Prior, trace: Trace) -> Comparison:
    """In a stationary chain, a step is as often longer as shorter than the one half the run later.

    A chain that is freezing has too few effective draws for its moments to convict it.
    """
    steps = np.abs(np.diff(np.hstack(prior.quantiles(trace.discount, trace.strength)), axis=0)).sum(axis=1)
    half = len(steps) // 2
    longer = np.sign(steps[:half] - steps[-half:])
    return compare(Quantity("the lead of early steps over late ones", causes.AGEING, longer), 0.0)
