"""The latent words language model (Deschacht and Moens 2009)."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import pairwise
from numbers import Real
from typing import Any

import numpy as np

from jaxlm.errors import InputError
from jaxlm.files.flat import Arrays
from jaxlm.files.html import Rows, Section
from jaxlm.limits import MAX_LATENT_ORDER, MAX_TOKENS, require_integer, require_memory
from jaxlm.machine import thread_pool
from jaxlm.maths.samplers import Fixed
from jaxlm.models.base import LanguageModel
from jaxlm.models.hpylm.chain import hpylm_chains, posterior_of
from jaxlm.models.hpylm.posterior import HpylmPosterior
from jaxlm.models.lwlm import views
from jaxlm.models.lwlm.chain import latent_posterior_of, lwlm_chains
from jaxlm.models.lwlm.posterior import LwlmPosterior
from jaxlm.models.lwlm.views import DecodedWord, Pair
from jaxlm.models.settings import Settings
from jaxlm.models.trainable import Run
from jaxlm.text.encoding import Text, with_boundaries
from jaxlm.text.sources import Sentences
from jaxlm.training.options import Effort, Training
from jaxlm.training.running import Chains, run_chains
from jaxlm_reference import hpylm, lwlm
from jaxlm_reference.lwlm import latent_distribution, latent_probabilities
from jaxlm_reference.records import START, Array, Lines, checked_array, joined, require
from jaxlm_reference.snapshot import Snapshot

DEFAULT_PLAIN_WEIGHT = 0.3  # chosen on validation text
_PLAIN_SAMPLES = 8
_WORDS_WORTH_A_THREAD = 16


@dataclass(frozen=True)
class LwlmSettings(Settings):
    alpha: float | None = None

    def __post_init__(self) -> None:
        require_integer("`order` of a latent model", self.order, 1, MAX_LATENT_ORDER)
        super().__post_init__()
        if self.alpha is not None and not (isinstance(self.alpha, Real) and 0 < float(self.alpha) < math.inf):
            raise InputError(f"`alpha` must be a positive number, not {self.alpha!r}")


def best_weight(plain: Array, latent: Array) -> float:
    """The plain model's weight that gives these tokens the highest likelihood, which is concave in it."""
    from scipy.optimize import minimize_scalar

    def loss(weight: float) -> float:
        return float(-np.log(weight * plain + (1 - weight) * latent).sum())

    return float(minimize_scalar(loss, bounds=(0, 1), method="bounded").x)


class LWLM(LanguageModel):
    """The latent words language model: latent words follow an HPYLM, and emit the observed ones.

    Predictions average all kept samples, mixed with a plain HPYLM at `plain_weight`. They keep each latent
    history that has at least 1 / `beam` of the probability.

    Args:
        alpha: a symmetric Dirichlet emission prior, in place of a Pitman-Yor process with sampled parameters.
        order, chars, vocabulary, min_count, discount, strength: as for `HPYLM`.
    """

    kind, settings_type, own_keywords = "lwlm", LwlmSettings, ("move", "valid")
    convergence_advice = (
        "That is usual for latent words: chains settle on different classes, and are averaged."
    )
    beam = 200
    settings: LwlmSettings
    _plain: HpylmPosterior
    _latent: LwlmPosterior

    def __init__(
        self,
        order: int = 3,
        *,
        alpha: float | None = None,
        chars: bool = False,
        vocabulary: Iterable[str] | None = None,
        min_count: int = 1,
        discount: Fixed | float = None,
        strength: Fixed | float = None,
    ) -> None:
        fixed: Any = discount, strength
        super().__init__(
            LwlmSettings(order, chars, vocabulary is not None, min_count, fixed[0], fixed[1], alpha),
            vocabulary,
        )

    def _usual_effort(self) -> Effort:
        return Effort(chains=4, samples=3, sweeps=60, burn_in=30)

    def _prepare(self, lines: Lines, training: Training, further: bool) -> Run:
        vocabulary, settings, schedule, valid = self.vocabulary, self.settings, self.schedule, None
        if training.valid is not None:
            valid = self.encode(
                training.valid, training.encoding, ids=training.ids, counts=training.counts
            ).lines
            if not len(valid.words):
                raise InputError("the `valid` text is empty")
        text = joined([self._latent.checked_text(), lines]) if further else lines
        samples = min(_PLAIN_SAMPLES, schedule.sweeps - schedule.burn_in)
        one_chain = replace(schedule, chains=1, samples=samples)
        (plain,) = hpylm_chains(
            lines, vocabulary, settings, training, one_chain, self._plain if further else None
        )
        if len(plain.problem.text.group):
            raise InputError("a latent model's contexts keep changing, so its `prior` cannot be per context")
        earlier = self._latent if further else None
        chains: Chains = [
            plain,
            *lwlm_chains(text, len(vocabulary), settings, settings.alpha, training, schedule, earlier),
        ]

        def finish() -> Chains:
            self._plain, self._latent = (
                posterior_of(chains[:1], vocabulary),
                latent_posterior_of(chains[1:], self.order),
            )
            if valid is not None:
                self.plain_weight = best_weight(*(part[valid.words != START] for part in self._parts(valid)))
            elif not further:
                self.plain_weight = DEFAULT_PLAIN_WEIGHT
            return chains[1:]

        return Run(chains, finish)

    def _posterior_arrays(self) -> Arrays:
        return (
            {"plain_weight": np.array([self.plain_weight])}
            | self._plain.arrays("plain")
            | self._latent.arrays("latent")
        )

    def _restore_posterior(self, arrays: Arrays) -> None:
        self.plain_weight = checked_array("plain_weight", arrays["plain_weight"], np.float64, 1)[0]
        self._plain = HpylmPosterior.from_arrays(arrays, self.order, self.vocabulary, "plain")
        self._latent = LwlmPosterior.from_arrays(arrays, self.order, len(self.words), "latent")
        require({"accepted", "proposed"} <= set(self._trace), "the trace lacks the tallies of moves")
        require(len(self._latent.ends) == self.schedule.chains, "a chain is missing")

    def own_facts(self) -> Rows:
        return [
            ("acceptance rate", f"{self.acceptance_rate:.4f}"),
            ("weight of the plain HPYLM", f"{self.plain_weight:.3f}"),
        ]

    def own_sections(self) -> list[Section]:
        return [Section("Word groups", "In the first chain's last state.", views.word_groups(self.table()))]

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
    def samples(self) -> list[lwlm.Sample]:
        """Those of every chain, in the sampler's own form."""
        return [sample for chain in self._latent.samples for sample in chain]

    @property
    def acceptance_rate(self) -> float:
        """Of proposed changes of latent word, the share that the exact correction let through."""
        return float(self._trace["accepted"].sum() / max(self._trace["proposed"].sum(), 1))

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
        return self._plain.probabilities(lines), self._average(latent_probabilities, lines.words)

    def _mixed(self, plain: Array, latent: Array) -> Array:
        return self.plain_weight * plain + (1 - self.plain_weight) * latent

    def _probabilities(self, lines: Lines) -> Array:
        return self._mixed(*self._parts(lines))

    def _probability(self, ids: Array) -> float:
        return float(self._probabilities(Lines(ids, np.array([0, len(ids)])))[-1])

    def _distribution(self, context: Array) -> Array:
        plain = self._plain.distribution(context)
        return self._mixed(plain, self._average(latent_distribution, context))

    def _draw_sentences(self, rng: Array, count: int, max_length: int) -> tuple[Array, Array]:
        """Each sentence comes whole from one latent sample or from the plain model, by their weights."""
        samples, generator = self.samples, np.random.default_rng(rng)
        weights = np.append(np.full(len(samples), (1 - self.plain_weight) / len(samples)), self.plain_weight)
        parts: list[lwlm.Sample | HpylmPosterior] = [*samples, self._plain]
        shares = zip(parts, generator.multinomial(count, weights).tolist(), strict=True)
        pieces = [part.draw_sentences(rng, share, max_length) for part, share in shares if share or not count]
        words, lengths = map(np.concatenate, zip(*pieces, strict=True))
        order = generator.permutation(count)
        moved = (np.cumsum(lengths) - lengths)[order] - (np.cumsum(lengths[order]) - lengths[order])
        return words[np.arange(len(words)) + np.repeat(moved, lengths[order])], lengths[order]

    def seating(self) -> hpylm.Seating:
        """A copy of the first chain's last seating of latent n-grams, in the sampler's own form."""
        return hpylm.thaw(self._last(0).transitions, self._latent.ends[0].transition_tables)

    def _ngram_snapshot(self, words: int | None, seed: int) -> Snapshot:
        words = 10 * self.tokens if words is None else words
        require_integer("`words`", words, 1, MAX_TOKENS // 2)
        require_integer("`seed`", seed, 0)
        require_memory(40 * words, f"generating {words:,} words")
        lengths = np.diff(self._latent.checked_text().bounds)
        ids, lengths = self._draw_sentences(
            hpylm.new_rng(seed), -(-words * len(lengths) // self.tokens), 4 * int(lengths.max())
        )
        training = Training(sweeps=20, samples=5, chains=1, seed=seed)
        lines, schedule = with_boundaries(ids, lengths), training.schedule(self._usual_effort())
        chains: Chains = [*hpylm_chains(lines, self.vocabulary, Settings(self.order), training, schedule)]
        run_chains(chains, training, {})
        return posterior_of(chains, self.vocabulary).snapshot

    def _last(self, chain: int) -> lwlm.Sample:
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
        """For each line, each word's `top` latent words and their posterior probabilities.

        These are estimated from `samples` draws under the last state of one `chain`, split among ten runs of
        `burn_in` sweeps' warm-up each. They depend on the sentence and the `seed`, and not on the batch.
        """
        for name, value, least in (
            ("`top`", top, 1),
            ("`burn_in`", burn_in, 0),
            ("`samples`", samples, 1),
            ("`seed`", seed, 0),
        ):
            require_integer(name, value, least)
        text = self._as_text(sentences)
        require_memory(8 * samples * np.diff(text.lines.bounds).max(initial=0), "decoding the longest line")
        return views.decoded(self._last(chain), text, top, burn_in, samples, seed)

    def table(self, top: int | None = None, word: str | None = None, chain: int = 0) -> list[Pair]:
        """Pairs of unlike latent and observed words, most probable first; with `word`, those that hold it."""
        if top is not None:
            require_integer("`top`", top, 1)
        if word is not None and self.vocabulary.find(word) is None:
            raise InputError(f"the model does not know the word {word!r}")
        number = None if word is None else self.vocabulary.id_of(word)
        return views.pairs(self._last(chain), self.words, top, number)

    def latent_words(self, chain: int = 0) -> list[list[str]]:
        """The latent word of each training token in a chain's last state, sentence by sentence."""
        self._last(chain)
        self._latent.checked_text()
        words, bounds = (
            np.array(self.words, object)[self._latent.ends[chain].latent],
            self._latent.text.bounds,
        )
        return [words[start + 1 : stop - 1].tolist() for start, stop in pairwise(bounds)]
