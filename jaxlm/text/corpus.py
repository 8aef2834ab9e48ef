"""Training text: the vocabulary that it gives, and what makes it unfit to train on."""

import re
from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import xxhash

from jaxlm.errors import InputError
from jaxlm.text.encoding import Sentences, encode, sources_of
from jaxlm.text.vocabulary import MARKERS, Vocabulary
from jaxlm_reference.ordering import Lines, joined, lines_of
from jaxlm_reference.records import UNKNOWN, Array

_UNSPACED = "[ぁ-ゖ一-鿿ก-๛]"  # hiragana, kanji or hanzi, Thai
_RUNS_ON = re.compile(f"{_UNSPACED}[。、，！？]|(?:{_UNSPACED}.*?){{8}}")


class Corpus(NamedTuple):
    vocabulary: Vocabulary
    lines: Lines
    digests: list[str]  # one for each file, to know it again


def _frequencies(pieces: list[Lines], words: int) -> Array:
    counts = np.zeros(words, np.int64)
    for piece in pieces:
        np.add.at(counts, piece.words, 1)
    return counts


def _refuse_unsegmented(words: list[str], counts: Array, one_word_lines: bool) -> None:
    runs_on = re.compile(f"(?:{_UNSPACED}.*?){{3}}") if one_word_lines else _RUNS_ON
    characters = counts * np.array([len(word) for word in words], np.int64)
    suspects = [number for number, word in enumerate(words) if not word.isascii() and runs_on.search(word)]
    if 2 * characters[suspects].sum() > characters.sum():
        raise InputError(
            f"the text seems to have no spaces between its words, as in {words[suspects[0]][:20]!r}:"
            " segment it first, or train on characters with --chars"
        )


def _without_rare(vocabulary: Vocabulary, pieces: list[Lines], keep: Array) -> Vocabulary:
    new_ids = np.where(keep, np.cumsum(keep) - 1, UNKNOWN).astype(np.int32)
    for piece in pieces:
        piece.words[:] = new_ids[piece.words]
    return replace(
        vocabulary, words=[word for word, kept in zip(vocabulary.words, keep, strict=True) if kept]
    )


def _digest(lines: Lines) -> str:
    return xxhash.xxh3_128_hexdigest(lines.words.data) + xxhash.xxh3_64_hexdigest(lines.bounds.data)


def read_corpus(
    sentences: Sentences | None,
    known: Vocabulary,
    *,
    closed: bool = False,
    min_count: int = 1,
    encoding: str = "utf-8",
    skip: Collection[str] = (),
) -> Corpus:
    """New words extend a copy of `known`, unless it is `closed`. `skip` has digests of files to leave out."""
    vocabulary, pieces = replace(known, words=list(known.words)), []
    for source in [] if sentences is None else sources_of(sentences, vocabulary, encoding):
        pieces.append(encode([source], vocabulary, grow=True).lines)
        if not len(pieces[-1].words):
            raise InputError(f"{source.name or 'the text'} is empty: there are no words to train on")
    counts = _frequencies(pieces, len(vocabulary))
    if not vocabulary.chars:
        one_word_lines = counts[len(MARKERS) :].sum() == counts[0]
        _refuse_unsegmented(vocabulary.words[len(MARKERS) :], counts[len(MARKERS) :], one_word_lines)
    keep = (counts >= min_count) & (not closed)
    keep[: len(known)] = True
    if not keep.all():
        vocabulary = _without_rare(vocabulary, pieces, keep)
    fresh = [(digest, piece) for piece in pieces if (digest := _digest(piece)) not in skip]
    lines = joined([piece for _, piece in fresh] or [lines_of(np.zeros(0), np.zeros(0))])
    return Corpus(vocabulary, lines, [digest for digest, _ in fresh])
