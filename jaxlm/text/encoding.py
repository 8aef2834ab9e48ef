"""Turn sentences, from files or token lists, into word ids."""

import os
import reprlib
import struct
from collections.abc import Iterable, Iterator, Mapping, Set
from contextlib import suppress
from functools import reduce
from itertools import islice, repeat
from operator import iadd, itemgetter
from typing import Any, NamedTuple

import numpy as np

from jaxlm.errors import InputError
from jaxlm.limits import MAX_TOKENS, require_memory
from jaxlm.text.reading import FilePath, name_of, read_lines
from jaxlm.text.vocabulary import MARKERS, Vocabulary
from jaxlm_reference.ordering import Lines, lines_of
from jaxlm_reference.records import END, START, Array

Sentences = FilePath | Iterable[os.PathLike[str]] | Iterable[Iterable[str]]

_BATCH = 1024  # sentences whose tokens are held as strings at once
_MISSING = -1


class Text(NamedTuple):
    """Sentences as the word ids of one vocabulary."""

    vocabulary: Vocabulary
    lines: Lines  # without the blank ones
    line_numbers: Array  # (lines,) int64, from 1
    line_count: int  # blank ones included
    unseen_at: Array  # (unseen,) int64: positions in `lines.words`
    unseen_words: list[str]


class Source(NamedTuple):
    sentences: Iterable[Any]
    name: str | None  # of the file, if it is one

    def place(self, number: int) -> str:
        return f"sentence {number}" if self.name is None else f"{self.name}, line {number}"


def sources_of(sentences: Sentences, vocabulary: Vocabulary, encoding: str) -> list[Source]:
    """One source for each file, or one for all the token lists."""

    def from_file(path: FilePath) -> Source:
        split = vocabulary.split if vocabulary.chars else str.split
        return Source(map(split, read_lines(path, encoding)), name_of(path))

    if isinstance(sentences, str) and len(sentences.split()) > 1 and not os.path.exists(sentences):  # noqa: PTH110
        raise InputError(f"there is no file {reprlib.repr(sentences)}: give text as lists of words")
    if isinstance(sentences, str | os.PathLike):
        return [from_file(sentences)]
    if isinstance(sentences, list | tuple) and sentences and isinstance(sentences[0], os.PathLike):
        return [from_file(path) for path in sentences]
    if not isinstance(sentences, Iterable):
        raise InputError(f"expected a path or lists of words, not {reprlib.repr(sentences)}")
    return [Source(sentences, None)]


def _as_tokens(sentence: Any, vocabulary: Vocabulary, place: str) -> list[Any]:
    if isinstance(sentence, str) and vocabulary.chars:
        return vocabulary.split(sentence)
    if isinstance(sentence, str | bytes | Set | Mapping) or not isinstance(sentence, Iterable):
        raise InputError(f"{place} must be a list of words, not {reprlib.repr(sentence)}")
    return list(sentence)


def _batches(source: Source, vocabulary: Vocabulary) -> Iterator[list[Any]]:
    sentences, done = iter(source.sentences), 0
    while batch := list(islice(sentences, _BATCH)):
        if set(map(type, batch)) != {list}:
            batch = [_as_tokens(each, vocabulary, source.place(done + n)) for n, each in enumerate(batch, 1)]
        yield batch
        done += len(batch)


class _Refusal(Exception):
    """The arguments are a token's position in its batch, and what is wrong with it."""


def _known_ids(tokens: list[Any], vocabulary: Vocabulary) -> Iterable[int]:
    if len(tokens) > 1:
        with suppress(KeyError):  # a quarter faster, where every word is known
            return itemgetter(*tokens)(vocabulary.ids)
    return map(vocabulary.ids.get, tokens, repeat(_MISSING))


def _look_up(tokens: list[Any], vocabulary: Vocabulary, grow: bool) -> tuple[Array, list[str]]:
    """Each token's id or _MISSING, and the spellings of those that are missing."""
    ids = np.full(len(tokens), _MISSING, np.int32)
    with suppress(TypeError):  # something unhashable, which the loop finds
        ids[:] = np.frombuffer(struct.Struct(f"{len(ids)}i").pack(*_known_ids(tokens, vocabulary)), np.int32)
    unseen = []
    for position in np.flatnonzero(ids == _MISSING).tolist():
        word = tokens[position]
        if type(word) is not str or word not in vocabulary.ids:
            try:
                word = vocabulary.spelling(word)
            except InputError as error:
                raise _Refusal(position, error) from None
        if grow or word in vocabulary.ids:
            ids[position] = vocabulary.add(word)
        else:
            unseen.append(word)
    return ids, unseen


def with_boundaries(ids: Array, lengths: Array) -> Lines:
    lines = lines_of(np.full(len(ids) + 2 * len(lengths), _MISSING, np.int32), lengths + 2)
    lines.words[lines.bounds[:-1]], lines.words[lines.bounds[1:] - 1] = START, END
    lines.words[lines.words == _MISSING] = ids
    return lines


def _bounded(ids: Array, lengths: Array, ngrams: bool) -> tuple[Array, Array]:
    """The lines with one pair of boundaries each, or as they are if they are events, and their lengths."""
    ends = np.cumsum(lengths)
    markers = np.flatnonzero((ids == START) | (ids == END))
    line = np.searchsorted(ends, markers, "right")
    opens = (markers == ends[line] - lengths[line]) & (lengths[line] > ngrams)
    misplaced = markers[np.where(ids[markers] == START, ~opens, markers != ends[line] - 1)]
    if len(misplaced):
        where = (
            "begin a context" if ngrams and ids[misplaced[0]] == START else "stand at its own end of a line"
        )
        raise _Refusal(misplaced[0], f"{MARKERS[ids[misplaced[0]]]} may only {where}")
    if ngrams:
        return ids, lengths
    lengths = lengths - np.bincount(line, minlength=len(lengths))
    bare = np.delete(ids, markers) if len(markers) else ids
    return with_boundaries(bare, lengths[lengths > 0]).words, lengths + 2 * (lengths > 0)


def _encode_batches(
    source: Source, vocabulary: Vocabulary, grow: bool
) -> Iterator[tuple[Array, Array, list[str]]]:
    done = 0
    for batch in _batches(source, vocabulary):
        lengths = np.fromiter(map(len, batch), np.int64, len(batch))
        try:
            ids, unseen = _look_up(reduce(iadd, batch, []), vocabulary, grow)
            yield *_bounded(ids, lengths, vocabulary.ngrams), unseen
        except _Refusal as refusal:
            position, reason = refusal.args
            line = int(np.searchsorted(np.cumsum(lengths), position, "right"))
            word = position - lengths[:line].sum() + 1
            raise InputError(f"{source.place(done + line + 1)}, word {word}: {reason}") from None
        done += len(batch)


def encode(sources: list[Source], vocabulary: Vocabulary, grow: bool = False) -> Text:
    """With `grow`, new words join the vocabulary. Lines are numbered on from one source to the next."""
    # One buffer that grows in place: many small arrays would leave the heap in pieces.
    buffer, every_length, unseen_words = bytearray(), [np.zeros(0, np.int64)], []
    for source in sources:
        for ids, lengths, unseen in _encode_batches(source, vocabulary, grow):
            buffer += ids.data
            every_length.append(lengths)
            unseen_words += unseen
            if len(buffer) > 4 * MAX_TOKENS:
                raise InputError(f"the text is longer than the limit of {MAX_TOKENS:,} tokens")
            if len(every_length) % 1024 == 0:
                require_memory(len(buffer), f"a text of {len(buffer) // 4:,} or more tokens")
    words, lengths = np.frombuffer(buffer, np.int32), np.concatenate(every_length)
    unseen_at = np.flatnonzero(words == _MISSING)
    words[unseen_at] = vocabulary.unseen
    lines = lines_of(words, lengths[lengths > 0])
    return Text(vocabulary, lines, np.flatnonzero(lengths) + 1, len(lengths), unseen_at, unseen_words)


def predicted(lines: Lines, ngrams: bool) -> Array:
    """Which words a model predicts, as a mask: all but `<s>`, or the last of each event."""
    if not ngrams:
        return np.asarray(lines.words != START)
    mask = np.zeros(len(lines.words), np.bool_)
    mask[lines.bounds[1:] - 1] = True
    return mask
