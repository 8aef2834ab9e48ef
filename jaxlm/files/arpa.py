"""Export in the ARPA back-off format."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from jaxlm.errors import InputError
from jaxlm.files.writing import replacing
from jaxlm.models.backoff import BackoffModel, backoff_model, pruned
from jaxlm.models.base import LanguageModel
from jaxlm.text.reading import FilePath
from jaxlm.text.vocabulary import Vocabulary, shown
from jaxlm_reference.index import ROOT, unigram
from jaxlm_reference.jit import inline, kernel
from jaxlm_reference.records import END, Array

_TAB, _NEWLINE, _MINUS, _POINT, _ZERO = b"\t\n-.0"
_DECIMALS = 6
_NUMBER_BYTES = 12  # with its sign and separator
_NEVER = -99.0  # the customary log probability of <s>


class _Spellings(NamedTuple):
    text: Array  # uint8: every word, each followed by a space
    starts: Array  # (words + 1,) int64


@inline
def _write_log(value: float, out: Array, at: int) -> int:
    scaled = round((math.log10(value) if value > 0 else _NEVER) * 10**_DECIMALS)
    if scaled < 0:
        out[at] = _MINUS
        at, scaled = at + 1, -scaled
    point = at + 1 + (scaled >= 10 ** (_DECIMALS + 1)) + (scaled >= 10 ** (_DECIMALS + 2))
    for position in range(point + _DECIMALS, at - 1, -1):
        if position == point:
            out[position] = _POINT
        else:
            out[position] = _ZERO + scaled % 10
            scaled //= 10
    return point + _DECIMALS + 1


@inline
def _write_words(grams: Array, node: int, spellings: _Spellings, out: Array, at: int) -> int:
    """Each with its space. The trie gives them last to first, so their length is needed beforehand."""
    starts, rest = spellings.starts, node
    while rest != ROOT:
        at += starts[grams[rest].word + 1] - starts[grams[rest].word]
        rest = grams[rest].prefix
    position = at
    while node != ROOT:
        for letter in range(starts[grams[node].word + 1] - 1, starts[grams[node].word] - 1, -1):
            position -= 1
            out[position] = spellings.text[letter]
        node = grams[node].prefix
    return at


@kernel
def _write_rows(model: BackoffModel, spellings: _Spellings, start: int, stop: int, out: Array) -> int:
    at = 0
    for node in range(start, stop):
        if model.listed[node]:
            at = _write_log(model.probability[node], out, at)
            out[at] = _TAB
            at = _write_words(model.trie.lookup.grams, node, spellings, out, at + 1)
            if node < len(model.backoff):
                out[at - 1] = _TAB
                at = _write_log(model.backoff[node], out, at) + 1
            out[at - 1] = _NEWLINE
    return at


def _sections(model: BackoffModel, words: Sequence[str]) -> Iterator[bytes | memoryview]:
    text = np.frombuffer("".join(f"{shown(word)} " for word in words).encode(), np.uint8).copy()
    spellings = _Spellings(text, np.append(0, np.flatnonzero(text == ord(" ")) + 1))
    levels = list(pairwise(model.trie.levels[1:].tolist()))
    counts = [int(model.listed[start:stop].sum()) for start, stop in levels]
    longest_row = len(levels) * int(np.diff(spellings.starts).max()) + 2 * _NUMBER_BYTES
    rows = 1 + (1 << 23) // longest_row
    out, filler = np.empty(rows * longest_row, np.uint8), ""
    if len(levels) == 1:  # KenLM reads no unigram model, so it gets one bigram that changes nothing
        model, counts = model._replace(backoff=np.ones(len(model.listed))), [*counts, 1]
        filler = f"\n\\2-grams:\n{math.log10(model.probability[unigram(END)]):.6f}\t<s> </s>\n"
    yield "".join(["\\data\\\n", *(f"ngram {n}={count}\n" for n, count in enumerate(counts, 1))]).encode()
    for n, (first, last) in enumerate(levels, 1):
        yield f"\n\\{n}-grams:\n".encode()
        for start in range(first, last, rows):
            yield out[: _write_rows(model, spellings, start, min(start + rows, last), out)].data
    yield f"{filler}\n\\end\\\n".encode()


def _require_expressible(vocabulary: Vocabulary) -> None:
    if vocabulary.ngrams:
        raise InputError("ARPA cannot hold a model with `ngrams=True`, which has no sentence boundaries")
    if vocabulary.words_outside:
        raise InputError(
            "ARPA cannot hold a model with a `vocab_size`, whose unseen words each have their own share"
        )
    for word in vocabulary.words:
        if word == "<UNK>" or "\0" in word:
            raise InputError(f"ARPA cannot hold the word {word!r}, which readers take for something else")


def export(model: LanguageModel, path: FilePath, prune: float, words: int | None, seed: int) -> None:
    _require_expressible(model.vocabulary)
    if not 0 <= prune < math.inf:
        raise InputError(f"`prune` must be 0 or a positive number, not {prune}")
    with replacing(path) as file:
        backoff = backoff_model(model.ngram_snapshot(words, seed))
        file.writelines(_sections(pruned(backoff, prune) if prune else backoff, model.words))
