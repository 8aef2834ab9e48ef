"""Set up an LWLM's chains, and gather what they end with."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from jaxlm.limits import require_memory
from jaxlm.models.arrays import Arrays, under, within
from jaxlm.models.chain import first_values, hyper_sampler
from jaxlm.models.chain_latent import SLICE_FLOOR, LatentChain, LatentProblem
from jaxlm.models.settings import Schedule, Settings, Training
from jaxlm_reference.drawing import Ladders, ladders_of
from jaxlm_reference.invariants import check_index, require
from jaxlm_reference.latent.filtering import Emitters, emitters_of
from jaxlm_reference.latent.moves import EVERY_WORD
from jaxlm_reference.latent.state import Packed, nothing_packed
from jaxlm_reference.ordering import Lines
from jaxlm_reference.portable import all_within, checked_tables, from_arrays, plain_grams, shaped
from jaxlm_reference.records import END, START, Array
from jaxlm_reference.snapshot import Snapshot

# From h = w, a sampled emission strength falls at once and nothing moves. Held this high for the first part
# of burn-in, it lets words drift into classes. Both numbers were chosen on validation text.
HELD_STRENGTH = 1000.0
HELD_PART_OF_BURN_IN = 2 / 3


@dataclass
class LatentSample:
    transitions: Snapshot
    emissions: Snapshot

    @cached_property
    def emitters(self) -> Emitters:
        return emitters_of(self.emissions)

    @cached_property
    def ladders(self) -> tuple[Ladders, Ladders]:
        return ladders_of(self.transitions), ladders_of(self.emissions)


class ChainEnd(NamedTuple):
    """What a chain's last state has beyond its last sample."""

    latent: Array
    transition_tables: Array
    emission_tables: Array


class LatentPosterior(NamedTuple):
    text: Lines
    samples: list[list[LatentSample]]  # by chain
    ends: list[ChainEnd]
    arrays: Arrays  # all of the above, as they are saved


def _sample(arrays: Arrays, order: int, words: int) -> LatentSample:
    sample = LatentSample(
        from_arrays(within("transitions", arrays), order, words),
        from_arrays(within("emissions", arrays), 2, words),
    )
    for snapshot in (sample.transitions, sample.emissions):
        require(snapshot.root.shape[1] == 1 and not len(snapshot.group), "a latent sample is not one sample")
    return sample


def _end(arrays: Arrays, tokens: int, last: LatentSample) -> ChainEnd:
    tables = (
        checked_tables(arrays, "state/transition_tables", last.transitions),
        checked_tables(arrays, "state/emission_tables", last.emissions),
    )
    return ChainEnd(shaped(arrays, "state/latent", np.int32, tokens), *tables)


def latent_posterior(arrays: Arrays, order: int, words: int, schedule: Schedule) -> LatentPosterior:
    text = Lines(shaped(arrays, "text/words", np.int32, None), shaped(arrays, "text/bounds", np.int64, None))
    chains = [within(str(chain), arrays) for chain in range(schedule.chains)]
    samples = [
        [_sample(within(f"samples/{n}", chain), order, words) for n in range(schedule.samples)]
        for chain in chains
    ]
    return LatentPosterior(
        text,
        samples,
        [_end(chain, len(text.words), kept[-1]) for chain, kept in zip(chains, samples, strict=True)],
        arrays,
    )


def gather_latent(problem: LatentProblem, results: list[Arrays]) -> Arrays:
    arrays = under("text", problem.text._asdict())
    for number, result in enumerate(results):
        end = {f"state/{name}": result[f"state/{name}"] for name in ChainEnd._fields}
        arrays |= under(str(number), end | under("samples", within("samples", result)))
    return arrays


def check_text(posterior: LatentPosterior) -> None:
    """Loading skips this pass over the training text, which prediction never reads."""
    (observed, bounds), words = posterior.text, len(posterior.samples[0][0].transitions.base) - 1
    starts = np.flatnonzero(observed == START)
    require(np.array_equal(np.append(starts, len(observed)), bounds) and bounds[0] == 0, "bad training text")
    require(np.array_equal(np.flatnonzero(observed == END), bounds[1:] - 1), "bad training text")
    for latent, _, _ in posterior.ends:
        require(all_within(observed, 0, words) and all_within(latent, 0, words), "a word is out of range")
        require(
            np.array_equal(np.minimum(latent, END + 1), np.minimum(observed, END + 1)), "a boundary is latent"
        )


def _continuation(earlier: LatentPosterior, chain: int) -> Arrays:
    sample, end = earlier.samples[chain][-1], earlier.ends[chain]
    transitions, emissions = sample.transitions, sample.emissions
    check_index(transitions.trie.lookup)
    check_index(emissions.trie.lookup)
    grams = plain_grams(transitions.trie.lookup.grams), plain_grams(emissions.trie.lookup.grams)
    packed = Packed(end.latent, grams[0], end.transition_tables, grams[1], end.emission_tables)
    return (
        {"hyper/discount": transitions.discount[:, 0], "hyper/strength": transitions.strength[:, 0]}
        | {"emission/discount": emissions.discount[1], "emission/strength": emissions.strength[1]}
        | under("state", packed._asdict())
    )


def latent_chains(
    text: Lines,
    words: int,
    settings: Settings,
    training: Training,
    schedule: Schedule,
    earlier: LatentPosterior | None,
) -> list[LatentChain]:
    from jaxlm.maths.gibbs import Gibbs

    per_chain = len(text.words) * settings.order * (60 + 8 * schedule.samples)
    require_memory(schedule.chains * per_chain, "training")
    base = (np.arange(words) > END) / (words - 2)
    strength = HELD_STRENGTH if settings.alpha is None else settings.alpha * (words - 2)
    emission_sampler = Gibbs(1) if settings.alpha is None else Gibbs(1, (0.0,), (strength,))
    held = int(HELD_PART_OF_BURN_IN * schedule.burn_in)
    floor = SLICE_FLOOR if training.move == "slice" else EVERY_WORD
    sampler = hyper_sampler(settings, training.hyper, training.prior)
    problem = LatentProblem(text, base, floor, held, emission_sampler, sampler, schedule)
    hot = {"emission/discount": np.zeros(1), "emission/strength": np.array([strength])}
    if earlier is None:
        start = (
            hot
            | under("hyper", first_values(settings)._asdict())
            | under("state", nothing_packed()._asdict())
        )
        return [LatentChain(problem, number, start) for number in range(schedule.chains)]
    # New text starts from h = w too, and a fixed alpha's strength grows with the vocabulary.
    reheat = len(text.words) > len(earlier.text.words)
    problem = problem if reheat else problem._replace(held_sweeps=0)
    starts = (_continuation(earlier, number % len(earlier.ends)) for number in range(schedule.chains))
    return [
        LatentChain(problem, number, start | hot if reheat else start) for number, start in enumerate(starts)
    ]
