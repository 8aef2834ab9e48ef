"""The HPYLM's chain, and how a run sets its chains up."""

import copy
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxlm.files.flat import Arrays
from jaxlm.limits import require_memory, require_ngrams
from jaxlm.maths.samplers import HyperSampler, HyperState
from jaxlm.models.hpylm.posterior import HpylmPosterior
from jaxlm.models.settings import Settings
from jaxlm.text.encoding import predicted
from jaxlm.text.vocabulary import Vocabulary
from jaxlm.training.chain import Chain, Progress
from jaxlm.training.options import Schedule, Training
from jaxlm_reference import hpylm
from jaxlm_reference.records import Array, Hyperparameters, Lines, Statistics
from jaxlm_reference.summary import log_base_mass, statistics_of


class HpylmProblem(NamedTuple):
    text: hpylm.IndexedText
    inherited: hpylm.Inherited | None  # from the model that is being trained further
    group_depth: Array  # (groups,): the depth of each group's restaurants
    sampler: HyperSampler
    schedule: Schedule


class HpylmState(NamedTuple):
    progress: Progress
    tables: Array | None = None  # the seating's shared tables; before the first sweep, any inherited ones
    samples: hpylm.Samples | None = None


class HpylmChain(Chain[HpylmProblem, HpylmState]):
    stream = 0

    def _restore(self, state: HpylmState) -> None:
        text, inherited = self.problem.text, None if self.sweep else self.problem.inherited
        self.seating = hpylm.start(text, self.hyper.values, self.rng, state.tables, inherited)
        groups, samples = len(self.hyper.discount), self.problem.schedule.samples
        self._samples = copy.deepcopy(state.samples) or hpylm.blank_samples(text, groups, samples)

    def _save(self, progress: Progress) -> HpylmState:
        return HpylmState(progress, hpylm.shared_tables(self.seating), self._samples)

    def _statistics(self) -> Statistics:
        return statistics_of(self.seating)

    def _sweep(self) -> Statistics:
        hpylm.step(self.problem.text, self.seating)
        return self._statistics()

    def _use_hyperparameters(self) -> None:
        hpylm.set_hyperparameters(self.seating, self.hyper.values)

    def _keep(self, sample: int) -> None:
        hpylm.keep(self.problem.text, self.seating, self._samples, sample)

    def _trace_row(self) -> Arrays:
        row, depth, order = super()._trace_row(), self.problem.group_depth, self.seating.order
        if len(self.problem.text.group):  # each depth's mean over its contexts
            contexts = np.maximum(np.bincount(depth, minlength=order), 1)
            row |= {name: np.bincount(depth, row[name], order) / contexts for name in Hyperparameters._fields}
        return row | {"log_joint": row["log_joint"] + log_base_mass(self.seating)}


def hpylm_chains(
    lines: Lines,
    vocabulary: Vocabulary,
    settings: Settings,
    training: Training,
    schedule: Schedule,
    earlier: HpylmPosterior | None = None,
) -> list[HpylmChain]:
    """New chains for a text, or those of an `earlier` model with the text added."""
    before, mask = None if earlier is None else earlier.snapshot, predicted(lines, vocabulary.ngrams)
    text, inherited = hpylm.index_text(lines, mask, vocabulary.base(), settings.order, before, require_ngrams)
    varying = sum(rows.narrow + 4 * rows.wide for rows in (text.dish_rows, text.restaurant_rows))
    require_memory(schedule.chains * (16 * len(text.customers) + 2 * varying * schedule.samples), "training")
    contexts, group_depth = None, np.arange(settings.order)
    if callable(training.prior):
        from jaxlm.maths.priors import Contexts, is_per_context

        listed, context_of_restaurant = hpylm.list_contexts(text.trie, text.customers)
        contexts = Contexts(settings.order, *listed, vocabulary.words)
        if is_per_context(training.prior, contexts):
            text, group_depth = text._replace(group=context_of_restaurant), contexts.depth
    sampler = settings.hyper_sampler(training, contexts)
    problem = HpylmProblem(text, inherited, group_depth, sampler, schedule)
    usual = settings.first_values()
    first = HyperState(usual.discount[group_depth], usual.strength[group_depth])

    def first_state(number: int) -> HpylmState:
        if earlier is None:
            return HpylmState(Progress(first))
        chain = number % len(earlier.tables)
        by_depth = not len(earlier.snapshot.group) and not len(text.group)
        return HpylmState(
            Progress(HyperState(*earlier.last_values(chain)) if by_depth else first), earlier.tables[chain]
        )

    return [HpylmChain(problem, number, first_state(number)) for number in range(schedule.chains)]


def posterior_of(chains: Sequence[Chain[HpylmProblem, HpylmState]], vocabulary: Vocabulary) -> HpylmPosterior:
    """What finished chains have kept."""
    _, tables, samples = zip(*(chain.state() for chain in chains), strict=True)
    return HpylmPosterior(
        hpylm.freeze(chains[0].problem.text, samples), list(tables), vocabulary.words_outside
    )
