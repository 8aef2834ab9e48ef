"""What both models offer, given a way to score word ids, to predict one, and to draw sentences."""

import copy
import secrets
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, fields, replace
from itertools import islice
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn, Self

import numpy as np

from jaxlm.errors import InputError
from jaxlm.limits import MAX_TOKENS, require_integer, require_memory
from jaxlm.maths.diagnostics import Diagnosis, diagnose, to_arviz
from jaxlm.models.arrays import Arrays, under, within
from jaxlm.models.scores import Scores, sentence_columns, summary, word_columns
from jaxlm.models.settings import Schedule, Settings, Training
from jaxlm.text.corpus import Corpus, read_corpus
from jaxlm.text.encoding import Text, encode, predicted
from jaxlm.text.sources import Layout, Sentences, sources_of
from jaxlm.text.vocabulary import MARKERS, Vocabulary
from jaxlm_reference.index import find_all
from jaxlm_reference.invariants import require, table_sizes
from jaxlm_reference.ordering import Lines
from jaxlm_reference.portable import shaped
from jaxlm_reference.records import END, Array, Hyperparameters, Statistics
from jaxlm_reference.rng import new_rng
from jaxlm_reference.seating import Seating
from jaxlm_reference.snapshot import Snapshot
from jaxlm_reference.statistics import statistics_of


class LanguageModel(ABC):
    """After `fit`, `schedule` says how it was trained, and `trace` holds (chains, sweeps, ...) arrays."""

    defaults: ClassVar[tuple[int, int, int]]  # chains, samples from each, and sweeps
    vocabulary: Vocabulary
    digests: list[str]  # of the training files
    schedule: Schedule
    _trace: Arrays
    _own_prior: bool
    tokens: int  # predicted in the training text

    def __init__(self, settings: Settings, vocabulary: Iterable[str] | None) -> None:
        self.settings = settings
        self._first_words = Vocabulary(
            chars=settings.chars, ngrams=settings.ngrams, declared_size=settings.vocab_size
        )
        if isinstance(vocabulary, str):
            raise InputError("a vocabulary is a list of words, not a string")
        if vocabulary is not None:
            self._first_words = self._first_words.with_listed(vocabulary)

    def __repr__(self) -> str:
        state = f"trained on {self.tokens:,} tokens" if hasattr(self, "tokens") else "untrained"
        return f"<{type(self).__name__} of order {self.order}, {state}>"

    @property
    def order(self) -> int:
        return self.settings.order

    if not TYPE_CHECKING:  # or every misspelt attribute would pass

        def __getattr__(self, name: str) -> NoReturn:
            untrained = "" if "vocabulary" in vars(self) else ", and is not trained: call fit first"
            raise AttributeError(f"this {type(self).__name__} has no {name}{untrained}")

    @property
    def words(self) -> Sequence[str]:
        """The word of each id, beginning with `<s>`, `</s>` and `<unk>`."""
        return self.vocabulary.words

    @property
    def trace(self) -> Arrays:
        """A copy of what each sweep recorded, each (chains, sweeps, ...)."""
        return {name: values.copy() for name, values in self._trace.items()}

    def fit(self, sentences: Sentences, **options: Any) -> Self:
        """Train afresh on a path, several `Path`s or token lists. `options` are the fields of `Training`."""
        return self._fit_with(sentences, options, further=False)

    def fit_more(self, sentences: Sentences | None = None, **options: Any) -> Self:
        """Go on from each chain's last state, adding any text that is new. Earlier samples are dropped."""
        return self._fit_with(sentences, options, further=True)

    def _fit_with(self, sentences: Sentences | None, options: dict[str, Any], further: bool) -> Self:
        if unknown := options.keys() - {field.name for field in fields(Training)}:
            raise InputError(f"fit has no keyword {min(unknown)}")
        trained = copy.copy(self)  # so that a run that fails, at whatever point, leaves this object as it was
        trained._train(sentences, Training(**options), further)
        self.__dict__ = trained.__dict__
        return self

    def _train(self, sentences: Sentences | None, training: Training, further: bool) -> None:
        if sentences is None and not further:
            raise InputError("there is no text to train on")
        if further and self._own_prior and training.prior is None:
            raise InputError("this model was trained under a prior of your own: pass it to fit_more too")
        chains, samples, sweeps = self.defaults
        schedule = training.schedule(self.schedule.chains if further else chains, samples, sweeps)
        known, digests, tokens = (
            (self.vocabulary, self.digests, self.tokens) if further else (self._first_words, [], 0)
        )
        corpus = read_corpus(
            sentences,
            known,
            training.layout,
            order=self.order,
            closed=self.settings.closed,
            min_count=self.settings.min_count,
            held=digests,
        )
        tokens += int(np.count_nonzero(predicted(corpus.lines, self.settings.ngrams)))
        require_integer("the number of tokens", tokens, 1, MAX_TOKENS)
        vocabulary, digests = corpus.vocabulary, digests + corpus.digests
        fingerprint = {
            "text": [digests, vocabulary.digest()],
            "starting model": self.trace["log_joint"][:, -1].tolist() if further else None,
            "kind of model": type(self).__name__,
            "hyper": training.hyper or "gibbs",
            "move": training.move,
        }
        finish = self._prepare(corpus, training, schedule, further)
        del corpus  # the HPYLM needs only its counts from here on
        self._trace = finish(fingerprint | asdict(self.settings) | asdict(schedule))
        self.vocabulary, self.tokens, self.digests, self.schedule = vocabulary, tokens, digests, schedule
        self._own_prior = training.prior is not None

    def encode(
        self, sentences: Sentences, encoding: str = "utf-8", *, ids: bool = False, counts: bool = False
    ) -> Text:
        """Word ids, which every scoring method takes in place of sentences."""
        return encode(sources_of(sentences, self.vocabulary, Layout(encoding, ids, counts)), self.vocabulary)

    def _as_text(self, sentences: Sentences | Text) -> Text:
        if not isinstance(sentences, Text):
            return self.encode(sentences)
        if sentences.vocabulary is not self.vocabulary and sentences.vocabulary != self.vocabulary:
            raise InputError("the text was encoded by a model with another vocabulary")
        return sentences

    def _scored(self, sentences: Sentences | Text) -> Scores:
        text = self._as_text(sentences)
        mask = predicted(text.lines, self.settings.ngrams)
        probabilities = self._probabilities(text.lines)[mask]
        if not probabilities.min(initial=1.0) >= np.finfo(float).tiny:
            raise InputError(
                "a probability is under 1e-308, too small to hold: train with a larger `strength`"
            )
        return Scores(text, mask, np.log(probabilities))

    def log_probs(self, sentences: Sentences | Text) -> Array:
        """The natural log probability of each predicted token, `</s>` included, in one flat array."""
        return self._scored(sentences).log_probs

    def score_words(self, sentences: Sentences | Text) -> Arrays:
        """Columns line, position, token, unseen, log_prob and surprisal (in bits), a row for each token."""
        return word_columns(self._scored(sentences))

    def score_sentences(self, sentences: Sentences | Text) -> Arrays:
        """Columns line, tokens, unseen, log_prob and surprisal, a row for each line, blank ones included."""
        return sentence_columns(self._scored(sentences), lambda: self.prob(MARKERS[END], MARKERS[:1]))

    def evaluate(self, sentences: Sentences | Text) -> dict[str, Any]:
        """perplexity (of seen words, or None without any), perplexity_with_oov, tokens and oov."""
        return summary(self._scored(sentences))

    def perplexity(self, sentences: Sentences | Text, with_oov: bool = False) -> float:
        """Per token, `</s>` included. Unseen words count only `with_oov`."""
        value = self.evaluate(sentences)["perplexity_with_oov" if with_oov else "perplexity"]
        if value is None:
            raise InputError("every predicted word is unseen: ask for the perplexity with_oov")
        return float(value)

    def prob(self, word: str, context: Sequence[str] = ()) -> float:
        """p(word | context). A context is mid-sentence unless it begins with `<s>`."""
        vocabulary = self.vocabulary
        ids = vocabulary.context_ids(context)
        ids.append(vocabulary.id_of(word))
        return self._probability(np.array(ids, np.int32))

    def distribution(self, context: Sequence[str] = ()) -> Array:
        """The probability of each of `words` coming next. `<unk>` carries every unseen word."""
        return self._distribution(np.array(self.vocabulary.context_ids(context), np.int32))

    def predict(self, context: Sequence[str] = (), top: int = 10) -> list[tuple[str, float]]:
        """The most probable next words, with their probabilities."""
        require_integer("`top`", top, 1)
        probabilities = self.distribution(context)
        top = min(top, len(probabilities) - 1)  # all but <s>
        contenders = np.flatnonzero(probabilities >= np.partition(probabilities, -top)[-top])
        best = contenders[np.argsort(-probabilities[contenders], kind="stable")[:top]]
        return [(self.words[word], float(probabilities[word])) for word in best]

    def generate(self, count: int = 1, max_length: int = 200, seed: int | None = None) -> list[list[str]]:
        """Sentences, without their boundaries, each cut off at `max_length` words."""
        require_integer("`count`", count, 0)
        require_integer("`max_length`", max_length, 1, 10**8)
        seed = secrets.randbits(64) if seed is None else seed
        require_integer("`seed`", seed, 0)
        require_memory(100 * count, f"generating {count:,} sentences")
        spelt = np.array(self.words, object)
        ids, lengths = self.draw(new_rng(seed), count, max_length)
        words = iter(spelt[ids].tolist())
        return [list(islice(words, length)) for length in lengths.tolist()]

    def draws(self) -> Arrays:
        """The trace after burn-in, without the tallies of moves."""
        kept = {name: values[:, self.schedule.burn_in :] for name, values in self.trace.items()}
        return {name: values for name, values in kept.items() if name not in ("proposed", "accepted")}

    def diagnose(self) -> Diagnosis:
        """R-hat, effective sample size and a verdict."""
        return diagnose(self.draws())

    def to_arviz(self) -> Any:
        return to_arviz(self.draws())

    def statistics(self) -> Statistics:
        """The histograms of the first chain's last seating, for inference of your own."""
        return statistics_of(self.seating())

    def tables(self, context: Sequence[str] = ()) -> dict[str, list[int]]:
        """Each dish's table sizes in one restaurant of that seating, most popular dish first."""
        ids = self.vocabulary.context_ids(context)
        seating = self.seating()
        node = find_all(seating.lookup, np.array(ids[max(len(ids) - self.order + 1, 0) :], np.int32))
        dishes = np.flatnonzero((seating.lookup.grams["prefix"] == node) & (seating.dishes["customers"] > 0))
        dishes = dishes[np.argsort(-seating.dishes["customers"][dishes], kind="stable")]
        return {
            self.words[seating.lookup.grams[dish].word]: table_sizes(seating, dish)
            for dish in dishes.tolist()
        }

    @abstractmethod
    def seating(self) -> Seating:
        """A copy of the first chain's last seating of n-grams."""

    @abstractmethod
    def ngram_snapshot(self, words: int | None, seed: int) -> Snapshot:
        """The n-gram model to export. A latent model trains one on so many words of its own making."""

    @abstractmethod
    def draw(self, rng: Array, count: int, max_length: int) -> tuple[Array, Array]:
        """The word ids of some sentences, end to end, and the sentences' lengths."""

    @abstractmethod
    def _prepare(
        self, corpus: Corpus, training: Training, schedule: Schedule, further: bool
    ) -> Callable[[dict[str, Any]], Arrays]:
        """Returns the run itself: from fingerprint to trace."""

    @abstractmethod
    def _probabilities(self, lines: Lines) -> Array: ...

    @abstractmethod
    def _probability(self, ids: Array) -> float:
        """Of the last word, given the others."""

    @abstractmethod
    def _distribution(self, context: Array) -> Array: ...

    @abstractmethod
    def _posterior_arrays(self) -> Arrays: ...

    @abstractmethod
    def _restore_posterior(self, arrays: Arrays) -> None: ...

    def to_state(self) -> tuple[dict[str, Any], Arrays]:
        """All of a trained model, as plain JSON values and plain arrays."""
        words = np.frombuffer("\n".join(self.words).encode(), np.uint8)
        facts: dict[str, Any] = {"settings": asdict(self.settings), "schedule": asdict(self.schedule)}
        facts |= {"tokens": self.tokens, "digests": self.digests, "own_prior": self._own_prior}
        return facts, {"words": words} | under("trace", self.trace) | self._posterior_arrays()

    @classmethod
    def from_state(cls, facts: dict[str, Any], arrays: Arrays) -> Self:
        model, settings = cls.__new__(cls), Settings(**facts["settings"])
        words = shaped(arrays, "words", np.uint8, None).tobytes().decode().split("\n")
        LanguageModel.__init__(model, settings, None)
        model.vocabulary = replace(model._first_words, words=words)
        if settings.closed:
            model._first_words = model.vocabulary
        require(tuple(words[:3]) == MARKERS and len(set(words)) == len(words), "bad vocabulary")
        model.schedule = Training(**facts["schedule"]).schedule(1, 1)
        model.tokens, model.digests = int(facts["tokens"]), list(facts["digests"])
        model._own_prior = bool(facts["own_prior"])
        model._trace = within("trace", arrays)
        sweeps = model.schedule.chains, model.schedule.sweeps
        require(all(values.shape[:2] == sweeps for values in model.trace.values()), "the trace is cut short")
        shaped(model.trace, "log_joint", np.float64, *sweeps)
        for name in Hyperparameters._fields:
            shaped(model.trace, name, np.float64, *sweeps, settings.order)
        model._restore_posterior(arrays)
        return model
