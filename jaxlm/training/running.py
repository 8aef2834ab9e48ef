"""Run chains side by side on an executor, a slice of time at a go. The slices do not affect the result."""

import time
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from typing import Any

from tqdm import tqdm

from jaxlm.machine import thread_pool
from jaxlm.training.chain import Chain
from jaxlm.training.checkpoint import Checkpoint
from jaxlm.training.options import Training

# A chain on another process travels there and back for each slice, so those slices are long.
_LOCAL_SECONDS, _REMOTE_SECONDS = 0.25, 60.0

Chains = list[Chain[Any, Any]]


def _advance(chain: Chain[Any, Any], seconds: float) -> Chain[Any, Any]:
    deadline = time.monotonic() + seconds
    with chain.lock:
        chain.step()
        while not chain.finished and time.monotonic() < deadline:
            chain.step()
    return chain


def _drive(chains: Chains, executor: Executor, checkpoint: Checkpoint | None, progress: bool) -> None:
    seconds = _LOCAL_SECONDS if isinstance(executor, ThreadPoolExecutor) else _REMOTE_SECONDS
    running = dict[Future[Chain[Any, Any]], int]()
    total, done = sum(chain.problem.schedule.sweeps for chain in chains), sum(chain.sweep for chain in chains)
    bar = tqdm(total=total, initial=done, unit="sweep", smoothing=0, disable=None if progress else True)
    try:
        while running or not all(chain.finished for chain in chains):
            pausing = checkpoint is not None and checkpoint.due()
            if checkpoint is not None and pausing and not running:
                checkpoint.save(chains)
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
            checkpoint.save(chains)
        raise
    finally:
        bar.close()


def run_chains(chains: Chains, training: Training, fingerprint: dict[str, Any]) -> None:
    """Replace each chain of the list by itself after its last sweep, asleep."""
    checkpoint = None
    if training.checkpoint is not None:
        prior = chains[0].problem.sampler.prior_digest()
        checkpoint = Checkpoint(training.checkpoint, fingerprint | {"prior": prior})
        chains[:] = checkpoint.resumed(chains)
    with ExitStack() as owned:
        executor = training.executor
        if executor is None:
            executor = thread_pool()
            owned.callback(executor.shutdown, cancel_futures=True)
        _drive(chains, executor, checkpoint, training.progress)
    for number in range(len(chains)):
        chains[number] = chains[number].asleep()
