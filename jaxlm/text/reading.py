"""Lines of text from a file as users really save it."""

import codecs
import io
import os
import sys
import unicodedata
from collections.abc import Iterator
from functools import partial

import webencodings
from xopen import xopen

from jaxlm.errors import InputError

FilePath = str | os.PathLike[str]
STANDARD_INPUT = "-"


def name_of(path: FilePath) -> str:
    return "standard input" if os.fspath(path) == STANDARD_INPUT else os.fspath(path)


def normalised(text: str) -> str:
    """Composed, and without the byte-order marks that joining files leaves behind."""
    return unicodedata.normalize("NFC", text.replace("\ufeff", ""))


def _codec(encoding: str) -> webencodings.Encoding:
    try:
        "".encode(encoding)  # unlike a look-up, this refuses codecs that are not for text
    except LookupError:
        raise InputError(f"unknown --encoding {encoding!r}") from None
    return webencodings.Encoding(encoding, codecs.lookup(encoding))


def _decoded(path: FilePath, encoding: str) -> Iterator[str]:
    codec, newlines = _codec(encoding), io.IncrementalNewlineDecoder(None, translate=True)
    try:
        with xopen(sys.stdin.buffer if os.fspath(path) == STANDARD_INPUT else path, "rb", threads=0) as file:
            for text in webencodings.iter_decode(iter(partial(file.read, 1 << 18), b""), codec, "strict")[0]:
                if "\0" in text:
                    raise UnicodeError("it holds a NUL character")
                yield newlines.decode(text)
    except UnicodeError as error:
        reason = getattr(error, "reason", error)
        raise InputError(
            f"{name_of(path)} is not {encoding} text ({reason}): name its encoding with --encoding"
        ) from None
    except Exception as error:  # each decompressor has errors of its own
        raise InputError(
            f"cannot read {name_of(path)}: {getattr(error, 'strerror', None) or error}"
        ) from None
    yield newlines.decode("", final=True)


def read_lines(path: FilePath, encoding: str = "utf-8") -> Iterator[str]:
    """Each line without its ending. A byte-order mark overrides `encoding`; `-` is standard input."""
    unfinished: list[str] = []
    for text in _decoded(path, encoding):
        finished, newline, rest = text.rpartition("\n")
        if newline:
            yield from normalised("".join([*unfinished, finished])).split("\n")
            unfinished.clear()
        unfinished.append(rest)
    if last := "".join(unfinished):
        yield normalised(last)
