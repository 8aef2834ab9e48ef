"""Training text: the vocabulary that it gives, and what makes it unfit to train on."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple
from unicodedata import east_asian_width

import numpy as np
import xxhash

from jaxlm.errors import InputError
from jaxlm.text.encoding import Numbering, number_text
from jaxlm.text.sources import Layout, Sentences, Source, sources_of
from jaxlm.text.vocabulary import MARKERS, Vocabulary, normal_form
from jaxlm_reference.records import UNKNOWN, Array, Lines, joined, lines_of

_BLOCK = 1 << 18  # NumPy widens its indices, so a long text is looked up in blocks
_LONG_WORD = 24  # letters, with a wide character as three: in no language is most of a text in longer words


class Corpus(NamedTuple):
    vocabulary: Vocabulary
    lines: Lines
    digests: list[str]  # one for each file, to know it again


def _blocks(lines: Lines) -> Iterator[Array]:
    return (lines.words[start : start + _BLOCK] for start in range(0, len(lines.words), _BLOCK))


def _frequencies(pieces: list[Lines], words: int) -> Array:
    counts = np.zeros(words, np.int64)
    for piece in pieces:
        np.add.at(counts, piece.words, 1)
    return counts


def _has_one_word_a_line(lines: Lines, ngrams: bool) -> bool:
    return bool(np.mean(np.diff(lines.bounds) == (1 if ngrams else 3)) > 0.9)


def _refuse_unsegmented(words: Sequence[str], counts: Array, one_word_lines: bool) -> None:
    """Where lines do hold spaces, long ASCII tokens are taken for identifiers."""
    least = _LONG_WORD // 2 if one_word_lines else _LONG_WORD

    def runs_on(word: str) -> bool:
        if word.isascii():
            return one_word_lines and len(word) >= _LONG_WORD
        return 3 * len(word) >= least and sum(1 + 2 * (east_asian_width(c) == "W") for c in word) >= least

    characters = counts * np.array(list(map(len, words)), np.int64)
    suspects = [number for number, word in enumerate(words) if runs_on(word)]
    if 2 * characters[suspects].sum() > characters.sum():
        raise InputError(
            f"the text seems to have no spaces between its words, as in {words[suspects[0]][:20]!r}:"
            " find the words with jaxlm train --segment (NPYLM), or train on characters with `chars=True`"
        )


def _refuse_word_list(source: Source, lines: Lines, ngrams: bool) -> None:
    if source.name and len(lines.bounds) > source.evidence and _has_one_word_a_line(lines, ngrams):
        raise InputError(
            f"{source.name} has one word a line, and so no n-grams to learn from: put a sentence on each line"
            " with spaces between its words, or use `order=1` or `chars=True`."
            " If the lines are unspaced sentences, find their words with jaxlm train --segment (NPYLM)"
        )


def _digest(lines: Lines, word_hashes: Array) -> str:
    """Of the words themselves, so that it does not depend on the vocabulary or on how they are spelt."""
    digest = xxhash.xxh3_128(lines.bounds.data)
    for block in _blocks(lines):
        digest.update(word_hashes[block].data)
    return digest.hexdigest()


def _is_held_in_format_1(lines: Lines, known: Vocabulary, held: Collection[str]) -> bool:
    """A model file of format 1 knows a text only by its ids, with 48 digits."""
    if not any(len(digest) == 48 for digest in held):
        return False
    ids = np.where(lines.words < len(known), lines.words, UNKNOWN).astype(np.int32)
    return xxhash.xxh3_128_hexdigest(ids.data) + xxhash.xxh3_64_hexdigest(lines.bounds.data) in held


def _adopt(known: Vocabulary, spellings: list[str], pieces: list[Lines], min_count: float) -> Vocabulary:
    """Add each new word that is frequent enough, in its commonest spelling, and renumber the pieces."""
    counts, variants = _frequencies(pieces, len(spellings)).tolist(), dict[str, list[int]]()
    for number in range(len(known), len(spellings)):
        variants.setdefault(normal_form(spellings[number]), []).append(number)
    words, new_ids = list(known.words), [*range(len(known)), *[UNKNOWN] * (len(spellings) - len(known))]
    for numbers in variants.values():
        if sum(map(counts.__getitem__, numbers)) >= min_count:
            for number in numbers:
                new_ids[number] = len(words)
            words.append(spellings[max(numbers, key=counts.__getitem__)])
    if len(words) < len(spellings):
        renumbering = np.array(new_ids, np.int32)
        for block in (block for piece in pieces for block in _blocks(piece)):
            block[:] = renumbering[block]
    return replace(known, words=words)


def read_corpus(
    sentences: Sentences | None,
    known: Vocabulary,
    layout: Layout = Layout(),  # noqa: B008
    *,
    order: int = 1,
    closed: bool = False,
    min_count: int = 1,
    held: Collection[str] = (),
) -> Corpus:
    """New words extend `known`, unless it is `closed`. `held` has the digests of files to leave out."""
    numbering = Numbering(known, many_new=True)
    sources = [] if sentences is None else sources_of(sentences, known, layout)
    pieces = [number_text([source], numbering).lines for source in sources]
    for source, piece in zip(sources, pieces, strict=True):
        if not len(piece.words):
            raise InputError(f"{source.name or 'the text'} is empty: there are no words to train on")
    spellings = [*known.words, *numbering.new_words]
    counts = _frequencies(pieces, len(spellings))
    if not known.chars:
        one_word_lines = all(_has_one_word_a_line(piece, known.ngrams) for piece in pieces)
        _refuse_unsegmented(spellings[len(MARKERS) :], counts[len(MARKERS) :], one_word_lines)
        for source, piece in zip(sources, pieces, strict=True) if order > 1 else ():
            _refuse_word_list(source, piece, known.ngrams)
    if closed and not held and not counts[len(MARKERS) : len(known)].any():
        raise InputError(
            f"no word of the `vocabulary`, such as {known.words[-1]!r}, is in the text: list the words alone"
        )
    hashes = np.array([xxhash.xxh3_64_intdigest(normal_form(word).encode()) for word in spellings], np.uint64)
    digests = [_digest(piece, hashes) for piece in pieces]
    fresh = [
        n
        for n, piece in enumerate(pieces)
        if digests[n] not in held and not _is_held_in_format_1(piece, known, held)
    ]
    pieces = [pieces[n] for n in fresh]
    vocabulary = _adopt(known, spellings, pieces, np.inf if closed else min_count)
    return Corpus(
        vocabulary, joined(pieces or [lines_of(np.zeros(0), np.zeros(0))]), [digests[n] for n in fresh]
    )
