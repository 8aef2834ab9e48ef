"""Lines of text from a file as users really save it."""

import codecs
import io
import os
import sys
from collections.abc import Iterator
from functools import partial

import webencodings
from xopen import xopen

from jaxlm.errors import InputError

FilePath = str | os.PathLike[str]
STANDARD_STREAM = "-"

# Text holds no NUL, so one can mark where decoding failed, and its line can be counted.
_MARK_FAILURE = "jaxlm.nul"
codecs.register_error(_MARK_FAILURE, lambda error: ("\0", error.end))


def name_of(path: FilePath) -> str:
    return "standard input" if os.fspath(path) == STANDARD_STREAM else os.fspath(path)


def _codec(encoding: str) -> webencodings.Encoding:
    try:
        "".encode(encoding)  # unlike a look-up, this refuses codecs that are not for text
    except (LookupError, TypeError):
        raise InputError(f"unknown `encoding` {encoding!r}") from None
    return webencodings.Encoding(encoding, codecs.lookup(encoding))


def _decoded(path: FilePath, codec: webencodings.Encoding) -> Iterator[str]:
    try:
        with xopen(sys.stdin.buffer if os.fspath(path) == STANDARD_STREAM else path, "rb", threads=0) as file:
            blocks = iter(partial(file.read, 1 << 19), b"")
            if codec.codec_info.name.startswith("utf-32"):  # the web would take its mark for UTF-16's
                yield from codecs.iterdecode(blocks, codec.name, _MARK_FAILURE)
            else:
                yield from webencodings.iter_decode(blocks, codec, _MARK_FAILURE)[0]
    except UnicodeError:  # UTF-16 or UTF-32 of no stated byte order
        yield "\0"
    except Exception as error:  # each decompressor has errors of its own
        raise InputError(
            f"cannot read {name_of(path)}: {getattr(error, 'strerror', None) or error}"
        ) from None


def _blocks_of_lines(path: FilePath, encoding: str) -> Iterator[str]:
    newlines, unfinished = io.IncrementalNewlineDecoder(None, translate=True), list[str]()
    for text in _decoded(path, _codec(encoding)):
        finished, newline, rest = newlines.decode(text).rpartition("\n")
        if newline:
            yield "".join([*unfinished, finished, newline])
            unfinished.clear()
        unfinished.append(rest)
        if "\0" in rest:  # a binary file may have no line end to wait for
            break
    if last := "".join([*unfinished, newlines.decode("", final=True)]):
        yield last.removesuffix("\n") + "\n"


def read_blocks(path: FilePath, encoding: str = "utf-8") -> Iterator[str]:
    """Whole lines, with their newlines. A byte-order mark overrides `encoding`; `-` is standard input."""
    done, previous = 0, ""
    for block in _blocks_of_lines(path, encoding):
        done, previous = done + previous.count("\n"), block
        if "\0" in block:
            line = done + block.count("\n", 0, block.index("\0")) + 1
            where = f"{name_of(path)}, line {line}"
            raise InputError(f"{where} is not {encoding} text, or holds a NUL: name its `encoding`")
        # Joining files leaves byte-order marks behind, and a zero-width space parts words.
        yield block.replace("\ufeff", "").replace("\u200b", " ")


def read_lines(path: FilePath, encoding: str = "utf-8") -> Iterator[str]:
    """The same, line by line and without the newlines."""
    return (line for block in read_blocks(path, encoding) for line in block.split("\n")[:-1])
