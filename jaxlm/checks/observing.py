"""Drive an HPYLM sampler, and name the quantities to watch."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from jaxlm.checks import causes
from jaxlm.checks.comparison import Quantity
from jaxlm.checks.exact import Context, Event
from jaxlm.checks.protocol import Sampler, Unsupported
from jaxlm.checks.report import Violation
from jaxlm.errors import InputError
from jaxlm.maths.samplers import Prior
from jaxlm_reference.records import Array, Hyperparameters

_FLOAT32_ERROR = 1e-6


class Trace(NamedTuple):
    """Draws from a chain or from the forward model. Each field is (draws, order)."""

    discount: Array
    strength: Array
    tables: Array | None = None  # in all the restaurants of each depth


def context_number(sampler: Sampler, number: int) -> Context:
    """Contexts that differ in their oldest word and fall into two families by the rest."""
    return (number % sampler.vocabulary, *[number % 2] * sampler.order)[: sampler.order - 1]


def uniform(sampler: Sampler) -> Array:
    return np.full(sampler.vocabulary, 1 / sampler.vocabulary)


def new_seed(rng: np.random.Generator) -> int:
    """Small enough for any language's signed integer."""
    return int(rng.integers(1, 2**31))


def warm_up(sampler: Sampler, events: Sequence[Event], rng: np.random.Generator, sweeps: int = 0) -> None:
    """Start a chain, and discard its burn-in or `sweeps` if that is more."""
    sampler.start(list(events), new_seed(rng))
    for _ in range(max(sampler.burn_in, sweeps)):
        sampler.sweep()


def checked_sweep(sampler: Sampler) -> Hyperparameters:
    returned = sampler.sweep()
    try:
        # A copy, since a sampler may return the arrays that it goes on to change.
        discount, strength = np.array(returned, float).reshape(2, sampler.order)
    except (TypeError, ValueError):
        raise InputError(f"sweep must return {sampler.order} discounts and as many strengths") from None
    # The ends of the ranges pass, because a legal value can round to them.
    if not all(0 <= d <= 1 and -d <= theta < np.inf for d, theta in zip(discount, strength, strict=True)):
        raise Violation(f"discounts {discount} with strengths {strength} are out of range")
    return Hyperparameters(discount, strength)


def checked_prob(sampler: Sampler, context: Context, word: int) -> float:
    probability = float(sampler.prob(context, word))
    if not 0 <= probability <= 1 + _FLOAT32_ERROR:
        raise Violation(f"p({word} | {context}) is {probability}")
    return probability


def _count_tables(sampler: Sampler) -> list[int] | None:
    try:
        seating = sampler.seating()
    except Unsupported:
        return None
    totals = [0] * sampler.order
    for (context, _), (_, tables) in seating.items():
        totals[len(context)] += tables
    return totals


def record(sampler: Sampler, sweeps: int, before_each: Callable[[], object] = lambda: None) -> Trace:
    drawn, tables = [], []
    for _ in range(sweeps):
        before_each()
        drawn.append(checked_sweep(sampler))
        tables.append(_count_tables(sampler))
    discount, strength = np.array(drawn).transpose(1, 0, 2)
    return Trace(discount, strength, None if None in tables else np.array(tables))


def hyperparameter_quantities(
    depth: int, quantiles: tuple[Array, Array], centre: Sequence[float] = (0.5, 0.5)
) -> Iterator[Quantity]:
    """First and second moments of one depth's prior quantiles, which are bounded whatever the prior."""
    discount, strength = (quantile - middle for quantile, middle in zip(quantiles, centre, strict=True))
    for name, quantile, offset in (("d", quantiles[0], discount), ("θ", quantiles[1], strength)):
        yield Quantity(f"the prior quantile of {name}[{depth}]", causes.LOCATION, quantile)
        yield Quantity(f"the spread of {name}[{depth}]", causes.SPREAD, offset**2)
    yield Quantity(f"the covariance of d[{depth}] and θ[{depth}]", causes.CORRELATION, discount * strength)


def depth_quantiles(prior: Prior, trace: Trace, depth: int) -> tuple[Array, Array]:
    return prior.quantiles(trace.discount[..., depth], trace.strength[..., depth])


def table_quantity(depth: int, tables: Array) -> Quantity:
    return Quantity(f"the tables at depth {depth}", causes.tables(depth), tables[:, depth])


def response_quantity(depth: int, quantiles: tuple[Array, Array], variety: Array) -> Quantity:
    """Hyperparameters times a measure of the corpus. Without it, drawing from the prior alone would pass."""
    name = f"the response of d[{depth}] and θ[{depth}] to the corpus"
    return Quantity(name, causes.RESPONSE, (quantiles[0] + quantiles[1] - 1) * variety)
