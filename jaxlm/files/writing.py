"""Write a file so that a failure leaves what was there before, and no two runs write one file."""

import glob
import os
import secrets
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import xxhash
from xopen import xopen

from jaxlm.errors import InputError
from jaxlm.text.reading import STANDARD_STREAM, FilePath

_COMPRESSED = (".gz", ".bz2", ".xz", ".zst")
_TOKEN_BYTES = 4


def _descriptor(path: FilePath) -> int | None:
    """The open file that `-`, /dev/stdout or /dev/fd/3 stands for. Opening it anew would undo a `>>`."""
    if os.fspath(path) == STANDARD_STREAM:
        return sys.stdout.fileno()
    link = Path(path).absolute()
    for _ in range(40):  # as many links as a system follows
        if link.parent.resolve() == Path("/dev/fd").resolve() and link.name.isdecimal():
            return int(link.name)
        link = link.parent / link.readlink() if link.is_symlink() else link
    return None


def is_stream(path: FilePath) -> bool:
    """Whether it must be written to, and never replaced."""
    target = Path(path)
    with _explained(path):
        return _descriptor(path) is not None or (
            target.exists() and not (target.is_file() or target.is_dir())
        )


def _beside(target: Path, ending: str) -> Path:
    """A hidden name, short enough for any file system."""
    name = os.fsencode(target.name)
    return target.with_name(f".{target.name if len(name) < 200 else xxhash.xxh3_64_hexdigest(name)}.{ending}")


@contextmanager
def _explained(path: FilePath) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None


def _require_replaceable(path: FilePath, inputs: Iterable[FilePath]) -> None:
    target = Path(path)
    if target.is_dir():
        raise InputError(f"cannot write {path}: it is a folder")
    read = [Path("/dev/stdin" if each == STANDARD_STREAM else each) for each in inputs]
    if target.exists() and any(each.exists() and target.samefile(each) for each in read):
        raise InputError(f"the output {path} is also an input")
    if target.exists() and not os.access(target, os.W_OK):
        raise InputError(f"cannot write {path}: it is read-only")
    target.resolve().parent.stat()  # or the lock would make the folder


@contextmanager
def claimed(path: FilePath, inputs: Iterable[FilePath] = ()) -> Iterator[None]:
    """Hold an output for the length of some work, and so find out before it that it cannot be written.

    Claims nest. The system frees that of a killed run, and the next one clears away what that run left.
    """
    if is_stream(path):
        yield
        return
    import filelock  # slow to import, and most commands write nothing

    with _explained(path):
        _require_replaceable(path, inputs)
        target = Path(path).resolve()
        lock = filelock.FileLock(_beside(target, "lock"), blocking=False, is_singleton=True)
        try:
            lock.acquire()
        except filelock.Timeout:
            raise InputError(
                f"another run is writing {path}: wait for it, or choose another output"
            ) from None
    try:
        with suppress(OSError):
            pattern = f"{glob.escape(_beside(target, '').name)}{'[0-9a-f]' * 2 * _TOKEN_BYTES}.partial"
            for leftover in target.parent.glob(pattern):
                leftover.unlink()
        yield
    finally:
        if lock.lock_counter == 1:
            with suppress(OSError):
                Path(lock.lock_file).unlink()  # while it is held: `filelock` sees to whoever has it open
        lock.release()


@contextmanager
def _streaming(path: FilePath) -> Iterator[BinaryIO]:
    sys.stdout.flush()
    descriptor = _descriptor(path)
    with Path(path).open("wb") if descriptor is None else os.fdopen(os.dup(descriptor), "wb") as file:
        yield file


@contextmanager
def _atomically(path: FilePath) -> Iterator[BinaryIO]:
    target = Path(path).resolve()
    partial = _beside(target, f"{secrets.token_hex(_TOKEN_BYTES)}.partial")
    try:
        with partial.open("xb") as file:
            if target.exists():
                shutil.copymode(target, partial)
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def replacing(path: FilePath) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is whole and on disk, compressed as its name says."""
    with claimed(path), _explained(path), ExitStack() as stack:
        file = stack.enter_context(_streaming(path) if is_stream(path) else _atomically(path))
        if (suffix := Path(path).suffix.lower()) in _COMPRESSED:
            file = stack.enter_context(xopen(file, "wb", compresslevel=1, threads=0, format=suffix[1:]))
        yield file
