"""Exchange lines with a child process, without ever waiting on it past a deadline. It needs POSIX pipes."""

import os
import selectors
import shlex
import signal
import subprocess
import tempfile
import time
from contextlib import ExitStack, suppress
from typing import IO, cast

from jaxlm.errors import InputError

_LONGEST_LINE = 1 << 20
_GRACE = 0.5  # seconds that a program has to exit by itself


class Program:
    def __init__(self, command: str, timeout: float) -> None:
        self._timeout, self._unread = timeout, b""
        with ExitStack() as stack:
            # A file, because a pipe that nobody reads would fill and stop a talkative program.
            self._errors = stack.enter_context(tempfile.TemporaryFile())
            self._process = stack.enter_context(_launch(command, self._errors))
            stack.callback(self._stop)
            self._input, self._output = cast(
                tuple[IO[bytes], ...], (self._process.stdin, self._process.stdout)
            )
            os.set_blocking(self._input.fileno(), False)
            self._writable, self._readable = (stack.enter_context(selectors.DefaultSelector()) for _ in "wr")
            self._writable.register(self._input, selectors.EVENT_WRITE)
            self._readable.register(self._output, selectors.EVENT_READ)
            self.close = stack.pop_all().close

    def exchange(self, line: str) -> str:
        """Send a line and return the answer, stripped."""
        deadline, request = time.monotonic() + self._timeout, line.partition(" ")[0]
        unsent = line.encode() + b"\n"
        # If the program has gone, reading finds that out, and first gets what it had to say.
        with suppress(BrokenPipeError):
            while unsent:
                self._wait(self._writable, deadline, request)
                unsent = unsent[os.write(self._input.fileno(), unsent) :]
        while b"\n" not in self._unread:
            if len(self._unread) > _LONGEST_LINE:
                raise InputError(f"the program's answer to {request!r} passed a megabyte with no line end")
            self._wait(self._readable, deadline, request)
            if not (more := os.read(self._output.fileno(), 1 << 16)):
                raise InputError(
                    f"the program {self._fate()} before answering {request!r}{self._last_words()}"
                )
            self._unread += more
        answer, _, self._unread = self._unread.partition(b"\n")
        return answer.decode(errors="replace").strip()

    def _wait(self, pipe: selectors.BaseSelector, deadline: float, request: str) -> None:
        left = deadline - time.monotonic()
        if left <= 0 or not pipe.select(left):
            raise InputError(
                f"the program did not answer {request!r} within {self._timeout:g} s; does it flush each line?"
            )

    def _fate(self) -> str:
        try:
            status = self._process.wait(_GRACE)
        except subprocess.TimeoutExpired:
            return "closed its output"
        return f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"

    def _last_words(self) -> str:
        size = os.fstat(self._errors.fileno()).st_size
        lines = os.pread(self._errors.fileno(), 200, max(size - 200, 0)).decode(errors="replace").strip()
        return f": {lines.splitlines()[-1]!r}" if lines else ""

    def _stop(self) -> None:
        self._input.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_GRACE)
        # The whole group, since the command may be a script that started the real program.
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)


def _launch(command: str, errors: IO[bytes]) -> subprocess.Popen[bytes]:
    if os.name != "posix":
        raise InputError("checking another program needs Linux or macOS")
    if not command.strip():
        raise InputError("the command is empty")
    try:
        pipe = subprocess.PIPE
        return subprocess.Popen(
            shlex.split(command), 0, stdin=pipe, stdout=pipe, stderr=errors, process_group=0
        )
    except (OSError, ValueError) as error:
        raise InputError(f"cannot run {command!r}: {getattr(error, 'strerror', error)}") from None
