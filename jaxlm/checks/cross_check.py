"""The sampler's own predictions against the JAX formula on its counts. Nothing here is left to chance."""

import itertools
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from jaxlm.checks import causes, observing
from jaxlm.checks.exact import Event
from jaxlm.checks.protocol import Sampler
from jaxlm.checks.report import Result, Verdict
from jaxlm.maths.predictive import predictive_probability
from jaxlm_reference.records import PathCounts

STATES = 20
TOLERANCE = 1e-4  # relative; it allows for float32, or for six printed digits
_TOKENS = 60

Seating = Mapping[Event, tuple[int, int]]


def check_predictions(sampler: Sampler, effort: int, rng: np.random.Generator) -> Result:
    # The last context and the last word stay unseen.
    contexts = list(dict.fromkeys(observing.context_number(sampler, number) for number in range(5)))
    words = range(min(sampler.vocabulary, 5))
    picks = rng.integers([max(len(contexts) - 1, 1), len(words) - 1], size=(_TOKENS, 2)).tolist()
    events, queries = (
        [(contexts[number], word) for number, word in picks],
        [*itertools.product(contexts, words)],
    )
    observing.warm_up(sampler, events, rng)
    errors = []
    for _ in range(STATES * effort):
        discount, strength = observing.checked_sweep(sampler)
        seating = sampler.seating()
        if fault := _miscount(seating, events):
            return Result(Verdict.FAIL, fault, causes.BOOKKEEPING)
        expected = np.asarray(predictive_probability(_paths(sampler, seating, queries), discount, strength))[
            0
        ]
        found = np.array([observing.checked_prob(sampler, *query) for query in queries])
        errors.append(np.abs(found / expected - 1).max())
    worst = float(np.max(errors))
    detail = f"largest relative error of {len(errors) * len(queries)} is {worst:.1e}"
    if worst <= TOLERANCE:
        return Result(Verdict.PASS, detail, statistic=worst)
    return Result(Verdict.FAIL, detail, causes.FORMULA, worst)


def _miscount(seating: Seating, events: Sequence[Event]) -> str | None:
    due = Counter(events)
    for (context, word), (_, tables) in seating.items():
        if context:
            due[context[1:], word] += tables
    for dish in {*due, *seating}:
        customers, tables = seating.get(dish, (0, 0))
        if customers != due[dish] or not min(customers, 1) <= tables <= customers:
            return f"dish {dish} has {customers} customers at {tables} tables, and {due[dish]} are due"
    return None


def _paths(sampler: Sampler, seating: Seating, queries: Sequence[Event]) -> PathCounts:
    counts = np.zeros((4, 1, len(queries), sampler.order))
    for query, (context, word) in enumerate(queries):
        for (restaurant, dish), pair in seating.items():
            depth = len(restaurant)
            if restaurant == context[len(context) - depth :]:
                counts[2:, 0, query, depth] += pair
                if dish == word:
                    counts[:2, 0, query, depth] = pair
    depths = np.tile(np.arange(sampler.order), (len(queries), 1))
    return PathCounts._make([*counts, depths, np.full(len(queries), 1 / sampler.vocabulary)])
