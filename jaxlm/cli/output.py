"""Results go to standard output, and everything else to standard error."""

import csv
import io
import json
import re
import sys
import unicodedata
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any, TextIO

# A terminal would obey these, so there they are spelt out.
_CONTROLS = {code: f"\\u{code:04x}" for code in (*range(0x20), *range(0x7F, 0xA0)) if chr(code) not in "\t\n"}
_FLAGS = {"vocabulary": "vocab", "closed": "vocab"}  # where a flag is not named after its keyword


def _write(stream: TextIO, lines: Iterable[str]) -> None:
    if stream.isatty():
        lines = (line.translate(_CONTROLS) for line in lines)
    stream.writelines(f"{line}\n" for line in lines)
    stream.flush()


def emit(lines: Iterable[str]) -> None:
    _write(sys.stdout, lines)


def emit_to(path: str | None, lines: Iterable[str]) -> None:
    """To a file, which is replaced whole, or else to standard output."""
    from jaxlm.files.writing import replacing  # these would slow --help
    from jaxlm.text.reading import STANDARD_STREAM

    if path is None or path == STANDARD_STREAM:
        return emit(lines)
    with replacing(path) as file:
        file.writelines(f"{line}\n".encode() for line in lines)


def emit_table(rows: Iterable[Sequence[object]]) -> None:
    """As TSV. A cell that holds a quotation mark is quoted, or a reader would swallow the rows after it."""
    rows = iter(rows)
    while block := list(islice(rows, 4096)):
        text = io.StringIO()
        csv.writer(text, delimiter="\t", lineterminator="\n").writerows(block)
        emit([text.getvalue().removesuffix("\n")])


def tell(message: str) -> None:
    _write(sys.stderr, [message])


def _width(cell: str) -> int:
    return sum(1 + (unicodedata.east_asian_width(character) in "WF") for character in cell)


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(_width, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(
            cell + " " * (width - _width(cell)) for cell, width in zip(row, widths, strict=True)
        ).rstrip()
        for row in rows
    ]


def json_text(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, allow_nan=False)


def with_flags(message: str) -> str:
    """The library names a keyword, as `min_count` or `chars=True`, and the command has a flag for it."""

    def flag(keyword: re.Match[str]) -> str:
        name, value = _FLAGS.get(keyword[1], keyword[1]), keyword[2]
        return f"--{name.replace('_', '-')}" + (f" {value}" if value and value != "True" else "")

    return re.sub(r"`([a-z_]+)(?:=(\w+))?`", flag, message)
