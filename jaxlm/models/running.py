"""Run chains side by side on an executor, a slice of time at a go. The slices do not affect the result."""

import time
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from typing import Any, TypeVar

from tqdm import tqdm

from jaxlm.machine import thread_pool
from jaxlm.models.arrays import Arrays, under, within
from jaxlm.models.chain import Chain
from jaxlm.models.settings import Checkpoint, Training

# A chain on another process travels there and back for each slice, so those slices are long.
_LOCAL_SECONDS, _REMOTE_SECONDS = 0.25, 60.0


AnyChain = TypeVar("AnyChain", bound=Chain[Any])


def _advance(chain: AnyChain, seconds: float) -> AnyChain:
    deadline = time.monotonic() + seconds
    with chain.lock:
        chain.step()
        while not chain.finished and time.monotonic() < deadline:
            chain.step()
    return chain


def _save(chains: Sequence[Chain[Any]], checkpoint: Checkpoint) -> None:
    with ExitStack() as held:
        arrays: Arrays = {}
        for number, chain in enumerate(chains):
            held.enter_context(chain.lock)
            arrays |= under(str(number), chain.arrays())
        checkpoint.save(arrays)


def _drive(chains: list[AnyChain], executor: Executor, training: Training) -> None:
    seconds = _LOCAL_SECONDS if isinstance(executor, ThreadPoolExecutor) else _REMOTE_SECONDS
    checkpoint, running = training.checkpoint, dict[Future[AnyChain], int]()
    total, done = sum(chain.problem.schedule.sweeps for chain in chains), sum(chain.sweep for chain in chains)
    bar = tqdm(
        total=total, initial=done, unit="sweep", smoothing=0, disable=None if training.progress else True
    )
    try:
        while running or not all(chain.finished for chain in chains):
            pausing = checkpoint is not None and checkpoint.due()
            if checkpoint is not None and pausing and not running:
                _save(chains, checkpoint)
            if not pausing or not running:
                idle = [
                    n for n, chain in enumerate(chains) if not chain.finished and n not in running.values()
                ]
                running |= {executor.submit(_advance, chains[number], seconds): number for number in idle}
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                chains[running.pop(future)] = future.result()
            bar.update(sum(chain.sweep for chain in chains) - bar.n)
    except KeyboardInterrupt:
        for future in running:
            future.cancel()
        if checkpoint is not None:
            _save(chains, checkpoint)
        raise
    finally:
        bar.close()


def run_chains(chains: list[AnyChain], training: Training, fingerprint: dict[str, Any]) -> list[Arrays]:
    """Each chain's arrays after its last sweep. The list is emptied, to free the chains' memory."""
    if training.checkpoint is not None and (
        saved := training.checkpoint.load(fingerprint | {"prior": chains[0].problem.sampler.prior_digest()})
    ):
        chains[:] = [
            type(old)(old.problem, old.number, within(str(n), saved)) for n, old in enumerate(chains)
        ]
    with ExitStack() as owned:
        executor = training.executor
        if executor is None:
            executor = thread_pool()
            owned.callback(executor.shutdown, cancel_futures=True)
        _drive(chains, executor, training)
    return [chains.pop(0).arrays() for _ in range(len(chains))]
