"""What every kind of model offers, given a way to score word ids, to predict one, and to draw sentences."""

import math
import secrets
from abc import abstractmethod
from collections.abc import Sequence
from itertools import islice
from typing import Any, ClassVar

import numpy as np

from jaxlm.errors import InputError
from jaxlm.files.arpa import arpa_blocks, require_expressible
from jaxlm.files.container import read_container, refusing_damage
from jaxlm.files.flat import Arrays
from jaxlm.files.html import Rows, Section, write_page
from jaxlm.files.writing import replacing
from jaxlm.limits import require_integer, require_memory
from jaxlm.models import model_class
from jaxlm.models.scores import Scores, sentence_columns, summary, word_columns
from jaxlm.models.summary import report_sections
from jaxlm.models.trainable import Trainable
from jaxlm.text.encoding import Text, encode, predicted
from jaxlm.text.reading import FilePath
from jaxlm.text.sources import Layout, Sentences, sources_of
from jaxlm.text.vocabulary import MARKERS
from jaxlm_reference import hpylm
from jaxlm_reference.records import END, Array, Lines, Statistics
from jaxlm_reference.snapshot import Snapshot
from jaxlm_reference.summary import statistics_of, tables_in


class LanguageModel(Trainable):
    """A distribution over sentences. Wherever a method takes `sentences`, they may be as for `fit`."""

    convergence_advice: ClassVar[str] = "Run more sweeps and chains before you report hyperparameters."

    def encode(
        self, sentences: Sentences, encoding: str = "utf-8", *, ids: bool = False, counts: bool = False
    ) -> Text:
        """Word ids, which every scoring method takes in place of sentences. The rest is as for `fit`."""
        return encode(sources_of(sentences, self.vocabulary, Layout(encoding, ids, counts)), self.vocabulary)

    def _as_text(self, sentences: Sentences | Text) -> Text:
        if not isinstance(sentences, Text):
            return self.encode(sentences)
        if sentences.vocabulary is not self.vocabulary and sentences.vocabulary != self.vocabulary:
            raise InputError("the text was encoded by a model with another vocabulary")
        return sentences

    def _scored(self, sentences: Sentences | Text) -> Scores:
        text = self._as_text(sentences)
        mask = predicted(text.lines, self.vocabulary.ngrams)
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
        ids, lengths = self._draw_sentences(hpylm.new_rng(seed), count, max_length)
        words = iter(spelt[ids].tolist())
        return [list(islice(words, length)) for length in lengths.tolist()]

    def statistics(self) -> Statistics:
        """The histograms of the first chain's last seating, for inference of your own."""
        return statistics_of(self.seating())

    def tables(self, context: Sequence[str] = ()) -> dict[str, list[int]]:
        """Each dish's table sizes in one restaurant of that seating, most popular dish first."""
        ids = self.vocabulary.context_ids(context)
        tables = tables_in(self.seating(), ids[max(len(ids) - self.order + 1, 0) :])
        return {self.words[word]: sizes for word, sizes in tables.items()}

    def export(self, path: FilePath, *, prune: float = 0.0, words: int | None = None, seed: int = 0) -> None:
        """Write an ARPA file, without the n-grams that add less than `prune` nats a token.

        A latent model is first approximated by an HPYLM of so many `words` that it generates from `seed`.
        """
        require_expressible(self.vocabulary)
        if not 0 <= prune < math.inf:
            raise InputError(f"`prune` must be 0 or a positive number, not {prune}")
        with replacing(path) as file:
            file.writelines(arpa_blocks(self._ngram_snapshot(words, seed), self.words, prune))

    def report(self, path: FilePath) -> None:
        """Write one self-contained HTML page of traces and diagnostics. It needs Matplotlib."""
        write_page(path, "jaxlm report", report_sections(self))

    def own_facts(self) -> Rows:
        """The rows that this kind of model adds to `jaxlm inspect` and to the report."""
        return []

    def own_sections(self) -> list[Section]:
        """The sections that this kind of model adds to the report."""
        return []

    @abstractmethod
    def seating(self) -> hpylm.Seating:
        """A copy of the first chain's last seating of n-grams."""

    @abstractmethod
    def _ngram_snapshot(self, words: int | None, seed: int) -> Snapshot:
        """The n-gram model to export."""

    @abstractmethod
    def _draw_sentences(self, rng: Array, count: int, max_length: int) -> tuple[Array, Array]:
        """The word ids of some sentences, end to end, and the sentences' lengths."""

    @abstractmethod
    def _probabilities(self, lines: Lines) -> Array:
        """Of every word, given those before it on its line."""

    @abstractmethod
    def _probability(self, ids: Array) -> float:
        """Of the last word, given the others."""

    @abstractmethod
    def _distribution(self, context: Array) -> Array: ...


def load(path: FilePath, *, mmap: bool = False) -> Any:
    """Open a saved model of any kind, from this version of jaxlm or an earlier one.

    With `mmap`, processes that open one file share its memory. The file must then not be written into.
    """
    facts, arrays = read_container(path, mmap)
    if facts.get("kind") == "checkpoint":
        raise InputError(f"{path} is the checkpoint of an unfinished run: finish it with `resume=True`")
    with refusing_damage(path):
        return model_class(facts["kind"]).from_state(facts, arrays)
