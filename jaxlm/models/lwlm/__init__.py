"""The latent words language model (Deschacht and Moens 2009)."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from numbers import Real
from typing import Any

import numpy as np

from jaxlm.errors import InputError
from jaxlm.files.flat import Arrays
from jaxlm.files.html import Rows, Section
from jaxlm.limits import MAX_LATENT_ORDER, MAX_TOKENS, require_integer, require_memory
from jaxlm.maths.samplers import Fixed
from jaxlm.models.base import NgramModel
from jaxlm.models.hpylm.chain import hpylm_chains, posterior_of
from jaxlm.models.hpylm.posterior import HpylmPosterior
from jaxlm.models.lwlm import views
from jaxlm.models.lwlm.chain import latent_posterior_of, lwlm_chains
from jaxlm.models.lwlm.posterior import LwlmPosterior, SamplePredictor
from jaxlm.models.lwlm.views import DecodedWord, Pair
from jaxlm.models.mixing import Mixed, best_weights
from jaxlm.models.predictor import Predictor
from jaxlm.models.settings import Settings
from jaxlm.models.trainable import Run
from jaxlm.text.encoding import Text, with_boundaries
from jaxlm.text.sources import Sentences
from jaxlm.training.options import Effort, Training
from jaxlm.training.running import Chains, run_chains
from jaxlm_reference import hpylm, lwlm
from jaxlm_reference.records import START, Lines, checked_array, joined, require
from jaxlm_reference.snapshot import BackoffModel, backoff_model, interpolated, whole_part

DEFAULT_PLAIN_WEIGHT = 0.3  # chosen on validation text
_PLAIN_SAMPLES = 8


@dataclass(frozen=True)
class LwlmSettings(Settings):
    alpha: float | None = None

    def __post_init__(self) -> None:
        require_integer("`order` of a latent model", self.order, 1, MAX_LATENT_ORDER)
        super().__post_init__()
        if self.alpha is not None and not (isinstance(self.alpha, Real) and 0 < float(self.alpha) < math.inf):
            raise InputError(f"`alpha` must be a positive number, not {self.alpha!r}")


class LWLM(NgramModel):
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
    exports_generated_text = True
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
                self.plain_weight = best_weights(self._parts(), valid, valid.words != START)[0]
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

    def _parts(self) -> tuple[Predictor, Predictor]:
        require_integer("beam", self.beam, 1)
        each = [SamplePredictor(sample, self.beam) for sample in self.samples]
        return self._plain, Mixed(each, [1 / len(each)] * len(each))

    @property
    def _predictor(self) -> Predictor:
        return Mixed(self._parts(), (self.plain_weight, 1 - self.plain_weight))

    def seating(self) -> hpylm.Seating:
        """A copy of the first chain's last seating of latent n-grams, in the sampler's own form."""
        return hpylm.thaw(self._last(0).transitions, self._latent.ends[0].transition_tables)

    def _backoff_model(self, words: int | None, seed: int) -> BackoffModel:
        """An HPYLM of text that the latent samples generate stands in for them."""
        words = 10 * self.tokens if words is None else words
        require_integer("`words`", words, 1, MAX_TOKENS // 2)
        require_integer("`seed`", seed, 0)
        require_memory(40 * words, f"generating {words:,} words")
        lengths, samples, rng = np.diff(self._latent.checked_text().bounds), self.samples, hpylm.new_rng(seed)
        count = -(-words * len(lengths) // (self.tokens * len(samples)))
        drawn = (sample.draw_sentences(rng, count, 4 * int(lengths.max())) for sample in samples)
        lines = joined([with_boundaries(*sentences) for sentences in drawn])
        training = Training(sweeps=20, samples=5, chains=1, seed=seed)
        schedule = training.schedule(self._usual_effort())
        chains: Chains = [*hpylm_chains(lines, self.vocabulary, Settings(self.order), training, schedule)]
        run_chains(chains, training, {})
        both = self._plain, posterior_of(chains, self.vocabulary)
        parts = [whole_part(backoff_model(each.snapshot)) for each in both]
        return interpolated(parts, (self.plain_weight, 1 - self.plain_weight))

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
