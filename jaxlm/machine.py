"""The memory and cores that this process may use, under a container's limits and `ulimit`."""

import ctypes
import math
import os
import platform
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TypeVar

import psutil

Item = TypeVar("Item")
Result = TypeVar("Result")

_MEMBERSHIP, _HIERARCHY = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")

# The files of a control group's limit and usage, and its name for the file cache: version 2, then version 1.
_MEMORY_FILES = (
    ("memory.max", "memory.current", ""),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
)


def _control_groups(controller: str) -> Iterator[Path]:
    """The folders of this process's group and of those above it, each of whose limits binds."""
    with suppress(OSError):
        for line in _MEMBERSHIP.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                top, own = _HIERARCHY / (controllers and controller), Path(path.lstrip("/"))
                yield from (top / group for group in (own, *own.parents))


def room_under_ulimit() -> float:
    """In bytes. Memory that is reserved and never touched counts here too."""
    if not psutil.LINUX:
        return math.inf
    process = psutil.Process()
    taken = process.memory_info()
    limits = (
        (process.rlimit(psutil.RLIMIT_AS)[0], taken.vms),
        (process.rlimit(psutil.RLIMIT_DATA)[0], taken.data),
    )
    return min(math.inf if most == psutil.RLIM_INFINITY else most - used for most, used in limits)


def free_memory() -> float:
    """In bytes."""
    room = [psutil.virtual_memory().available]
    for group in _control_groups("memory"):
        for limit, usage, prefix in _MEMORY_FILES:
            with suppress(OSError, ValueError, KeyError):  # the other version, or a limit of "max"
                left = int((group / limit).read_text()) - int((group / usage).read_text())
                use = dict(map(str.split, (group / "memory.stat").read_text().splitlines()))
                room.append(left + int(use[f"{prefix}inactive_file"]) + int(use[f"{prefix}active_file"]))
    return max(min(*room, room_under_ulimit()), 0)


def give_back_memory() -> None:
    """glibc keeps freed arrays of under 32 MB for the thread that made them, and chains have others."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


@cache
def _cpu_quota() -> float:
    quotas = [math.inf]
    for group in _control_groups("cpu"):
        for files in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with suppress(OSError, ValueError):
                quota, period = map(int, " ".join((group / name).read_text() for name in files).split())
                quotas.append(math.ceil(quota / period) if quota > 0 else math.inf)
    return min(quotas)


def cores() -> int:
    visible = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return int(min(visible, _cpu_quota()))


def parts_for(size: int, worth_a_thread: int) -> int:
    """How many ways to divide a job."""
    return max(min(cores(), size // worth_a_thread), 1)


@cache
def _helpers(process: int) -> ThreadPoolExecutor:
    """A forked process has none of its parent's threads."""
    return ThreadPoolExecutor(cores())


def side_by_side(work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """`map` on every core. Kernels release the GIL, so threads do, and they need no `__main__` guard.

    This thread works too, and never waits for a helper to start. So calls can nest, or last a millisecond.
    """
    waiting, results = deque(enumerate(items)), dict[int, Result]()

    def next_job() -> tuple[int, Item] | None:
        with suppress(IndexError):
            return waiting.popleft()
        return None

    def take_turns() -> None:
        try:
            for number, item in iter(next_job, None):
                results[number] = work(item)
        finally:
            waiting.clear()  # after an error or Ctrl-C, the others stop too

    helping = []
    try:
        with suppress(RuntimeError):  # Python is exiting, and starts no more work on other threads
            for _ in range(min(cores(), len(waiting)) - 1):
                helping.append(_helpers(os.getpid()).submit(take_turns))
        take_turns()
    finally:
        wait(started := [helper for helper in helping if not helper.cancel()])
    for helper in started:
        helper.result()
    return [results[number] for number in range(len(results))]
