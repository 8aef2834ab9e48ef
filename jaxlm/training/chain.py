"""A Markov chain that alternates a sweep of the sampler with a hyperparameter step in JAX."""

import threading
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, ClassVar, Generic, NamedTuple, Protocol, Self, TypeVar

import numpy as np

from jaxlm.files.flat import Arrays
from jaxlm.machine import side_by_side
from jaxlm.maths.samplers import HyperSampler, HyperState
from jaxlm.training.options import Schedule
from jaxlm_reference.hpylm import new_rng
from jaxlm_reference.records import Array, Statistics

_LARGEST_TRACED_SITE = 64  # a site with a value for each context would dwarf the model


class Progress(NamedTuple):
    """The part of a chain's state that every kind of model has."""

    hyper: HyperState  # before the first sweep, just the first values
    sweep: int = 0
    rng: Array | None = None  # the sampler's
    trace: dict[str, Array] = {}  # noqa: RUF012 - each (sweeps, ...)


class Problem(Protocol):
    """What all chains of a run share."""

    @property
    def schedule(self) -> Schedule: ...

    @property
    def sampler(self) -> HyperSampler: ...


class ChainState(Protocol):
    """A typed record, from which a chain is rebuilt exactly."""

    @property
    def progress(self) -> Progress: ...


P = TypeVar("P", bound=Problem)
S = TypeVar("S", bound=ChainState)


class Chain(ABC, Generic[P, S]):
    """It sleeps as its state until its first step, wherever that runs: so it travels and resumes exactly."""

    stream: ClassVar[int]  # keeps the random numbers of different kinds of chain apart

    def __init__(self, problem: P, number: int, state: S) -> None:
        self.problem, self.number = problem, number
        self.hyper, self.sweep = state.progress.hyper, state.progress.sweep
        self.lock = threading.Lock()  # held while it moves
        self._asleep: S | None = state

    def trace(self) -> Arrays:
        if self._asleep is not None:
            return self._asleep.progress.trace
        return {name: np.array(values) for name, values in self._trace.items()}

    def state(self) -> S:
        return self._asleep or self._save(Progress(self.hyper, self.sweep, self.rng, self.trace()))

    def asleep(self, state: S | None = None) -> Self:
        """This chain, or this chain at another state, without its working memory."""
        return type(self)(self.problem, self.number, state or self.state())

    def step(self) -> None:
        """One sweep and its hyperparameter step, on the CPU."""
        step_together([self])

    def _begin_step(self) -> Statistics:
        from jaxlm.maths.numerics.jax_settings import on_device

        with on_device():
            if self._asleep is not None:
                self._wake(self._asleep)
            return self._sweep()

    def _end_step(self, hyper: HyperState) -> None:
        self.hyper = hyper
        self._use_hyperparameters()
        for name, value in self._trace_row().items():
            self._trace[name].append(value)
        self.sweep += 1
        if (sample := self.problem.schedule.kept_as(self.sweep)) is not None:
            self._keep(sample)

    def _wake(self, state: S) -> None:
        _, _, rng, trace = state.progress
        self.rng = self._seed(0) if rng is None else rng.copy()
        self._trace = defaultdict(list, {name: list(past) for name, past in trace.items()})
        self._restore(state)
        if not self.sweep:
            self.hyper = self._started(self.problem.sampler, self.hyper, self._statistics(), 1)
        self._asleep = None

    def _seed(self, purpose: int) -> Array:
        schedule = self.problem.schedule
        return new_rng(self.stream + (schedule.generation << 8), self.number, purpose, schedule.seed)

    def _started(
        self, sampler: HyperSampler, first: HyperState, statistics: Statistics, purpose: int
    ) -> HyperState:
        started = sampler.start(statistics, int(self._seed(purpose)[0]))
        return started._replace(discount=first.discount, strength=first.strength)

    def _trace_row(self) -> Arrays:
        """What this sweep records. "log_joint" lacks the dishes at the root, which each kind adds."""
        row = {
            name: value
            for name, value in self.hyper.reported().items()
            if value.size <= _LARGEST_TRACED_SITE or "/" not in name
        }
        return row | {"log_joint": np.asarray(self.hyper.log_likelihood)}

    @abstractmethod
    def _restore(self, state: S) -> None:
        """Build the sampler's state."""

    @abstractmethod
    def _save(self, progress: Progress) -> S: ...

    @abstractmethod
    def _statistics(self) -> Statistics:
        """Of the seating whose hyperparameters are `hyper`."""

    @abstractmethod
    def _sweep(self) -> Statistics:
        """Move the sampler's state, and return `_statistics`."""

    @abstractmethod
    def _use_hyperparameters(self) -> None: ...

    @abstractmethod
    def _keep(self, sample: int) -> None: ...


def step_together(chains: Sequence[Chain[Any, Any]], device: str = "cpu") -> None:
    """One sweep of chains of one problem, with all their hyperparameters in one call."""
    from jaxlm.maths.numerics.jax_settings import on_device

    problem, sweep = chains[0].problem, chains[0].sweep
    seatings = side_by_side(Chain._begin_step, chains)
    with on_device(device):
        states = problem.sampler.step_chains(
            [chain.hyper for chain in chains], seatings, sweep, problem.schedule.burn_in
        )
    for chain, state in zip(chains, states, strict=True):
        chain._end_step(state)
