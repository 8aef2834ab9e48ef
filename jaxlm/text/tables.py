"""Sentences that stand in one column of a table, and the other columns, which go along with their scores."""

import csv
import reprlib
from collections.abc import Container, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxlm.errors import InputError
from jaxlm.text.encoding import Text, encode
from jaxlm.text.reading import FilePath, name_of, read_lines
from jaxlm.text.sources import Layout, column_source, paths_in
from jaxlm.text.vocabulary import Vocabulary, normal_form
from jaxlm_reference.records import Array

_SEPARATORS = "\t,;"
_QUOTING = "put a cell that holds a separator or a quotation mark in quotation marks, and double those in it"


class _Table(NamedTuple):
    names: list[Any]
    columns: list[Array]


def unused_name(name: Any, taken: Container[Any]) -> Any:
    """A carried column never replaces another."""
    return unused_name(f"input_{name}", taken) if name in taken else name


def _places_of(column: str, names: Sequence[Any]) -> list[int]:
    """Case matters only where it tells two columns apart."""
    wanted = normal_form(str(column)).casefold()
    alike = [place for place, name in enumerate(names) if normal_form(str(name)).strip().casefold() == wanted]
    return [place for place, name in enumerate(names) if name == column] or alike


def _place_of(column: str, names: Sequence[Any], where: str) -> int:
    if not (places := _places_of(column, names)):
        raise InputError(f"`column` {column!r} is not in {where}, which has {reprlib.repr(list(names))}")
    if len(places) > 1:
        raise InputError(f"`column` {column!r} stands {len(places)} times in {where}")
    return places[0]


def _rows(lines: list[str], separator: str, name: str) -> Iterator[tuple[int, list[str]]]:
    """Those that are not empty, each with the number of its first line."""
    reader = csv.reader(
        (f"{line}\n" for line in lines), delimiter=separator, skipinitialspace=True, strict=True
    )
    first = 1
    try:
        for row in reader:
            if separator == "\t" and any("\t" in cell and "\n" in cell for cell in row):
                raise csv.Error("a quotation mark runs on over other rows")
            if any(map(str.strip, row)):
                yield first, row
            first = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{name}, line {first}: {error}: {_QUOTING}".replace("\t", "\\t")) from None


def _read_table(path: FilePath, column: str, encoding: str) -> _Table:
    """The separator is the one that makes `column` a cell of the first row."""
    name, lines = name_of(path), list(read_lines(path, encoding))
    heading = next((line for line in lines if line.strip(f' "{_SEPARATORS}')), None)
    if heading is None:
        raise InputError(f"{name}: the table is empty")

    def fit(separator: str) -> tuple[bool, int]:
        cells = next(
            csv.reader([heading[: csv.field_size_limit()]], delimiter=separator, skipinitialspace=True)
        )
        return bool(_places_of(column, cells)), len(cells)

    rows = _rows(lines, max(_SEPARATORS, key=fit), name)
    names = [cell.strip() for cell in next(rows, (0, []))[1]]
    _place_of(column, names, f"the first row of {name}")
    while not names[-1] and column:  # separators at the ends of the lines
        names.pop()
    cells = []
    for number, row in rows:
        if any(map(str.strip, row[len(names) :])):
            raise InputError(f"{name}, line {number} has more cells than the first row: {_QUOTING}")
        if len(row) < len(names):
            raise InputError(f"{name}, line {number} has {len(row)} of the first row's {len(names)} cells")
        cells.append(row[: len(names)])
    return _Table(names, list(np.array(cells, object).reshape(len(cells), len(names)).T))


def encode_column(table: Any, column: str, vocabulary: Vocabulary, layout: Layout) -> Text:
    """`table` is a pandas data frame, or CSV or TSV files whose first rows name the same columns."""
    if layout.ids or layout.counts:
        raise InputError("`column` cannot go with `ids` or `counts`: a table's other columns are carried")
    if paths := paths_in(table):
        tables = [_read_table(path, column, layout.encoding) for path in paths]
        for path, other in zip(paths, tables, strict=True):
            if other.names != tables[0].names:
                raise InputError(f"{name_of(path)} has other columns than {name_of(paths[0])}")
        names, place = tables[0].names, _place_of(column, tables[0].names, "the table")
        sentences = [each.columns[place] for each in tables]
        columns = list(map(np.concatenate, zip(*(each.columns for each in tables), strict=True)))
    elif hasattr(table, "iloc") and hasattr(table, "columns"):
        names, place = list(table.columns), _place_of(column, table.columns, "the data frame")
        sentences = [table.iloc[:, place].to_numpy(object, na_value="")]
        columns = [values.to_numpy() for _, values in table.items()]
    else:
        raise InputError(f"`column` needs a data frame or the path of a table, not {reprlib.repr(table)}")
    carried: dict[Any, Array] = {}
    del names[place], columns[place]
    for name, values in zip(names, columns, strict=True):
        carried[unused_name(name, carried)] = values
    text = encode([column_source(cells, vocabulary) for cells in sentences], vocabulary)
    return text._replace(carried=carried)
