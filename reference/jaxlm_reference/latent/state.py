"""The latent words of a training text, with the two franchises that they are seated in.

Latent n-grams sit in `transitions`. Each pair of latent and observed word sits in `emissions`, a bigram
franchise with the latent word as context, whose root is so strong that it just is the emission base.
"""

from typing import NamedTuple

import numpy as np

from jaxlm_reference.index import ROOT, index_of, lengthened, only_root, used
from jaxlm_reference.jit import Id
from jaxlm_reference.latent.menus import Menus, menus_of
from jaxlm_reference.ordering import Lines, depths, index_lines, level_order, levels_of, lines_of
from jaxlm_reference.packing import renumbered, restore_tables, shared_tables
from jaxlm_reference.portable import named_grams, plain_grams
from jaxlm_reference.records import END, START, Array, Histogram, Hyperparameters, Statistics
from jaxlm_reference.seating import Seating, empty_seating
from jaxlm_reference.statistics import statistics_of
from jaxlm_reference.sweep import plan_sweep, seat, sweep, tally

UNBOUNDED_STRENGTH = 1e100


class Side(NamedTuple):
    """One of the two franchises, and where each token of the text sits in it."""

    seating: Seating
    dish: Array  # (tokens,) uint32: ROOT for a token that has no customer here
    menus: Menus


class LatentState(NamedTuple):
    observed: Array  # (tokens,) int32, with boundaries
    frequency: Array  # (words,) int64: of each observed word
    transitions: Side  # its menus list the latent words that follow a context
    emissions: Side  # its menus list the latent words that emit an observed word
    order: int


class Packed(NamedTuple):
    """A state in portable form. It may cover only the beginning of a text."""

    latent: Array  # (tokens,) int32
    transition_grams: Array  # in level order, as from `plain_grams`
    transition_tables: Array  # as from `shared_tables`
    emission_grams: Array
    emission_tables: Array


class LatentPrior(NamedTuple):
    transition: Hyperparameters  # a group for each depth
    emission: Hyperparameters  # one group
    emission_base: Array  # (words,) float64, 0 for the boundaries


def nothing_packed() -> Packed:
    no_grams, no_tables = plain_grams(only_root()), np.zeros((0, 3), np.int32)
    return Packed(np.zeros(0, np.int32), no_grams, no_tables, no_grams, no_tables)


def latent_words(state: LatentState) -> Array:
    """(tokens,) int32. A boundary is its own latent word."""
    side = state.transitions
    return np.where(side.dish == ROOT, START, side.seating.lookup.grams["word"][side.dish]).astype(np.int32)


def emission_statistics(state: LatentState) -> Statistics:
    """Of the latent words' restaurants, as one group."""
    histograms = []
    for group, value, weight in statistics_of(state.emissions.seating):
        below_root = group == 1
        histograms.append(Histogram(group[below_root] - 1, value[below_root], weight[below_root]))
    return Statistics(*histograms)


def pack(state: LatentState) -> Packed:
    """The state must be freshly compacted."""
    transitions, emissions = state.transitions.seating, state.emissions.seating
    return Packed(
        latent_words(state),
        plain_grams(used(transitions.lookup)),
        shared_tables(transitions),
        plain_grams(used(emissions.lookup)),
        shared_tables(emissions),
    )


def _compacted(seating: Seating, dish: Array, owner: str, reseat: bool = False) -> Side:
    """Free the n-grams that have no customers, put the rest in level order, and make room for new ones."""
    grams, order = used(seating.lookup), len(seating.discount)
    keep = seating.dishes["customers"][: len(grams)] > 0
    keep[: len(seating.base) + 1] = True
    grams, old_ids, new_ids = level_order(grams, keep)
    room = len(grams) + len(dish) * order // 3 + 1024
    dishes, restaurants = (
        lengthened(rows.take(old_ids), room) for rows in (seating.dishes, seating.restaurants)
    )
    restaurants["group"][: len(grams)] = depths(levels_of(grams, order))
    seating = seating._replace(lookup=index_of(grams, room), dishes=dishes, restaurants=restaurants)
    dish = new_ids[dish].astype(Id)
    if reseat:  # here, because it needs level order and outdates the menus
        sweep(seating, plan_sweep(grams, tally(dish, len(grams))))
    return Side(seating, dish, menus_of(grams[owner], dishes["customers"], room))


def compacted(state: LatentState, reseat: bool) -> LatentState:
    """The state with its unused n-grams freed, after a Gibbs sweep of its tables if `reseat`."""
    transitions, emissions = state.transitions, state.emissions
    return state._replace(
        transitions=_compacted(transitions.seating, transitions.dish, "prefix", reseat),
        emissions=_compacted(emissions.seating, emissions.dish, "suffix", reseat),
    )


def _seated(
    indexed: tuple[Array, Array, Array],
    tables: Array,
    known: int,
    hyper: Hyperparameters,
    base: Array,
    rng: Array,
) -> Seating:
    """The first `known` tokens go back to their `tables`, and the rest arrive as new customers."""
    grams, new_ids, dish = indexed
    groups = depths(levels_of(grams, len(hyper.discount)))
    seating = empty_seating(index_of(grams), groups, hyper, base, rng, len(dish))
    restore_tables(seating, tally(dish[:known], len(grams)), renumbered(tables, new_ids))
    seat(seating, tally(dish[known:], len(grams)))
    return seating


def unpack(packed: Packed, text: Lines, prior: LatentPrior, rng: Array) -> LatentState:
    """The state of a text. Tokens beyond those packed start as their own latent words."""
    observed, known = text.words, len(packed.latent)
    order, words = len(prior.transition.discount), len(prior.emission_base)
    latent = np.concatenate([packed.latent, observed[known:]])

    grams, new_ids, ngram = index_lines(
        named_grams(packed.transition_grams), words, Lines(latent, text.bounds), order
    )
    ngram[observed == START] = ROOT
    base = (np.arange(words) != START) / (words - 1)
    transitions = _seated(
        (grams, new_ids, ngram), packed.transition_tables, known, prior.transition, base, rng
    )

    emitted = observed > END
    pairs = lines_of(np.column_stack([latent, observed])[emitted].ravel(), np.full(emitted.sum(), 2))
    grams, new_ids, nodes = index_lines(named_grams(packed.emission_grams), words, pairs, 2)
    pair = np.zeros_like(ngram)
    pair[emitted] = nodes[1::2]
    discount, strength = prior.emission
    hyper = Hyperparameters(np.append(0.0, discount), np.append(UNBOUNDED_STRENGTH, strength))
    emissions = _seated(
        (grams, new_ids, pair), packed.emission_tables, known, hyper, prior.emission_base, rng
    )

    sides = _compacted(transitions, ngram, "prefix"), _compacted(emissions, pair, "suffix")
    return LatentState(observed, np.bincount(observed, minlength=words), *sides, order)
