"""Set up an HPYLM's chains, and gather what they end with."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxlm.limits import require_memory, require_ngrams
from jaxlm.models.arrays import Arrays, under, within
from jaxlm.models.chain import first_values, hyper_sampler
from jaxlm.models.chain_plain import PlainChain, PlainProblem
from jaxlm.models.settings import Schedule, Settings, Training
from jaxlm.text.corpus import Corpus
from jaxlm.text.encoding import predicted
from jaxlm_reference.counts import Counts, pooled, shape_for
from jaxlm_reference.drawing import Ladders, draw_sentences, ladders_of
from jaxlm_reference.index import Trie, index_of, only_root
from jaxlm_reference.invariants import check_index, require
from jaxlm_reference.ordering import depths, index_lines, trie_of
from jaxlm_reference.packing import customers_of, renumbered
from jaxlm_reference.portable import checked_tables, from_arrays, to_arrays
from jaxlm_reference.records import Array, Hyperparameters
from jaxlm_reference.snapshot import BY_DEPTH, Snapshot, snapshot_of
from jaxlm_reference.sweep import context_occurrences, occurrences_of, plan_sweep, tally

if TYPE_CHECKING:
    from jaxlm.maths.priors import Contexts


@dataclass
class PlainPosterior:
    snapshot: Snapshot  # every chain's samples, chain after chain
    tables: list[Array]  # each chain's last shared tables
    _ladders: Ladders | None = None

    def draw(self, words_outside: int, rng: Array, count: int, max_length: int) -> tuple[Array, Array]:
        self._ladders = self._ladders or ladders_of(self.snapshot, words_outside)
        return draw_sentences(self.snapshot, self._ladders, rng, count, max_length)

    def arrays(self) -> Arrays:
        return to_arrays(self.snapshot) | {f"tables/{chain}": rows for chain, rows in enumerate(self.tables)}


def plain_posterior(arrays: Arrays, order: int, words: int) -> PlainPosterior:
    snapshot, chains = from_arrays(arrays, order, words), len(within("tables", arrays))
    require(chains and snapshot.root.shape[1] % chains == 0, "the chains' tables are missing")
    return PlainPosterior(snapshot, [checked_tables(arrays, f"tables/{n}", snapshot) for n in range(chains)])


def contexts_of(trie: Trie, occurrences: Array, words: Sequence[str]) -> tuple["Contexts", Array]:
    """The contexts that occur, for a prior, and which of them each restaurant is: 0 if it is empty."""
    from jaxlm.maths.priors import Contexts

    grams, order, nodes = trie.lookup.grams, len(trie.levels) - 2, np.flatnonzero(occurrences)
    group = np.zeros(len(occurrences), np.int32)
    group[nodes] = np.arange(len(nodes))
    depth, spelt, rest = depths(trie.levels[:-1])[nodes], np.full((len(nodes), order - 1), -1), nodes
    for back in range(1, order):
        long = depth >= back
        spelt[long, depth[long] - back] = grams["word"][rest[long]]
        rest = grams["prefix"][rest]
    return Contexts(order, depth, group[grams["suffix"][nodes]], spelt, occurrences[nodes], words), group


def _count(corpus: Corpus, settings: Settings, earlier: PlainPosterior | None) -> tuple[Any, ...]:
    """The n-grams, the customers at each, and for an earlier model its customers and its nodes' new ids."""
    if earlier is not None:
        check_index(earlier.snapshot.trie.lookup)
    known = only_root() if earlier is None else earlier.snapshot.trie.lookup.grams
    grams, new_ids, ngram = index_lines(
        known, len(corpus.vocabulary), corpus.lines, settings.order, require_ngrams
    )
    ngram *= predicted(corpus.lines, settings.ngrams)
    customers = tally(ngram, len(grams))
    if earlier is None:
        return grams, customers, None, new_ids
    seated = np.zeros_like(customers)
    seated[new_ids] = customers_of(earlier.snapshot)
    return grams, customers + seated, seated, new_ids


def _start(
    settings: Settings, problem: PlainProblem, earlier: PlainPosterior | None, new_ids: Array, number: int
) -> Arrays:
    hyper = Hyperparameters(*(values[problem.group_depth] for values in first_values(settings)))
    if earlier is None:
        return under("hyper", hyper._asdict())
    snapshot, chain = earlier.snapshot, number % len(earlier.tables)
    if not len(snapshot.group) and not len(problem.group):
        last = (chain + 1) * snapshot.root.shape[1] // len(earlier.tables) - 1
        hyper = Hyperparameters(snapshot.discount[:, last], snapshot.strength[:, last])
    return under("hyper", hyper._asdict()) | {"tables": renumbered(earlier.tables[chain], new_ids)}


def plain_chains(
    corpus: Corpus, settings: Settings, training: Training, schedule: Schedule, earlier: PlainPosterior | None
) -> list[PlainChain]:
    base = corpus.vocabulary.base()
    grams, customers, seated, new_ids = _count(corpus, settings, earlier)
    trie = trie_of(index_of(grams), settings.order)
    occurrences = occurrences_of(grams, customers)
    followers = context_occurrences(trie, occurrences)
    varying = int(np.count_nonzero(occurrences > 1) + np.count_nonzero(followers > 1))
    require_memory(schedule.chains * (16 * len(grams) + 2 * varying * schedule.samples), "training")
    contexts, group, group_depth = None, BY_DEPTH, np.arange(settings.order)
    if training.prior is not None:
        from jaxlm.maths.priors import is_per_context

        contexts, own_group = contexts_of(trie, followers, corpus.vocabulary.words)
        if is_per_context(training.prior, contexts):
            group, group_depth = own_group, contexts.depth
    shapes = shape_for(occurrences, schedule.samples), shape_for(followers, schedule.samples)
    sampler = hyper_sampler(settings, training.hyper, training.prior, contexts)
    visits = plan_sweep(grams, customers)
    problem = PlainProblem(
        trie, customers, seated, visits, *shapes, group, group_depth, base, sampler, schedule
    )
    return [
        PlainChain(problem, n, _start(settings, problem, earlier, new_ids, n)) for n in range(schedule.chains)
    ]


def gather_plain(problem: PlainProblem, results: list[Arrays]) -> PlainPosterior:
    dishes, restaurants = (
        pooled([Counts(shape.row, **within(name, result)) for result in results])
        for name, shape in (("dishes", problem.dishes), ("restaurants", problem.restaurants))
    )
    discount, strength = np.concatenate([result["values"] for result in results], axis=2)
    snapshot = snapshot_of(problem.trie, dishes, restaurants, problem.group, discount, strength, problem.base)
    return PlainPosterior(snapshot, [result["tables"] for result in results])
