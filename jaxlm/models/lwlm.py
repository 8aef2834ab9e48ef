"""The latent words language model (Deschacht and Moens 2009)."""

from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from itertools import pairwise
from typing import Any

import numpy as np

from jaxlm.errors import InputError
from jaxlm.limits import MAX_LATENT_ORDER, MAX_TOKENS, require_integer, require_memory
from jaxlm.machine import thread_pool
from jaxlm.models import latent_views
from jaxlm.models.arrays import Arrays, stacked, under, within
from jaxlm.models.base import LanguageModel
from jaxlm.models.chain import Chain
from jaxlm.models.hpylm import DEFAULT_SAMPLES
from jaxlm.models.latent_training import (
    LatentPosterior,
    LatentSample,
    check_text,
    gather_latent,
    latent_chains,
    latent_posterior,
)
from jaxlm.models.latent_views import DecodedWord, Pair
from jaxlm.models.plain_training import PlainPosterior, gather_plain, plain_chains, plain_posterior
from jaxlm.models.running import run_chains
from jaxlm.models.settings import Schedule, Settings, Training
from jaxlm.text.corpus import Corpus
from jaxlm.text.encoding import Text, encode, with_boundaries
from jaxlm.text.sources import Sentences, sources_of
from jaxlm_reference import scoring
from jaxlm_reference.drawing import draw_sentences
from jaxlm_reference.invariants import require
from jaxlm_reference.latent.emitting import emit
from jaxlm_reference.latent.filtering import latent_distribution, latent_probabilities
from jaxlm_reference.ordering import Lines, joined
from jaxlm_reference.packing import thaw
from jaxlm_reference.portable import shaped
from jaxlm_reference.records import START, Array
from jaxlm_reference.rng import new_rng
from jaxlm_reference.seating import Seating
from jaxlm_reference.snapshot import Snapshot

DEFAULT_PLAIN_WEIGHT = 0.3  # chosen on validation text
_WORDS_WORTH_A_THREAD = 16


def best_weight(plain: Array, latent: Array) -> float:
    """The plain model's weight that gives these tokens the highest likelihood, which is concave in it."""
    from scipy.optimize import minimize_scalar

    def loss(weight: float) -> float:
        return float(-np.log(weight * plain + (1 - weight) * latent).sum())

    return float(minimize_scalar(loss, bounds=(0, 1), method="bounded").x)


class LWLM(LanguageModel):
    """Latent words follow an HPYLM and emit the observed ones.

    Predictions average all kept samples, mixed with a plain HPYLM at `plain_weight`. They keep each latent
    history that has at least 1 / `beam` of the probability. `alpha` gives a symmetric Dirichlet emission
    prior in place of the default, a Pitman-Yor process whose parameters are sampled.
    """

    defaults = 4, 3, 60
    beam = 200
    _plain: PlainPosterior
    _latent: LatentPosterior

    def __init__(
        self,
        order: int = 3,
        *,
        alpha: float | None = None,
        chars: bool = False,
        vocabulary: Iterable[str] | None = None,
        min_count: int = 1,
        discount: Sequence[float | None] | None = None,
        strength: Sequence[float | None] | None = None,
    ) -> None:
        require_integer("`order` of a latent model", order, 1, MAX_LATENT_ORDER)
        closed = vocabulary is not None
        super().__init__(
            Settings(order, chars, False, None, closed, min_count, discount, strength, alpha), vocabulary
        )

    def _prepare(
        self, corpus: Corpus, training: Training, schedule: Schedule, further: bool
    ) -> Callable[[dict[str, Any]], Arrays]:
        vocabulary, valid = corpus.vocabulary, None
        if training.valid is not None:
            valid = encode(sources_of(training.valid, vocabulary, training.layout), vocabulary).lines
            if not len(valid.words):
                raise InputError("the `valid` text is empty")
        if further:
            check_text(self._latent)
        text = joined([self._latent.text, corpus.lines]) if further else corpus.lines
        plain_schedule = schedule.of_one_chain(DEFAULT_SAMPLES)
        plain = plain_chains(
            corpus, self.settings, training, plain_schedule, self._plain if further else None
        )
        if len(plain[0].problem.group):
            raise InputError("a latent model's contexts keep changing, so its prior cannot be per context")
        latent = latent_chains(
            text, len(vocabulary), self.settings, training, schedule, self._latent if further else None
        )
        problems = plain[0].problem, latent[0].problem
        chains: list[Chain[Any]] = [*plain, *latent]

        def run(fingerprint: dict[str, Any]) -> Arrays:
            plain_result, *results = run_chains(chains, training, fingerprint)
            self._plain = gather_plain(problems[0], [plain_result])
            self._latent = latent_posterior(
                gather_latent(problems[1], results), self.order, len(vocabulary), schedule
            )
            if valid is not None:
                self.plain_weight = best_weight(*(part[valid.words != START] for part in self._parts(valid)))
            elif not further:
                self.plain_weight = DEFAULT_PLAIN_WEIGHT
            return stacked([within("trace", result) for result in results])

        return run

    def _posterior_arrays(self) -> Arrays:
        weight = {"plain_weight": np.array([self.plain_weight], float)}
        return weight | under("plain", self._plain.arrays()) | under("latent", self._latent.arrays)

    def _restore_posterior(self, arrays: Arrays) -> None:
        self.plain_weight = float(shaped(arrays, "plain_weight", np.float64, 1)[0])
        require(not self.settings.ngrams, "bad settings for a latent model")
        require(
            self.settings.vocab_size is None and {"accepted", "proposed"} <= set(self.trace), "bad settings"
        )
        self._plain = plain_posterior(within("plain", arrays), self.order, len(self.words))
        self._latent = latent_posterior(within("latent", arrays), self.order, len(self.words), self.schedule)

    @property
    def plain_weight(self) -> float:
        """The plain HPYLM's share of every prediction."""
        return self._plain_weight

    @plain_weight.setter
    def plain_weight(self, weight: float) -> None:
        if not 0 <= weight <= 1:
            raise InputError(f"plain_weight must be from 0 to 1, not {weight}")
        self._plain_weight = float(weight)

    @property
    def samples(self) -> list[LatentSample]:
        return [sample for chain in self._latent.samples for sample in chain]

    @property
    def acceptance_rate(self) -> float:
        """Of proposed changes of latent word, the share that the exact correction let through."""
        return float(self.trace["accepted"].sum() / max(self.trace["proposed"].sum(), 1))

    def _average(self, predict: Callable[..., Array], words: Array) -> Array:
        require_integer("beam", self.beam, 1)
        samples = self.samples
        with thread_pool() as pool:
            over: Callable[..., Iterable[Array]] = pool.map if len(words) >= _WORDS_WORTH_A_THREAD else map
            each = over(
                lambda sample: predict(sample.transitions, sample.emitters, words, self.beam), samples
            )
            return np.asarray(reduce(np.add, each) / len(samples))

    def _parts(self, lines: Lines) -> tuple[Array, Array]:
        return scoring.probabilities(self._plain.snapshot, lines), self._average(
            latent_probabilities, lines.words
        )

    def _mixed(self, plain: Array, latent: Array) -> Array:
        return self.plain_weight * plain + (1 - self.plain_weight) * latent

    def _probabilities(self, lines: Lines) -> Array:
        return self._mixed(*self._parts(lines))

    def _probability(self, ids: Array) -> float:
        return float(self._probabilities(Lines(ids, np.array([0, len(ids)])))[-1])

    def _distribution(self, context: Array) -> Array:
        plain = scoring.distribution(self._plain.snapshot, context)[:-1]
        return self._mixed(plain, self._average(latent_distribution, context))

    def draw(self, rng: Array, count: int, max_length: int) -> tuple[Array, Array]:
        """Each sentence comes whole from one latent sample or from the plain model, by their weights."""
        samples, generator = self.samples, np.random.default_rng(rng)
        weights = np.append(np.full(len(samples), (1 - self.plain_weight) / len(samples)), self.plain_weight)
        pieces = []
        for sample, share in zip(
            [*samples, None], generator.multinomial(count, weights).tolist(), strict=True
        ):
            if sample is None:
                pieces.append(self._plain.draw(self.vocabulary.words_outside, rng, share, max_length))
            elif share:
                latent, lengths = draw_sentences(
                    sample.transitions, sample.ladders[0], rng, share, max_length
                )
                pieces.append((emit(sample.emissions, sample.ladders[1], latent, rng), lengths))
        words, lengths = map(np.concatenate, zip(*pieces, strict=True))
        order = generator.permutation(count)
        moved = (np.cumsum(lengths) - lengths)[order] - (np.cumsum(lengths[order]) - lengths[order])
        return words[np.arange(len(words)) + np.repeat(moved, lengths[order])], lengths[order]

    def seating(self) -> Seating:
        return thaw(self._last(0).transitions, self._latent.ends[0].transition_tables)

    def ngram_snapshot(self, words: int | None, seed: int) -> Snapshot:
        words = 10 * self.tokens if words is None else words
        require_integer("`words`", words, 1, MAX_TOKENS // 2)
        require_integer("`seed`", seed, 0)
        require_memory(40 * words, f"generating {words:,} words")
        check_text(self._latent)
        lengths = np.diff(self._latent.text.bounds)
        ids, lengths = self.draw(
            new_rng(seed), -(-words * len(lengths) // self.tokens), 4 * int(lengths.max())
        )
        corpus = Corpus(self.vocabulary, with_boundaries(ids, lengths), [])
        training = Training(sweeps=20, samples=5, seed=seed)
        chains = plain_chains(corpus, Settings(self.order), training, training.schedule(1, 1), None)
        return gather_plain(chains[0].problem, run_chains(chains, training, {})).snapshot

    def _last(self, chain: int) -> LatentSample:
        """Latent words mean different things in different chains, so whatever shows them takes one."""
        require_integer("`chain`", chain, 0, self.schedule.chains - 1)
        return self._latent.samples[chain][-1]

    def decode(self, words: Sequence[str], **options: Any) -> list[DecodedWord]:
        """The latent words of one sentence. `options` are those of `decode_all`."""
        return self.decode_all([words], **options)[0]

    def decode_all(
        self,
        sentences: Sentences | Text,
        *,
        top: int = 5,
        burn_in: int = 20,
        samples: int = 100,
        seed: int = 0,
        chain: int = 0,
    ) -> list[list[DecodedWord]]:
        """For each line, each word's `top` latent words and their posterior probabilities."""
        for name, value, least in (
            ("`top`", top, 1),
            ("`burn_in`", burn_in, 0),
            ("`samples`", samples, 1),
            ("`seed`", seed, 0),
        ):
            require_integer(name, value, least)
        text = self._as_text(sentences)
        require_memory(8 * samples * np.diff(text.lines.bounds).max(initial=0), "decoding the longest line")
        return latent_views.decoded(self._last(chain), text, top, burn_in, samples, seed)

    def table(self, top: int | None = None, word: str | None = None, chain: int = 0) -> list[Pair]:
        """Pairs of unlike latent and observed words, most probable first; with `word`, those that hold it."""
        if top is not None:
            require_integer("`top`", top, 1)
        if word is not None and self.vocabulary.find(word) is None:
            raise InputError(f"the model does not know the word {word!r}")
        number = None if word is None else self.vocabulary.id_of(word)
        return latent_views.pairs(self._last(chain).emitters, self.words, top, number)

    def latent_words(self, chain: int = 0) -> list[list[str]]:
        """The latent word of each training token in a chain's last state, sentence by sentence."""
        self._last(chain)
        check_text(self._latent)
        words, bounds = (
            np.array(self.words, object)[self._latent.ends[chain].latent],
            self._latent.text.bounds,
        )
        return [words[start + 1 : stop - 1].tolist() for start, stop in pairwise(bounds)]
