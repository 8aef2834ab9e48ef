"""A Markov chain that alternates a sweep of the sampler with a hyperparameter step in JAX."""

import threading
from abc import ABC, abstractmethod
from collections import defaultdict
from typing import Any, Generic, Protocol, TypeVar

import numpy as np

from jaxlm.limits import require_room_for_jax
from jaxlm.maths.ranges import bounds_a_free_discount, with_fixed
from jaxlm.models.arrays import Arrays, under, within
from jaxlm.models.settings import Schedule, Settings
from jaxlm_reference.records import Array, Hyperparameters, Statistics
from jaxlm_reference.rng import new_rng
from jaxlm_reference.seating import Seating
from jaxlm_reference.statistics import log_base_mass, statistics_of

_LARGEST_TRACED_SITE = 64  # a site with a value for each context would dwarf the model


class HyperSampler(Protocol):
    def start(self, statistics: Statistics, seed: int) -> Arrays: ...

    def step(self, state: Arrays, statistics: Statistics, sweep: int, burn_in: int) -> Arrays: ...

    def prior_digest(self) -> str: ...


def hyper_sampler(
    settings: Settings, method: str | None, prior: Any = None, contexts: Any = None
) -> HyperSampler:
    """Gibbs unless NUTS is asked for or needed. Imports wait until here: Gibbs does without NumPyro."""
    require_room_for_jax()
    discount, strength = (
        tuple(values) if values else None for values in (settings.discount, settings.strength)
    )
    beyond_gibbs = prior is not None or bounds_a_free_discount(discount, strength)
    if method == "nuts" or (method is None and beyond_gibbs):
        from jaxlm.maths.nuts import Nuts

        return Nuts(settings.order, prior, contexts, discount, strength)
    from jaxlm.maths.gibbs import Gibbs

    return Gibbs(settings.order, discount, strength)


def first_values(settings: Settings) -> Hyperparameters:
    """Values typical of language, unless they are fixed."""
    strength = with_fixed(np.ones(settings.order), settings.strength)
    return Hyperparameters(with_fixed(np.maximum(0.75, (1 - strength) / 2), settings.discount), strength)


class Problem(Protocol):
    """What all chains of a run share."""

    @property
    def schedule(self) -> Schedule: ...

    @property
    def sampler(self) -> HyperSampler: ...


P = TypeVar("P", bound=Problem)


class Chain(ABC, Generic[P]):
    """It is built from `arrays()`, on its first step, wherever that runs: so it pickles and resumes exactly.

    A new chain's arrays need only "hyper/discount" and "hyper/strength".
    """

    stream: int  # keeps the random numbers of different kinds of chain apart
    hyper: Arrays  # the hyperparameter sampler's state
    _trace: defaultdict[str, list[Array]]

    def __init__(self, problem: P, number: int, arrays: Arrays) -> None:
        self.problem, self.number = problem, number
        self.sweep = int(arrays.get("sweep", 0))
        self.lock = threading.Lock()  # held while it moves
        self._asleep: Arrays | None = arrays

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.problem, self.number, self.arrays())

    @property
    def finished(self) -> bool:
        return self.sweep == self.problem.schedule.sweeps

    def step(self) -> None:
        from jaxlm.maths.scope import on_cpu

        with on_cpu():
            self._step()

    def _step(self) -> None:
        if self._asleep is not None:
            self._wake(self._asleep)
        seating, schedule = self._move(), self.problem.schedule
        self.hyper = self.problem.sampler.step(
            self.hyper, statistics_of(seating), self.sweep, schedule.burn_in
        )
        seating.discount[:], seating.strength[:] = self.hyper["discount"], self.hyper["strength"]
        for name, value in self._observe(seating).items():
            self._trace[name].append(value)
        self.sweep += 1
        if (sample := schedule.kept_as(self.sweep)) is not None:
            self._keep(sample)

    def arrays(self) -> Arrays:
        if self._asleep is not None:
            return self._asleep
        trace = {name: np.array(values) for name, values in self._trace.items()}
        common = {"sweep": np.array(self.sweep), "rng": self.rng}
        return common | under("hyper", self.hyper) | under("trace", trace) | self._pack()

    def _wake(self, arrays: Arrays) -> None:
        self.rng = arrays["rng"].copy() if self.sweep else self._seed(0)
        self.hyper = within("hyper", arrays)
        self._trace = defaultdict(list, {name: list(past) for name, past in within("trace", arrays).items()})
        seating = self._unpack(arrays, Hyperparameters(self.hyper["discount"], self.hyper["strength"]))
        if not self.sweep:
            self.hyper = (
                self.problem.sampler.start(statistics_of(seating), int(self._seed(1)[0])) | self.hyper
            )
        self._asleep = None

    def _seed(self, purpose: int) -> Array:
        return new_rng(self.stream, self.number, purpose, self.problem.schedule.seed)

    def _observe(self, seating: Seating) -> Arrays:
        """This sweep's row of the trace."""
        sites = {
            name: value
            for name, value in within("site", self.hyper).items()
            if value.size <= _LARGEST_TRACED_SITE
        }
        named = {
            name: self.hyper[name] for name in ("discount", "strength", "diverged") if name in self.hyper
        }
        return (
            named
            | under("site", sites)
            | {"log_joint": self.hyper["log_likelihood"] + log_base_mass(seating)}
        )

    @abstractmethod
    def _unpack(self, arrays: Arrays, hyper: Hyperparameters) -> Seating:
        """Build the sampler's state, and return the seating whose hyperparameters are sampled."""

    @abstractmethod
    def _pack(self) -> Arrays: ...

    @abstractmethod
    def _move(self) -> Seating:
        """Sweep, and return that seating."""

    @abstractmethod
    def _keep(self, sample: int) -> None: ...
