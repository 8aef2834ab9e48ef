"""List the candidates for one latent word by slice sampling, without looking at most of the vocabulary.

The sliced factor of a latent word k is a sum of *terms*: what each restaurant on the context's path gives k
from its own tables, k's share of the base mass, and k's share of the observed word's tokens. The first two
kinds add up to p(k | context). We draw one term of the current word and a threshold under it, and list every
(word, term) above the threshold. A word may be listed once for each of its terms.

A threshold under `floor` could admit the whole vocabulary. So all that is kept of it is that it lies under
`floor`, and each (word, term) is listed with chance min(1, term / floor), the current one always. That is
still an exact Gibbs step with the same weights, and it lists at most 2 / floor + 1 candidates on average.
"""

import math
from typing import NamedTuple

import numpy as np

from jaxlm_reference.index import NONE, ROOT, unigram
from jaxlm_reference.jit import inline, wide
from jaxlm_reference.latent.state import LatentState, Side
from jaxlm_reference.predictive import discounted
from jaxlm_reference.records import UNKNOWN, Array
from jaxlm_reference.rng import uniform
from jaxlm_reference.seating import restaurant_weights


class Slice(NamedTuple):
    threshold: float
    floor: float
    held: int  # the current word's term: a dish of the transitions, ROOT for the base, or NONE for its share
    word: int  # the current latent word


class Term(NamedTuple):
    """A menu whose dishes have the term `unit * (customers - discount * tables)`."""

    owner: int
    unit: float
    discount: float
    held: int  # the dish to pass over, because it is listed already


@inline
def share_unit(state: LatentState, word: int) -> float:
    """What each other token of an observed word adds to its latent word's share."""
    return 1.0 / max(state.frequency[word] - 1, 1)


@inline
def draw_slice(state: LatentState, position: int, sliced: float, floor: float) -> Slice:
    """Pick a term of the current word, whose terms sum to `sliced`, and a threshold under it."""
    seating, dish = state.transitions.seating, state.transitions.dish[position]
    word, target = seating.lookup.grams[dish].word, uniform(seating.rng) * sliced
    # What is left of a uniform draw within the term that it hits is itself uniform under that term.
    emitted = state.emissions.seating.dishes[state.emissions.dish[position]].customers
    share = emitted * share_unit(state, state.observed[position])
    if target < share:
        return Slice(target, floor, NONE, word)
    target, reach = target - share, 1.0
    while dish != ROOT:
        scale, backoff, discount = restaurant_weights(seating, seating.lookup.grams[dish].prefix)
        term = (
            reach * scale * discounted(seating.dishes[dish].customers, seating.dishes[dish].tables, discount)
        )
        if target < term:
            return Slice(target, floor, wide(dish), word)
        target, reach, dish = target - term, reach * backoff, seating.lookup.grams[dish].suffix
    return Slice(target, floor, ROOT, word)


@inline
def _skip(cut: Slice, bound: float, rng: Array) -> tuple[float, float]:
    """Of terms under `bound`: how many to pass over, and what the next must exceed to be listed."""
    if cut.threshold >= cut.floor:
        return 0.0 if bound > cut.threshold else math.inf, cut.threshold
    if bound >= cut.floor:
        return 0.0, cut.floor * uniform(rng)
    if bound <= 0:
        return math.inf, 0.0
    return np.floor(math.log(1 - uniform(rng)) / math.log1p(-bound / cut.floor)), bound * uniform(rng)


@inline
def _list_menu(side: Side, term: Term, cut: Slice, dishes: Array, listed: int) -> int:
    menu = side.menus.menus[term.owner]
    items, position = side.menus.items[menu.start : menu.start + menu.dishes], 0
    while position < len(items):
        # Buckets fall along the menu, so this one's ceiling bounds all that follow.
        passed, bar = _skip(cut, term.unit * (items[position].ceiling - term.discount), side.seating.rng)
        if passed >= len(items) - position:
            break
        position += int(passed)
        dish = items[position].dish
        counts = side.seating.dishes[dish]
        if term.unit * discounted(counts.customers, counts.tables, term.discount) > bar and dish != term.held:
            dishes[listed] = dish
            listed += 1
        position += 1
    return listed


@inline
def _list_base(state: LatentState, reach: float, cut: Slice, words: Array, listed: int) -> int:
    base, word = state.transitions.seating.base, UNKNOWN
    while True:
        passed, bar = _skip(cut, reach * base[UNKNOWN], state.transitions.seating.rng)
        if passed >= len(base) - word:
            return listed
        word += int(passed)
        if reach * base[word] > bar and not (cut.held == ROOT and word == cut.word):
            words[listed] = word
            listed += 1
        word += 1


@inline
def list_candidates(state: LatentState, position: int, cut: Slice, words: Array) -> int:
    """Write the slice's words after the current one, which is `words[0]`. Returns how many there are."""
    transitions, emissions, observed = state.transitions, state.emissions, state.observed[position]
    held = emissions.dish[position] if cut.held == NONE else NONE
    emitters = Term(unigram(observed), share_unit(state, observed), 0.0, held)
    from_emitters = listed = _list_menu(emissions, emitters, cut, words, 1)

    grams = transitions.seating.lookup.grams
    context, reach = grams[transitions.dish[position]].prefix, 1.0
    while cut.threshold < max(cut.floor, reach):  # past that, no shorter context can supply a word
        scale, backoff, discount = restaurant_weights(transitions.seating, context)
        listed = _list_menu(
            transitions, Term(wide(context), reach * scale, discount, cut.held), cut, words, listed
        )
        reach *= backoff
        if context == ROOT:
            break
        context = grams[context].suffix

    pairs = emissions.seating.lookup.grams
    for entry in range(1, listed):
        words[entry] = pairs[words[entry]].prefix - 1 if entry < from_emitters else grams[words[entry]].word
    return _list_base(state, reach, cut, words, listed)
