"""Write a file so that a failure leaves what was there before."""

import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from jaxlm.errors import InputError
from jaxlm.text.reading import STANDARD_INPUT, FilePath


def _beside(target: Path) -> Path:
    return target.with_name(f".{target.name[:50]}.{secrets.token_hex(4)}.partial")


def _is_stream(path: Path) -> bool:
    """Such as /dev/stdout, which must be written to and never replaced."""
    return path.exists() and not path.is_file() and not path.is_dir()


@contextmanager
def _explained(path: FilePath) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None


def require_writable(path: FilePath, inputs: Iterable[FilePath] = ()) -> None:
    """Find out before the work, not after it."""
    target = Path(path)
    with _explained(path):
        if _is_stream(target):
            return
        if target.is_dir():
            raise InputError(f"cannot write {path}: it is a folder")
        read = [Path("/dev/stdin" if each == STANDARD_INPUT else each) for each in inputs]
        if target.exists() and any(each.exists() and target.samefile(each) for each in read):
            raise InputError(f"the output {path} is also an input")
        if target.exists() and not os.access(target, os.W_OK):
            raise InputError(f"cannot write {path}: it is read-only")
        trial = _beside(target.resolve())
        trial.touch(exist_ok=False)
        trial.unlink()


@contextmanager
def replacing(path: FilePath) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is whole and on disk."""
    require_writable(path)
    with _explained(path):
        if _is_stream(Path(path)):
            with Path(path).open("wb") as file:
                yield file
            return
        target = Path(path).resolve()
        partial = _beside(target)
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
