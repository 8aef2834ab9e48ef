"""Clocks that the benchmarks share."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

Rows = list[tuple[str, str]]  # what, and what was measured


class Run(NamedTuple):
    seconds: float
    megabytes: float  # the peak of the whole process
    output: str


def seconds(work: Callable[[], object], repeats: int = 5, calls: int = 1) -> float:
    """The median time of one call, after one to warm up."""
    work()
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        for _ in range(calls):
            work()
        times.append((time.perf_counter() - began) / calls)
    return statistics.median(times)


@contextmanager
def one_core() -> Iterator[None]:
    """For this thread, which then hands no work to others."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)


# Linux counts the parent's memory at the fork in a child's peak, so a small process stands between.
_WATCH = """
import resource, subprocess, sys, time
began = time.perf_counter()
status = subprocess.call(sys.argv[1:])
print("\\n", time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, end="")
sys.exit(status)
"""


def python(*arguments: object, cold: bool = False) -> Run:
    """Time a fresh interpreter, with empty Numba and JAX caches if `cold`."""
    with tempfile.TemporaryDirectory() as empty:
        caches = {"NUMBA_CACHE_DIR": empty, "JAX_COMPILATION_CACHE_DIR": empty} if cold else {}
        command = [sys.executable, "-c", _WATCH, sys.executable, *map(str, arguments)]
        env = os.environ | caches | {"PYTHONDONTWRITEBYTECODE": ""}
        done = subprocess.run(command, env=env, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)
    output, _, figures = done.stdout.rpartition("\n")
    return Run(float(figures.split()[0]), int(figures.split()[1]) * 1024 / 1e6, output)


def command(*arguments: object, repeats: int = 1, cold: bool = False) -> Run:
    """The median run of a jaxlm command."""
    return sorted(python("-m", "jaxlm", *arguments, cold=cold) for _ in range(repeats))[repeats // 2]


def shown(duration: float) -> str:
    scale, unit = (1, "s") if duration >= 0.1 else (1e3, "ms") if duration >= 1e-3 else (1e6, "µs")
    return f"{duration * scale:.3g} {unit}" if duration < 1000 else f"{duration:,.0f} s"
