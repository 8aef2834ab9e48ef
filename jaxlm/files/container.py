"""A file of JSON facts and aligned numeric arrays, with a checksum. docs/file-format.md gives the layout."""

import json
import math
import mmap
import os
import struct
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import xxhash
from xopen import xopen

from jaxlm.errors import InputError
from jaxlm.files.writing import replacing
from jaxlm.limits import require_memory
from jaxlm.text.reading import FilePath
from jaxlm_reference.records import Array

MAGIC = b"\x89jaxlm\r\n"
FORMAT_VERSION = 3

_PREAMBLE = struct.Struct("<8sQQ")  # magic, version, length of the header
_ALIGNMENT, _CHECKSUM_BYTES = 64, 8


def as_json(facts: dict[str, Any]) -> str:
    """Settings may hold NumPy numbers."""
    return json.dumps(facts, default=lambda number: number.item())


def _padding(length: int) -> bytes:
    return bytes(-length % _ALIGNMENT)


def _pieces(facts: dict[str, Any], arrays: Mapping[str, Array]) -> Iterator[Any]:
    layout = {name: [array.dtype.str, array.shape] for name, array in arrays.items()}
    header = as_json({"facts": facts, "arrays": layout}).encode()
    yield _PREAMBLE.pack(MAGIC, FORMAT_VERSION, len(header)) + header + _padding(_PREAMBLE.size + len(header))
    for array in arrays.values():
        yield np.ravel(array).view(np.uint8)
        yield _padding(array.nbytes)


def write_container(path: FilePath, facts: dict[str, Any], arrays: Mapping[str, Array]) -> None:
    checksum = xxhash.xxh3_64()
    with replacing(path) as file:
        for piece in _pieces(facts, arrays):
            file.write(piece)
            checksum.update(piece)
        file.write(checksum.digest())


@contextmanager
def refusing_damage(path: FilePath) -> Iterator[None]:
    """Whatever a file's contents make go wrong is the file's fault."""
    try:
        yield
    except (
        ValueError,
        TypeError,
        LookupError,
        AttributeError,
        OverflowError,
        RecursionError,
    ) as error:
        raise InputError(f"{path} is damaged: {error}") from None


def _contents(path: FilePath, mapped: bool) -> memoryview:
    try:
        # Opened by number, so that its contents and not its name say whether it is compressed.
        with (
            os.fdopen(os.open(path, os.O_RDONLY | getattr(os, "O_BINARY", 0)), "rb") as raw,
            xopen(raw, "rb", threads=0) as file,
        ):
            if file.read(len(MAGIC)) != MAGIC:
                raise InputError(f"{path} is not a jaxlm model")
            if file is not raw or not raw.seekable():
                return memoryview(bytearray().join([MAGIC, file.read()]))
            if mapped:  # copy-on-write, because Numba would compile every kernel again for read-only arrays
                return memoryview(mmap.mmap(raw.fileno(), 0, access=mmap.ACCESS_COPY))
            require_memory(raw.seek(0, os.SEEK_END), f"loading {path}")
            raw.seek(0)
            return np.fromfile(raw, np.uint8).data
    except (InputError, MemoryError):
        raise
    except Exception as error:  # each decompressor has errors of its own
        raise InputError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from None


def read_container(path: FilePath, mapped: bool = False) -> tuple[dict[str, Any], dict[str, Array]]:
    """The arrays are views of the file's contents, or if `mapped` of the file itself."""
    data = _contents(path, mapped)
    _, version, length = _PREAMBLE.unpack(bytes(data[: _PREAMBLE.size]).ljust(_PREAMBLE.size, b"\0"))
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path} has format {version}, and this jaxlm reads up to {FORMAT_VERSION}: upgrade jaxlm"
        )
    if xxhash.xxh3_64_digest(data[:-_CHECKSUM_BYTES]) != data[-_CHECKSUM_BYTES:]:
        raise InputError(f"{path} is truncated or damaged: its checksum does not match")
    with refusing_damage(path):
        offset, arrays = _PREAMBLE.size + length, {}
        header = json.loads(bytes(data[_PREAMBLE.size : offset]))
        for name, (dtype, shape) in header["arrays"].items():
            if np.dtype(dtype).kind not in "buif":
                raise ValueError(f"{name} does not hold numbers")
            offset += len(_padding(offset))
            arrays[name] = np.frombuffer(data, dtype, math.prod(shape), offset).reshape(shape)
            offset += arrays[name].nbytes
        return dict(header["facts"]), arrays
