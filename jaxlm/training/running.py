"""Run chains side by side on an executor, a slice of time at a go. The slices do not affect the result."""

import warnings
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from tqdm import tqdm

from jaxlm.errors import CapWarning
from jaxlm.machine import cores, give_back_memory
from jaxlm.maths.diagnostics import worst_of
from jaxlm.training.checkpoint import Checkpoint
from jaxlm.training.options import Schedule, Training
from jaxlm.training.slices import Chains, Slices
from jaxlm_reference.records import Hyperparameters

TARGET_RHAT, TARGET_ESS = 1.01, 400  # of a run until convergence


@dataclass
class _Run:
    chains: Chains
    slices: Slices
    device: str
    in_turn: bool
    checkpoint: Checkpoint | None
    bar: Any

    def _due(self, until: int) -> list[range]:
        """Batches of chains that step together: on a GPU those of one problem, and otherwise one each.

        Of many on this machine, a few at a time run to the end, so that only those take working memory.
        """
        firsts = [n for n, chain in enumerate(self.chains) if self.device == "cpu" or chain.number == 0]
        batches = [range(*ends) for ends in pairwise([*firsts, len(self.chains)])]
        due = [batch for batch in batches if self.chains[batch.start].sweep < until]
        return due[: cores()] if self.in_turn and len(due) >= 2 * cores() else due

    def advance(self, until: int) -> None:
        """Bring every chain to this sweep."""
        chains, checkpoint, running = self.chains, self.checkpoint, dict[Future[Any], range]()
        self.bar.total = until * len(chains)
        try:
            while running or any(chain.sweep < until for chain in chains):
                pausing = checkpoint is not None and checkpoint.due()
                if checkpoint is not None and pausing and not running:
                    checkpoint.save(chains)
                for batch in self._due(until) if not pausing or not running else ():
                    if batch not in running.values():
                        running[self.slices.submit(chains[batch.start : batch.stop], until)] = batch
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    batch = running.pop(future)
                    own = slice(batch.start, batch.stop)
                    chains[own] = self.slices.received(chains[own], future.result())
                    if self.in_turn and chains[batch.start].sweep == until:
                        chains[own] = [chain.asleep() for chain in chains[own]]
                self.bar.update(sum(chain.sweep for chain in chains) - self.bar.n)
        finally:
            for future in running:
                future.cancel()

    def converge(self, schedule: Schedule, most: int) -> None:
        """Go on by stages. Every check is at a sweep fixed beforehand, so a resumed run stops at the same."""
        stage, furthest = schedule.sweeps - schedule.burn_in, max(chain.sweep for chain in self.chains)
        for until in range(schedule.sweeps, most + 1, stage):
            if until >= furthest:
                self.advance(until)
                traces = [chain.trace() for chain in self.chains]
                rhat, ess = worst_of(
                    {
                        name: np.stack([trace[name][schedule.burn_in :] for trace in traces])
                        for name in Hyperparameters._fields
                    }
                )
                worst = f"R-hat {rhat:.3f} and ESS {ess:.0f}"
                self.bar.set_postfix_str(worst)
                if rhat <= TARGET_RHAT and ess >= TARGET_ESS:
                    return
        self.bar.close()
        warnings.warn(
            f"the run met its cap after {until:,} sweeps, with {worst}:"
            f" short of {TARGET_RHAT} and {TARGET_ESS}",
            CapWarning,
            stacklevel=7,
        )


def run_chains(chains: Chains, training: Training, fingerprint: dict[str, Any]) -> None:
    """Replace each chain of the list by itself after its last sweep, asleep."""
    checkpoint, schedule = None, chains[0].problem.schedule
    if training.checkpoint is not None:
        prior = chains[0].problem.sampler.prior_digest()
        checkpoint = Checkpoint(training.checkpoint, fingerprint | {"prior": prior})
        chains[:] = checkpoint.resumed(chains)
    give_back_memory()
    with ExitStack() as owned:
        executor = training.executor
        if executor is None:
            executor = ThreadPoolExecutor(cores())
            owned.callback(executor.shutdown, cancel_futures=True)
        done, hidden = sum(chain.sweep for chain in chains), None if training.progress else True
        bar = tqdm(
            total=schedule.sweeps * len(chains), initial=done, unit="sweep", smoothing=0, disable=hidden
        )
        slices = Slices(executor, training.device)
        in_turn = training.executor is None and not training.until_converged
        run = _Run(chains, slices, training.device, in_turn, checkpoint, owned.enter_context(bar))
        try:
            if training.until_converged:
                run.converge(schedule, training.most_sweeps)
            else:
                run.advance(schedule.sweeps)
        except KeyboardInterrupt:
            if checkpoint is not None:
                checkpoint.save(chains)
            raise
    for number in range(len(chains)):
        chains[number] = chains[number].asleep()
    give_back_memory()
