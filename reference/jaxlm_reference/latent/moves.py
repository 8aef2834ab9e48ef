"""Resample latent words, exactly.

The product of a word's emission and the n-gram probabilities that it takes part in is only nearly its
conditional, because those n-grams share restaurants. So a draw from the product is a proposal, and a
Metropolis-Hastings step corrects it by the probability of seating the customers one after another.
"""

from typing import NamedTuple

import numpy as np

from jaxlm_reference.index import NONE, ROOT, expect, find, unigram
from jaxlm_reference.jit import Id, inline, kernel
from jaxlm_reference.latent.menus import file_dish
from jaxlm_reference.latent.slice import draw_slice, list_candidates, share_unit
from jaxlm_reference.latent.state import LatentState, Side, compacted
from jaxlm_reference.predictive import discounted
from jaxlm_reference.records import END, UNKNOWN, Array
from jaxlm_reference.rng import choose, uniform
from jaxlm_reference.seating import (
    Seating,
    add_customer,
    begin,
    commit,
    dish_for,
    dish_probability,
    predict,
    remove_customer,
    restaurant_weights,
    rollback,
)

EVERY_WORD = 0.0  # as a floor: plain Gibbs over the whole vocabulary
PROPOSED, ACCEPTED = 0, 1


class Scratch(NamedTuple):
    candidates: Array  # (words * (order + 2),) uint32
    weights: Array  # likewise, float64
    products: Array  # likewise, float64: of each candidate's n-gram probabilities
    window: Array  # (order,) uint32: the latent word and those after it whose n-grams hold it
    dishes: Array  # (order,) uint32: those n-grams, with the proposed word
    rest: Array  # (order + 1,) float64: the product from each offset on, had the context forgotten the word
    outcomes: Array  # (2,) int64: changes of word PROPOSED and ACCEPTED


@inline
def _as_context(seating: Seating, node: int) -> int:
    too_long = seating.restaurants[node].group == len(seating.discount)
    return seating.lookup.grams[node].suffix if too_long else node


@inline
def _open_window(state: LatentState, position: int, scratch: Scratch) -> int:
    """Fill `window`, and return its length."""
    side = state.transitions
    for offset in range(state.order):
        scratch.window[offset] = side.seating.lookup.grams[side.dish[position + offset]].word
        if scratch.window[offset] == END:
            return offset + 1
    return state.order


@inline
def _multiply_rest(seating: Seating, span: int, scratch: Scratch) -> None:
    context = ROOT
    for offset in range(1, span):
        scratch.rest[offset], context = predict(seating, context, scratch.window[offset])
    scratch.rest[span] = 1.0
    for offset in range(span - 1, 0, -1):
        scratch.rest[offset] *= scratch.rest[offset + 1]


@inline
def _emission(seating: Seating, latent: int, word: int) -> tuple[float, int]:
    """p(word | latent), and how often the one emits the other."""
    scale, backoff, discount = restaurant_weights(seating, unigram(latent))
    pair = find(seating.lookup, unigram(latent), word)
    if pair == NONE:
        return backoff * seating.base[word], 0
    customers, tables = seating.dishes[pair].customers, seating.dishes[pair].tables
    return scale * discounted(customers, tables, discount) + backoff * seating.base[word], customers


@inline
def _factors(
    state: LatentState, position: int, span: int, latent: int, scratch: Scratch
) -> tuple[float, ...]:
    """With the position's customers removed: the n-grams' product, the emission, and the sliced factor."""
    seating, word = state.transitions.seating, state.observed[position]
    first, node = predict(seating, seating.lookup.grams[state.transitions.dish[position]].prefix, latent)
    product, offset = first, 1
    while offset < span and seating.restaurants[node].group >= offset:  # the context still holds the word
        probability, node = predict(seating, _as_context(seating, node), scratch.window[offset])
        product *= probability
        offset += 1
    emission, emitted = _emission(state.emissions.seating, latent, word)
    return product * scratch.rest[offset], emission, first + emitted * share_unit(state, word)


@inline
def _expect_candidates(state: LatentState, position: int, count: int, scratch: Scratch) -> None:
    side = state.transitions
    before = unigram(side.seating.lookup.grams[side.dish[position - 1]].word)
    for latent in scratch.candidates[:count]:
        expect(side.seating.lookup, before, latent)
        expect(side.seating.lookup, unigram(latent), scratch.window[min(1, state.order - 1)])
        expect(state.emissions.seating.lookup, unigram(latent), state.observed[position])


@inline
def _list(state: LatentState, position: int, sliced: float, floor: float, scratch: Scratch) -> int:
    if floor == EVERY_WORD:
        count = 1
        for latent in range(UNKNOWN, len(state.frequency)):
            scratch.candidates[count] = latent
            count += latent != scratch.window[0]
        return count
    count = list_candidates(state, position, draw_slice(state, position, sliced, floor), scratch.candidates)
    _expect_candidates(state, position, count, scratch)
    return count


@inline
def _propose(state: LatentState, position: int, span: int, floor: float, scratch: Scratch) -> int:
    """Pick a candidate, by a step that leaves the product invariant and is reversible."""
    _multiply_rest(state.transitions.seating, span, scratch)
    scratch.candidates[0], count, entry = scratch.window[0], 1, 0
    while entry < count:
        latent = scratch.candidates[entry]
        scratch.weights[entry] = 0.0
        if latent != END:
            product, emission, sliced = _factors(state, position, span, latent, scratch)
            scratch.products[entry] = product
            scratch.weights[entry] = product * emission / (1.0 if floor == EVERY_WORD else sliced)
            if entry == 0:
                count = _list(state, position, sliced, floor, scratch)
        entry += 1
    return choose(state.transitions.seating.rng, scratch.weights, count)


@inline
def _remove(side: Side, position: int, span: int) -> float:
    """Remove customers last to first. Returns the probability of seating them again, first to last."""
    sequential = 1.0
    for offset in range(span - 1, -1, -1):
        remove_customer(side.seating, side.dish[position + offset])
        sequential *= dish_probability(side.seating, side.dish[position + offset])
    return sequential


@inline
def _seat(side: Side, position: int, span: int, scratch: Scratch) -> float:
    """Seat the window's customers first to last. Returns the probability of that."""
    seating, sequential = side.seating, 1.0
    context = seating.lookup.grams[side.dish[position]].prefix
    for offset in range(span):
        dish = scratch.dishes[offset] = dish_for(seating, context, scratch.window[offset])
        sequential *= add_customer(seating, dish)[0]
        context = _as_context(seating, dish)
    return sequential


@inline
def _refile(side: Side, by_word: bool) -> None:
    """Bring the menus up to date with the journal."""
    for entry in side.seating.journal[: side.seating.recorded[0]]:
        gram = side.seating.lookup.grams[entry.dish]
        owner = gram.suffix if by_word else gram.prefix
        file_dish(side.menus, owner, entry.dish, side.seating.dishes[entry.dish].customers)


@inline
def _accept(state: LatentState, position: int, span: int, scratch: Scratch) -> None:
    transitions, emissions = state.transitions, state.emissions
    for offset in range(span):
        transitions.dish[position + offset] = scratch.dishes[offset]
    # The emission is one customer, so its factor in the product was exact.
    emissions.dish[position] = dish_for(
        emissions.seating, unigram(scratch.window[0]), state.observed[position]
    )
    add_customer(emissions.seating, emissions.dish[position])
    for side, by_word in ((transitions, False), (emissions, True)):
        _refile(side, by_word)
        commit(side.seating)


@inline
def _resample(state: LatentState, position: int, floor: float, scratch: Scratch) -> None:
    transitions, emissions = state.transitions, state.emissions
    span = _open_window(state, position, scratch)
    begin(transitions.seating)
    begin(emissions.seating)
    old_sequential = _remove(transitions, position, span)
    remove_customer(emissions.seating, emissions.dish[position])
    # Until the move is accepted, the menus' ceilings stand: counts have only fallen.
    entry = _propose(state, position, span, floor, scratch)
    if scratch.candidates[entry] != scratch.window[0]:
        scratch.outcomes[PROPOSED] += 1
        scratch.window[0] = scratch.candidates[entry]
        new_ratio = _seat(transitions, position, span, scratch) / scratch.products[entry]
        if uniform(transitions.seating.rng) * old_sequential / scratch.products[0] < new_ratio:
            scratch.outcomes[ACCEPTED] += 1
            _accept(state, position, span, scratch)
            return
    rollback(transitions.seating)
    rollback(emissions.seating)


@inline
def _room(side: Side) -> int:
    return len(side.seating.lookup.grams) - side.seating.lookup.size[0]


@kernel
def resample_from(state: LatentState, start: int, floor: float, scratch: Scratch) -> int:
    """Returns the position at which the text ended or the room ran out."""
    for position in range(start, len(state.observed)):
        if _room(state.transitions) < state.order**2 or _room(state.emissions) < 1:
            return position
        if state.observed[position] > END:
            _resample(state, position, floor, scratch)
    return len(state.observed)


def scratch_for(state: LatentState) -> Scratch:
    order, most = state.order, len(state.frequency) * (state.order + 2)
    return Scratch(
        np.empty(most, Id),
        np.empty(most),
        np.empty(most),
        np.empty(order, Id),
        np.empty(order, Id),
        np.empty(order + 1),
        np.zeros(2, np.int64),
    )


def latent_sweep(state: LatentState, floor: float) -> tuple[LatentState, Array]:
    """Resample every latent word, and then every table. Takes and returns a compacted state.

    Also returns how many changes of word were PROPOSED and ACCEPTED.
    """
    scratch, position = scratch_for(state), 0
    while position < len(state.observed):
        position = resample_from(state, position, floor, scratch)
        state = compacted(state, reseat=position == len(state.observed))
    return state, scratch.outcomes
