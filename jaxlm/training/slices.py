"""Hand chains to an executor for a slice of time: to threads in place, or elsewhere as their states."""

import time
from collections.abc import Callable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from typing import Any

from jaxlm.training.chain import Chain, step_together

# A chain on another process travels there and back for each slice, so those slices are long.
_LOCAL_SECONDS, _REMOTE_SECONDS = 0.25, 60.0

_IMPURE = {"pure": False}  # or Dask would hash the corpus and every state

Chains = list[Chain[Any, Any]]


def _advance(batch: Chains, until: int, device: str, seconds: float, cancelled: Callable[[], bool]) -> None:
    deadline = time.monotonic() + seconds
    with ExitStack() as held:
        for chain in batch:
            held.enter_context(chain.lock)
        step_together(batch, device)
        while batch[0].sweep < until and time.monotonic() < deadline and not cancelled():
            step_together(batch, device)


def _advance_states(states: dict[int, Any], chain_of: Callable[[int, Any], Any], **slice_: Any) -> list[Any]:
    batch = [chain_of(number, state) for number, state in states.items()]
    _advance(batch, **slice_)
    return [chain.state() for chain in batch]


def _never() -> bool:
    return False


def _cancelled_by_dask() -> bool:
    """Dask cannot stop a running task. It only marks it."""
    from distributed import get_worker

    worker = get_worker()
    return bool(worker.state.tasks[worker.get_current_task()].state == "cancelled")


class Slices:
    """A batch is chains of one problem, which step together."""

    def __init__(self, executor: Executor, device: str) -> None:
        self._executor, self._device, self._on_cluster = executor, device, dict[int, Any]()

    def submit(self, batch: Chains, until: int) -> Future[Any]:
        """Its result is for `received`."""
        if isinstance(self._executor, ThreadPoolExecutor):
            return self._executor.submit(_advance, batch, until, self._device, _LOCAL_SECONDS, _never)
        problem, states = batch[0].problem, {chain.number: chain.state() for chain in batch}
        chain_of = partial(type(batch[0]), problem)
        work = partial(_advance_states, states, until=until, device=self._device, seconds=_REMOTE_SECONDS)
        if not type(self._executor).__module__.startswith("distributed."):
            return self._executor.submit(partial(work, cancelled=_never), chain_of)
        dask: Any = self._executor
        if id(problem) not in self._on_cluster:  # as a task's result, the corpus goes to each worker once
            self._on_cluster[id(problem)] = dask._client.submit(lambda: chain_of, **dask._kwargs | _IMPURE)
        work = partial(work, cancelled=_cancelled_by_dask)
        return dask.submit(work, self._on_cluster[id(problem)], **_IMPURE)

    @staticmethod
    def received(batch: Chains, states: list[Any] | None) -> Chains:
        """The batch after its slice."""
        return batch if states is None else list(map(Chain.asleep, batch, states))
