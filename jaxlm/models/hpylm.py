"""The hierarchical Pitman-Yor language model (Teh 2006)."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxlm.errors import InputError
from jaxlm.limits import require_integer, require_memory
from jaxlm.machine import cores, thread_pool
from jaxlm.models.arrays import Arrays, stacked, within
from jaxlm.models.base import LanguageModel
from jaxlm.models.plain_training import (
    PlainPosterior,
    contexts_of,
    gather_plain,
    plain_chains,
    plain_posterior,
)
from jaxlm.models.running import run_chains
from jaxlm.models.settings import Schedule, Settings, Training
from jaxlm.text.corpus import Corpus
from jaxlm_reference import scoring
from jaxlm_reference.jit import bound
from jaxlm_reference.ordering import Lines, divided, lines_of
from jaxlm_reference.packing import customers_of, thaw
from jaxlm_reference.records import UNKNOWN, Array, Hyperparameters, PathCounts
from jaxlm_reference.seating import Seating
from jaxlm_reference.snapshot import Snapshot
from jaxlm_reference.sweep import context_occurrences, occurrences_of

if TYPE_CHECKING:
    from jaxlm.maths.priors import Contexts

DEFAULT_SAMPLES = 8  # nearly all the gain of averaging, and a multiple of the vector width
_WORDS_WORTH_A_THREAD = 10_000


class HPYLM(LanguageModel):
    """Its predictions are the mean over the posterior samples that `fit` kept.

    `vocabulary` or `min_count` closes the vocabulary: other words become `<unk>`. `vocab_size` declares how
    many types the world holds. `discount` and `strength` hold those fixed, root first.
    """

    defaults = 1, DEFAULT_SAMPLES, 100

    def __init__(
        self,
        order: int = 3,
        *,
        chars: bool = False,
        ngrams: bool = False,
        vocab_size: int | None = None,
        vocabulary: Iterable[str] | None = None,
        min_count: int = 1,
        discount: Sequence[float | None] | None = None,
        strength: Sequence[float | None] | None = None,
    ) -> None:
        closed = vocabulary is not None
        super().__init__(
            Settings(order, chars, ngrams, vocab_size, closed, min_count, discount, strength), vocabulary
        )

    def _prepare(
        self, corpus: Corpus, training: Training, schedule: Schedule, further: bool
    ) -> Callable[[dict[str, Any]], Arrays]:
        if training.valid is not None or training.move != "slice":
            raise InputError("`valid` and `move` are for a latent model")
        chains = plain_chains(corpus, self.settings, training, schedule, self._posterior if further else None)

        def run(fingerprint: dict[str, Any]) -> Arrays:
            problem = chains[0].problem
            results = run_chains(chains, training, fingerprint)
            self._adopt(gather_plain(problem, results))
            return stacked([within("trace", result) for result in results])

        return run

    def _adopt(self, posterior: PlainPosterior) -> None:
        self._posterior = posterior
        self.snapshot: Snapshot = posterior.snapshot
        self._one_query: Callable[[Array], float] | None = None

    def _posterior_arrays(self) -> Arrays:
        return self._posterior.arrays()

    def _restore_posterior(self, arrays: Arrays) -> None:
        self._adopt(plain_posterior(arrays, self.order, len(self.words)))

    def _probabilities(self, lines: Lines) -> Array:
        parts = min(cores(), len(lines.words) // _WORDS_WORTH_A_THREAD)
        if parts < 2:
            return scoring.probabilities(self.snapshot, lines)
        own, *others = divided(lines, parts)
        with thread_pool() as pool:
            scored = pool.map(partial(scoring.probabilities, self.snapshot), others)
            return np.concatenate([scoring.probabilities(self.snapshot, own), *scored])

    def _probability(self, ids: Array) -> float:
        self._one_query = self._one_query or bound(scoring.probability, self.snapshot, ids)
        return self._one_query(ids)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_one_query": None}  # machine code

    def _distribution(self, context: Array) -> Array:
        probabilities = scoring.distribution(self.snapshot, context)
        probabilities[UNKNOWN] += self.vocabulary.words_outside * probabilities[-1]
        return probabilities[:-1]

    def draw(self, rng: Array, count: int, max_length: int) -> tuple[Array, Array]:
        return self._posterior.draw(self.vocabulary.words_outside, rng, count, max_length)

    def seating(self) -> Seating:
        return thaw(self.snapshot, self._posterior.tables[0])

    def ngram_snapshot(self, words: int | None, seed: int) -> Snapshot:
        if words is not None:
            raise InputError("`words` is for a latent model")
        return self.snapshot

    @property
    def hyperparameters(self) -> Hyperparameters:
        """Those of the kept samples, each (samples, groups)."""
        return Hyperparameters(self.snapshot.discount.T.copy(), self.snapshot.strength.T.copy())

    def contexts(self) -> "Contexts":
        """Every context of the training text, as a prior sees them."""
        trie = self.snapshot.trie
        occurrences = occurrences_of(trie.lookup.grams, customers_of(self.snapshot))
        return contexts_of(trie, context_occurrences(trie, occurrences), self.words)[0]

    def _queries(self, words: Sequence[str], contexts: Sequence[Sequence[str]]) -> Lines:
        if isinstance(words, str) or len(words) != len(contexts):
            raise InputError("give a list of words, and a list of as many contexts")
        vocabulary = self.vocabulary
        queries = [
            [*vocabulary.context_ids(context), vocabulary.id_of(word)][-self.order :]
            for word, context in zip(words, contexts, strict=True)
        ]
        return lines_of(
            np.array([word for query in queries for word in query]), np.array(list(map(len, queries)))
        )

    def path_counts(self, words: Sequence[str], contexts: Sequence[Sequence[str]]) -> PathCounts:
        """The counts behind each p(word | context), for `jaxlm.predictive_probability`."""
        return scoring.path_counts(self.snapshot, self._queries(words, contexts))

    def prob_draws(
        self, words: Sequence[str], contexts: Sequence[Sequence[str]], draws: int = 1000, seed: int = 0
    ) -> Array:
        """(draws, queries): posterior draws of G_context(word) itself, whose mean `prob` gives."""
        from jaxlm.maths.measure import draw_probabilities

        require_integer("draws", draws, 1)
        require_memory(8 * draws * len(words), "so many draws")
        queries = self._queries(words, contexts)
        counts, depth = scoring.path_counts(self.snapshot, queries), np.diff(queries.bounds) - 1
        return draw_probabilities(counts, *self.hyperparameters, depth, draws, np.random.default_rng(seed))
