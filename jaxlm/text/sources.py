"""Whatever users pass as text, as batches of token lists. What could be misread is refused."""

import os
import re
import reprlib
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from itertools import islice
from typing import Any, NamedTuple

from jaxlm.errors import InputError
from jaxlm.limits import MAX_TOKENS, require_integer
from jaxlm.text.reading import FilePath, name_of, read_blocks, read_lines
from jaxlm.text.vocabulary import Vocabulary

Sentences = FilePath | Iterable[os.PathLike[str]] | Iterable[Iterable[str]] | Mapping[Any, int]

_BATCH = 1024  # sentences whose tokens are held as strings at once
_ROWS_OF_EVIDENCE = 5  # a shorter column may hold single words by chance
_DIGIT = re.compile(r"\d")
_NUMBER = re.compile(r"[-+]?\d[\d.,]*(e[-+]?\d+)?")


class Layout(NamedTuple):
    """How files are written."""

    encoding: str = "utf-8"
    ids: bool = False  # each line begins with an id
    counts: bool = False  # each line ends with the number of times that it occurs


class Batch(NamedTuple):
    sentences: list[Any] | str  # token lists, or else whole lines with white space between their words
    ids: list[str] | None = None
    counts: list[int] | None = None


class Source(NamedTuple):
    batches: Iterator[Batch]
    name: str | None  # of the file, if it is one
    evidence: int = 2  # lines that must share an oddity before it is held against the file


def place(name: str | None, number: int) -> str:
    return f"sentence {number}" if name is None else f"{name}, line {number}"


def paths_in(sentences: object) -> Sequence[FilePath]:
    """The files that this names, if any."""
    if isinstance(sentences, list | tuple) and sentences and isinstance(sentences[0], os.PathLike):
        return sentences
    return [sentences] if isinstance(sentences, str | os.PathLike) else []


def sources_of(sentences: Sentences, vocabulary: Vocabulary, layout: Layout) -> list[Source]:
    """One source for each file, or one for all the token lists."""
    if isinstance(sentences, str) and len(sentences.split()) > 1 and not os.path.exists(sentences):  # noqa: PTH110
        raise InputError(f"there is no file {reprlib.repr(sentences)}: give text as lists of words")
    if paths := paths_in(sentences):
        evidence = 2 if len(paths) == 1 else 20  # among many files, a short one is odd by chance
        return [
            Source(_file_batches(path, vocabulary, layout, evidence), name_of(path), evidence)
            for path in paths
        ]
    if hasattr(sentences, "columns"):
        raise InputError("a table is not a text: pass the column that holds the sentences")
    if hasattr(sentences, "iloc") and not (layout.ids or layout.counts):  # a pandas Series
        return [column_source(sentences, vocabulary)]
    if not isinstance(sentences, Iterable):
        raise InputError(f"expected a path or lists of words, not {reprlib.repr(sentences)}")
    if layout.ids or (layout.counts and not isinstance(sentences, Mapping)):
        raise InputError("`ids` and `counts` describe files. To count token lists, pass a mapping")
    return [Source(_listed_batches(sentences, vocabulary), None)]


def column_source(cells: Any, vocabulary: Vocabulary) -> Source:
    """Each cell of a table's column is a sentence, as a string or as tokens."""
    single = sum(isinstance(cell, str) and len(cell.split(None, 1)) == 1 for cell in cells)
    if not vocabulary.chars and len(cells) >= _ROWS_OF_EVIDENCE and single > 0.9 * len(cells):
        raise InputError(
            "the column has one word a row, and each row is read as a sentence: join each sentence's words"
            " with spaces, or put <s> before each word that does stand alone"
        )
    split = (vocabulary.split(cell) if isinstance(cell, str) else cell for cell in cells)
    return Source(_listed_batches(split, vocabulary), None)


def _in_batches(items: Iterable[Any]) -> Iterator[tuple[int, list[Any]]]:
    """With the number of each batch's first item, from 1."""
    items, first = iter(items), 1
    while batch := list(islice(items, _BATCH)):
        yield first, batch
        first += len(batch)


def _listed_batches(sentences: Iterable[Any], vocabulary: Vocabulary) -> Iterator[Batch]:
    for first, batch in _in_batches(sentences):
        counts = None
        if isinstance(sentences, Mapping):
            counts = [_count(sentences[key], place(None, n)) for n, key in enumerate(batch, first)]
        if first == 1 and all(isinstance(each, str) and os.path.isfile(each) for each in batch):  # noqa: PTH113
            raise InputError(f"{batch[0]!r} could be a file or a sentence: pass files as a list of Paths")
        if set(map(type, batch)) != {list}:
            batch = [_as_tokens(each, vocabulary, n) for n, each in enumerate(batch, first)]
        yield Batch(batch, counts=counts)


def _as_tokens(sentence: Any, vocabulary: Vocabulary, number: int) -> list[Any]:
    if isinstance(sentence, str) and vocabulary.chars:
        return vocabulary.split(sentence)
    if isinstance(sentence, str | bytes | Set | Mapping) or not isinstance(sentence, Iterable):
        raise InputError(f"{place(None, number)} must be a list of words, not {reprlib.repr(sentence)}")
    return list(sentence)


def _count(value: Any, where: str) -> int:
    require_integer(f"{where}: the count", value, 0, MAX_TOKENS)
    return int(value)


def _with_count(line: str) -> tuple[str, str]:
    """Where a tab sets the count apart, "1 200" is not the word 1 and the count 200."""
    line = line.strip() or "0"
    words, count = ("", *line.rsplit("\t" if "\t" in line else None, 1))[-2:]
    return words, count.strip()


def _without_columns(
    lines: list[str], layout: Layout, name: str, first: int
) -> tuple[list[str], list[str] | None, list[int] | None]:
    """The lines' words, their ids and their counts. `first` is the number of the first line."""
    ids = counts = None
    if layout.ids:
        pairs = [(*line.split(None, 1), "", "") for line in lines]
        ids, lines = [pair[0] for pair in pairs], [pair[1] for pair in pairs]
    if layout.counts:
        pairs = list(map(_with_count, lines))
        lines = [line for line, _ in pairs]
        counts = [
            _count(int(count[:20]) if count.isdecimal() else count, place(name, number))
            for number, (_, count) in enumerate(pairs, first)
        ]
    return lines, ids, counts


def _file_batches(path: FilePath, vocabulary: Vocabulary, layout: Layout, evidence: int) -> Iterator[Batch]:
    suspects = _Suspects(vocabulary, layout)
    if not (layout.ids or layout.counts or vocabulary.chars):
        for block in read_blocks(path, layout.encoding):
            suspects.watch(line[0] for line in re.finditer(".+", block))
            yield Batch(block)
    else:
        for first, lines in _in_batches(read_lines(path, layout.encoding)):
            lines, ids, counts = _without_columns(lines, layout, name_of(path), first)
            suspects.watch(lines)
            split = list(map(vocabulary.split, lines)) if vocabulary.chars else "\n".join([*lines, ""])
            yield Batch(split, ids, counts)
    suspects.refuse(name_of(path), evidence)


class _Suspects:
    """Notices a column of ids or of counts that was not declared. Ordinary text clears both at once."""

    def __init__(self, vocabulary: Vocabulary, layout: Layout) -> None:
        self.vocabulary, self.lines = vocabulary, 0
        self.example: list[str] = []
        self.ids, self.counts = not layout.ids, not layout.counts

    def watch(self, lines: Iterable[str]) -> None:
        rest = digits = 0
        for line in filter(str.strip, lines if self.ids or self.counts else ()):
            fields = self.example = line.split()
            set_apart = self.vocabulary.ngrams or line.rstrip().endswith(f"\t{fields[-1]}")
            self.ids &= bool(_DIGIT.search(fields[0])) and fields[0] not in self.vocabulary.ids
            self.counts &= set_apart and fields[-1].isdecimal() and fields[-1] not in self.vocabulary.ids
            if not (self.ids or self.counts):
                return
            others = fields[1:] if self.ids else fields[:-1]
            rest, digits = rest + len(others), digits + sum(map(bool, map(_DIGIT.search, others)))
            self.lines += 1
        if self.vocabulary.chars and self.lines and not rest:  # unspaced lines, which merely hold digits
            self.ids = self.counts = False
        if digits and 2 * digits >= rest:  # the words themselves are numbers
            self.ids = self.counts = False

    def refuse(self, name: str, evidence: int) -> None:
        for suspect, edge, what, field in (
            (self.ids, "begins", "an id", 0),
            (self.counts, "ends", "a count", -1),
        ):
            if suspect and self.lines >= evidence:
                raise InputError(
                    f"every line of {name} {edge} with what looks like {what}, as"
                    f" {reprlib.repr(self.example[field])}: pass `{what.split()[1]}s=True`,"
                    " or put <s> and </s> around the lines if it is a word"
                )


def read_word_list(path: FilePath, encoding: str) -> list[str]:
    """The words of a plain list, of a table of words and numbers, or of a Kaldi symbol table."""
    rows = [fields for line in read_lines(path, encoding) if (fields := line.split())]
    if not rows:
        raise InputError(f"the word list {name_of(path)} is empty")
    for column in (0, -1):
        numbered = [row for row in rows if _is_numbered(row, column)]
        if len(numbered) > 1 and numbered in (rows, rows[1:]):  # the first row may be a heading
            return [row[column] for row in numbered if not re.fullmatch(r"<eps>|#\d+", row[column])]
    return [word for row in rows for word in row]


def _is_numbered(row: list[str], column: int) -> bool:
    return len(row) > 1 and all(map(_NUMBER.fullmatch, row[1:] if column == 0 else row[:-1]))
