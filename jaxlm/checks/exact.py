"""Exact posteriors of tiny corpora, by enumeration.

A restaurant with c customers at t tables, of which c_w and t_w have dish w, has probability

    (θ + d)(θ + 2d)...(θ + (t-1)d) / ((θ + 1)...(θ + c - 1)) * prod_w S_d(c_w, t_w)

summed over who sits where, with S_d a generalised Stirling number (Teh 2006). So it is enough to list the
table counts. Nothing here is shared with the sampler or with the likelihood that it checks.
"""

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit, softmax

from jaxlm.errors import InputError
from jaxlm.maths.samplers import Prior
from jaxlm_reference.records import END, START, Array, Hyperparameters

Context = tuple[int, ...]  # oldest word first
Event = tuple[Context, int]  # a context and the word that follows it
Sentences = Sequence[Sequence[int]]  # without their boundaries
DepthPrior = Prior | tuple[float, float]  # of one depth: a prior, or a fixed discount and strength

MOST_STATES = 200_000
_TINY = 1e-300


class Seatings(NamedTuple):
    """Every way to give a corpus its table counts."""

    dishes: list[Event]
    customers: Array  # (seatings, dishes)
    tables: Array  # (seatings, dishes)

    def columns(self, depth: int) -> list[int]:
        """Where the dishes of one depth are."""
        return [column for column, (context, _) in enumerate(self.dishes) if len(context) == depth]


class Nodes(NamedTuple):
    """A quadrature rule over one depth's hyperparameters. Each field is (nodes,)."""

    discount: Array
    strength: Array
    weight: Array


class _Level(NamedTuple):
    """One depth. Seatings that agree on its counts share a row."""

    nodes: Nodes
    row: Array  # (seatings,)
    log_evidence: Array  # (rows,) with the hyperparameters integrated out
    conditional: Array  # (rows, nodes) the posterior over the nodes


def sentence_events(sentences: Iterable[Sequence[int]], order: int, padded: bool = False) -> list[Event]:
    """The n-grams of sentences, each of which begins with one `<s>` or, if `padded`, with `order - 1`."""
    first = order - 1 if padded else 1
    lines = [(*[START] * first, *sentence, END) for sentence in sentences]
    return [(words[max(0, i - order + 1) : i], words[i]) for words in lines for i in range(first, len(words))]


def enumerate_seatings(events: Iterable[Event], most: int = MOST_STATES) -> Seatings:
    """List the table counts, deepest dish first, as each table is a customer of the parent."""
    direct = Counter((tuple(context), word) for context, word in events)
    reached = {(context[cut:], word) for context, word in direct for cut in range(len(context) + 1)}
    dishes = sorted(reached, key=lambda dish: (-len(dish[0]), dish))
    customers = np.array([[direct[dish] for dish in dishes]], dtype=np.int64)
    tables = np.zeros_like(customers)
    for column, (context, word) in enumerate(dishes):
        choices = customers[:, column]
        if choices.sum() > most:
            raise InputError(f"the corpus has more than {most:,} seatings, too many to enumerate")
        customers, tables = customers.repeat(choices, axis=0), tables.repeat(choices, axis=0)
        tables[:, column] = np.arange(len(tables)) - (choices.cumsum() - choices).repeat(choices) + 1
        if context:
            customers[:, dishes.index((context[1:], word))] += tables[:, column]
    return Seatings(dishes, customers, tables)


def log_stirling(most: int, discount: Array) -> Array:
    """log S_d(c, t) for c and t up to `most`, as (most + 1, most + 1, discounts)."""
    table = np.full((most + 1, most + 1, len(discount)), -np.inf)
    table[0, 0] = 0
    for c in range(most):
        join = np.log(np.maximum(c - np.arange(1, c + 2)[:, None] * discount, _TINY))
        table[c + 1, 1 : c + 2] = np.logaddexp(table[c, : c + 1], table[c, 1 : c + 2] + join)
    return table


def _log_rising(most: int, strength: Array, step: Array | float) -> Array:
    """Row n is the log of (θ + step)...(θ + (n-1) step), as (most + 1, nodes)."""
    terms = np.log(np.maximum(strength + np.arange(1, most)[:, None] * step, _TINY))
    return np.concatenate([np.zeros((2, len(strength))), terms.cumsum(axis=0)])


def by_depth(prior: Prior | tuple[ArrayLike, ArrayLike], order: int) -> list[DepthPrior]:
    """One prior for all depths, or fixed discounts and strengths, as each depth's own."""
    if isinstance(prior, Prior):
        return [prior] * order
    if any(np.size(values) not in (1, order) for values in prior):
        raise InputError(f"fixed discounts and strengths need 1 or {order} values each, not {prior}")
    discount, strength = (np.broadcast_to(values, order).tolist() for values in prior)
    return list(zip(discount, strength, strict=True))


@lru_cache(maxsize=64)
def _quadrature(prior: DepthPrior) -> Nodes:
    if not isinstance(prior, Prior):
        return Nodes(np.array(prior[:1]), np.array(prior[1:]), np.ones(1))
    # The tanh-sinh rule on the prior's quantiles copes with a density that is infinite at an end.
    steps = np.linspace(-3, 3, 37)
    quantile = expit(np.pi * np.sinh(steps))
    weight = quantile * (1 - quantile) * np.cosh(steps)
    discount, strength = prior.values(quantile.repeat(len(steps)), np.tile(quantile, len(steps)))
    return Nodes(discount, strength, np.outer(weight, weight).ravel() / weight.sum() ** 2)


def _level(seatings: Seatings, depth: int, nodes: Nodes) -> _Level:
    columns = seatings.columns(depth)
    both = np.stack([seatings.customers[:, columns], seatings.tables[:, columns]], axis=1)
    distinct, row = np.unique(both, axis=0, return_inverse=True) if columns else (both[:1], both.sum((1, 2)))
    most = int(distinct[:, 0].sum(axis=1).max())
    stirling = log_stirling(most, nodes.discount)
    opened, seated = _log_rising(most, nodes.strength, nodes.discount), _log_rising(most, nodes.strength, 1.0)
    joint = np.tile(np.log(nodes.weight), (len(distinct), 1))
    for customers, tables in distinct.transpose(2, 1, 0):
        joint += stirling[customers, tables]
    contexts = [seatings.dishes[column][0] for column in columns]
    for restaurant in dict.fromkeys(contexts):
        customers, tables = distinct[:, :, [context == restaurant for context in contexts]].sum(axis=2).T
        joint += opened[tables]
        joint -= seated[customers]
    peak = joint.max(axis=1, keepdims=True)
    conditional = np.exp(joint - peak, out=joint)
    total = conditional.sum(axis=1, keepdims=True)
    conditional /= total
    return _Level(nodes, row.ravel(), (peak + np.log(total)).ravel(), conditional)


class ExactPosterior:
    """An HPYLM's posterior over table counts and hyperparameters.

    `base` is indexed by word id. `prior` is a `Prior`, or `Hyperparameters` to hold them fixed, root first.
    It may also be a list with an entry for each depth: a `Prior`, or a fixed (discount, strength).
    """

    def __init__(
        self,
        events: Iterable[Event],
        order: int,
        base: ArrayLike,
        prior: Prior | Hyperparameters | list[DepthPrior],
    ) -> None:
        self.base = np.asarray(base, dtype=np.float64)
        self.seatings = enumerate_seatings(events)
        _check_dishes(self.seatings.dishes, order, self.base)
        priors = prior if isinstance(prior, list) else by_depth(prior, order)
        self._levels = [_level(self.seatings, depth, _quadrature(priors[depth])) for depth in range(order)]
        root = self.seatings.columns(0)
        words = [self.seatings.dishes[column][1] for column in root]
        joint = self.seatings.tables[:, root] @ np.log(self.base[words])
        joint += sum(level.log_evidence[level.row] for level in self._levels)
        self.log_evidence = float(np.logaddexp.reduce(joint))  # log p(words | contexts)
        self.weights = np.exp(joint - self.log_evidence)  # (seatings,)

    def hyperparameters(self, depth: int) -> Nodes:
        """One depth's posterior, as weighted points."""
        level = self._levels[depth]
        return level.nodes._replace(weight=np.bincount(level.row, self.weights) @ level.conditional)

    def expect(self, depth: int, function: Callable[[Array, Array], Array]) -> float:
        """The posterior mean of `function(discount, strength)` at one depth."""
        discount, strength, weight = self.hyperparameters(depth)
        return float(weight @ function(discount, strength))

    def tables(self, depth: int) -> Array:
        """Entry t is the probability that the restaurants of one depth hold t tables in all."""
        return np.bincount(self.seatings.tables[:, self.seatings.columns(depth)].sum(axis=1), self.weights)

    def prob(self, context: Sequence[int], word: int) -> float:
        """The posterior mean of p(word | context)."""
        # Given the seating the depths are independent, so the recursion holds for the means.
        probability = np.full(len(self.weights), self.base[word])
        for depth, level in enumerate(self._levels[: len(context) + 1]):
            own, backoff = self._mean_shares(level, (tuple(context[len(context) - depth :]), word))
            probability = own + backoff * probability
        return float(self.weights @ probability)

    def _mean_shares(self, level: _Level, dish: Event) -> tuple[Array | float, Array | float]:
        """Given each seating, the means of (c_uw - d t_uw) / (θ + c_u) and (θ + d t_u) / (θ + c_u)."""
        dishes, customers, tables = self.seatings
        restaurant = [context == dish[0] for context, _ in dishes]
        if not any(restaurant):
            return 0.0, 1.0
        served = [other == dish for other in dishes]
        size = customers[:, restaurant].sum(axis=1)
        inverse = 1 / (level.nodes.strength[:, None] + np.arange(1, size.max() + 1))
        one, discount = (
            (level.conditional @ values)[level.row, size - 1]
            for values in (inverse, level.nodes.discount[:, None] * inverse)
        )
        own = customers[:, served].sum(axis=1) * one - tables[:, served].sum(axis=1) * discount
        return own, 1 - size * one + tables[:, restaurant].sum(axis=1) * discount


def _check_dishes(dishes: list[Event], order: int, base: Array) -> None:
    for context, word in dishes:
        if len(context) >= order:
            raise InputError(f"the context {context} is too long for order {order}")
        if not (0 <= word < len(base) and base[word] > 0):
            raise InputError(f"word {word} has no base mass")


class LatentPosterior(NamedTuple):
    """An LWLM's posterior, with every seating summed out."""

    chances: dict[tuple[int, ...], float]  # of each sequence of latent words
    hyperparameters: list[Nodes]  # each depth's, root first, and then the emission's


def enumerate_latent(
    sentences: Sentences, priors: Sequence[DepthPrior], base: ArrayLike, emission_base: ArrayLike
) -> LatentPosterior:
    """`priors` are those of each depth, root first, and then the emission's."""
    words, order = [word for sentence in sentences for word in sentence], len(priors) - 1
    candidates = [int(word) for word in np.flatnonzero(base) if word not in (START, END)]
    if len(candidates) ** len(words) > MOST_STATES:
        raise InputError(f"the corpus has more than {MOST_STATES:,} latent sequences, too many to enumerate")
    bounds = list(itertools.pairwise(itertools.accumulate(map(len, sentences), initial=0)))

    def summed(exact: ExactPosterior, depths: Iterable[int]) -> tuple[float, list[Array]]:
        return exact.log_evidence, [exact.hyperparameters(depth).weight for depth in depths]

    @cache
    def emitted(groups: tuple[tuple[int, ...], ...]) -> tuple[float, list[Array]]:
        """The emissions are a bigram model, whose root is so strong that it just is the base measure."""
        events = [((source,), word) for source, group in enumerate(groups) for word in group]
        return summed(ExactPosterior(events, 2, emission_base, [(0.0, 1e15), priors[-1]]), [1])

    def joint(latent: tuple[int, ...]) -> tuple[float, list[Array]]:
        events = sentence_events([latent[first:last] for first, last in bounds], order)
        transitions = summed(ExactPosterior(events, order, base, list(priors[:-1])), range(order))
        pairs = sorted(zip(latent, words, strict=True))
        groups = [tuple(word for source, word in pairs if source == wanted) for wanted in set(latent)]
        emissions = emitted(tuple(sorted(groups)))
        return transitions[0] + emissions[0], transitions[1] + emissions[1]

    sequences = list(itertools.product(candidates, repeat=len(words)))
    logs, weights = zip(*map(joint, sequences), strict=True)
    chances = softmax(logs)
    nodes = [
        _quadrature(prior)._replace(weight=chances @ np.array(given))
        for prior, given in zip(priors, zip(*weights, strict=True), strict=True)
    ]
    return LatentPosterior(dict(zip(sequences, chances.tolist(), strict=True)), nodes)


def latent_posterior(
    sentences: Sentences,
    order: int,
    discount: ArrayLike,
    strength: ArrayLike,
    base: ArrayLike,
    emission_discount: float,
    emission_strength: float,
    emission_base: ArrayLike,
) -> dict[tuple[int, ...], float]:
    """An LWLM's posterior over the latent words of all tokens but the boundaries, in reading order.

    The hyperparameters are fixed, with `discount` and `strength` root first. Both base measures are indexed
    by word id. Every seating of the transitions and of the emissions is summed out.
    """
    priors = [*by_depth((discount, strength), order), (emission_discount, emission_strength)]
    return enumerate_latent(sentences, priors, base, emission_base).chances
