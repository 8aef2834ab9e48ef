"""The sampler's own predictions against the JAX formula on its counts. Nothing here is left to chance."""

import itertools
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from jaxlm.checks import causes, observing
from jaxlm.checks.exact import Event
from jaxlm.checks.observing import Corpus, Hpylm
from jaxlm.checks.protocol import Sampler
from jaxlm.checks.report import Result, Verdict, Violation
from jaxlm.checks.sequential import Effort
from jaxlm.maths.predictive import predictive_probability
from jaxlm_reference.records import END, PathCounts

TOLERANCE = 1e-4  # relative; it allows for float32, or for six printed digits
_SWEEPS_PER_STATE = 400  # of the random checks' length, for each state that this one examines
_TOKENS = 60

Seating = Mapping[Event, tuple[int, int]]


def check_predictions(sampler: Hpylm, effort: Effort) -> Result:
    if isinstance(sampler, Sampler):
        # The last context and the last word stay unseen.
        contexts = list(dict.fromkeys(observing.context_number(sampler, number) for number in range(5)))
        words = range(min(sampler.vocabulary, 5))
        picks = effort.rng.integers([max(len(contexts) - 1, 1), len(words) - 1], size=(_TOKENS, 2)).tolist()
        events = [(contexts[number], word) for number, word in picks]
        corpus = Corpus(events, events, sampler.vocabulary)
    else:
        # The last word occurs only once, so some of the contexts stay unseen.
        drawn = [effort.rng.integers(2, 5, 1 + number % 5).tolist() for number in range(_TOKENS // 4)]
        corpus, words = observing.corpus_of(sampler, [[2, 3, 4, 5], *drawn]), range(END, 6)
        contexts = [context for context, _ in observing.corpus_of(sampler, [[2, 3, 5, 2]]).events]
    queries, states = [*itertools.product(contexts, words)], 1 + effort.sweeps // _SWEEPS_PER_STATE
    observing.warm_up(sampler, corpus.given, effort)
    worst = max(check_next_state(sampler, corpus, queries) for _ in range(states))
    detail = f"largest relative error of {states * len(queries)} is {worst:.1e}"
    return Result(Verdict.PASS, detail, statistic=worst)


def check_next_state(sampler: Hpylm, corpus: Corpus, queries: Sequence[Event]) -> float:
    """Sweep, and return the largest relative error. A wrong count or prediction raises `Violation`."""
    discount, strength = np.reshape(observing.Observer(sampler).sweep(), (2, -1))
    seating = sampler.seating()
    if fault := _miscount(seating, corpus.events):
        cause = (
            causes.BOOKKEEPING
            if isinstance(sampler, Sampler)
            else f"{causes.BOUNDARIES} {causes.BOOKKEEPING}"
        )
        raise Violation(fault, cause)
    found = np.array([observing.checked_prob(sampler, *query) for query in queries])
    expected, one_fewer = (
        np.asarray(predictive_probability(_paths(sampler, seating, queries, size), discount, strength))[0]
        for size in (corpus.base_size, corpus.base_size - 1)
    )
    errors = np.abs(found / expected - 1)
    if errors[worst := errors.argmax()] <= TOLERANCE:
        return float(errors[worst])
    context, word = queries[worst]
    detail = f"p({word} | {context}) is {found[worst]:.6g}, and its own counts give {expected[worst]:.6g}"
    cause = causes.SMALL_BASE if np.allclose(found, one_fewer, TOLERANCE, 0) else causes.FORMULA
    raise Violation(detail, cause, float(errors[worst]))


def _miscount(seating: Seating, events: Sequence[Event]) -> str | None:
    due = Counter(events)
    for (context, word), (_, tables) in seating.items():
        if context:
            due[context[1:], word] += tables
    for dish in [*due, *seating]:
        customers, tables = seating.get(dish, (0, 0))
        if customers != due[dish] or not min(customers, 1) <= tables <= customers:
            return f"dish {dish} has {customers} customers at {tables} tables, and {due[dish]} are due"
    return None


def _paths(sampler: Hpylm, seating: Seating, queries: Sequence[Event], base_size: int) -> PathCounts:
    totals = {context[cut:]: np.zeros(2) for context, _ in queries for cut in range(len(context) + 1)}
    for (context, _), pair in seating.items():
        if context in totals:
            totals[context] += pair
    counts = np.zeros((4, 1, len(queries), sampler.order))
    for query, (context, word) in enumerate(queries):
        for depth in range(len(context) + 1):
            restaurant = context[len(context) - depth :]
            counts[:, 0, query, depth] = *seating.get((restaurant, word), (0, 0)), *totals[restaurant]
    depths = np.tile(np.arange(sampler.order), (len(queries), 1))
    return PathCounts._make([*counts, depths, np.full(len(queries), 1 / base_size)])
