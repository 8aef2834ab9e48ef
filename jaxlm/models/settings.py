"""What a model is, and how one run trains it. Both are checked before any text is read."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, Protocol

import numpy as np

from jaxlm.errors import InputError
from jaxlm.limits import MAX_ORDER, require_integer
from jaxlm.maths.ranges import checked_fixed
from jaxlm.models.arrays import Arrays
from jaxlm.text.sources import Layout, Sentences


def require_positive(name: str, value: object) -> None:
    if not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise InputError(f"{name} must be a positive number, not {value!r}")


@dataclass(frozen=True)
class Settings:
    """Saved with the model. `discount` and `strength` are fixed values, root first, with None to sample."""

    order: int = 3
    chars: bool = False
    ngrams: bool = False
    vocab_size: int | None = None
    closed: bool = False
    min_count: int = 1
    discount: Sequence[float | None] | None = None
    strength: Sequence[float | None] | None = None
    alpha: float | None = None

    def __post_init__(self) -> None:
        require_integer("`order`", self.order, 1, MAX_ORDER)
        require_integer("`min_count`", self.min_count, 1)
        if self.vocab_size is not None:
            require_integer("`vocab_size`", self.vocab_size, 2, 2**53)
        if self.alpha is not None:
            require_positive("`alpha`", self.alpha)
        fixed = checked_fixed(self.order, self._by_depth(self.discount), self._by_depth(self.strength))
        object.__setattr__(self, "discount", fixed[0])
        object.__setattr__(self, "strength", fixed[1])

    def _by_depth(self, values: Any) -> Any:
        """One value stands for every depth."""
        return tuple(each) * self.order if len(each := np.ravel(np.array(values, object))) == 1 else values


class Checkpoint(Protocol):
    """Where a run keeps its progress. `fingerprint` says what it depends on."""

    def load(self, fingerprint: dict[str, Any]) -> Arrays: ...

    def due(self) -> bool: ...

    def save(self, arrays: Arrays) -> None: ...


@dataclass(frozen=True)
class Training:
    """The keywords of `fit`. Sweeps count from 1, burn-in included."""

    sweeps: int | None = None
    burn_in: int | None = None
    samples: int | None = None
    chains: int | None = None
    seed: int = 0
    hyper: str | None = None
    prior: Callable[..., Any] | None = None
    move: str = "slice"
    valid: Sentences | None = None
    encoding: str = "utf-8"
    ids: bool = False
    counts: bool = False
    executor: Executor | None = None
    progress: bool = False
    checkpoint: Checkpoint | None = None

    def __post_init__(self) -> None:
        require_integer("`seed`", self.seed, 0)
        for name, least, most in (
            ("sweeps", 1, None),
            ("burn_in", 0, None),
            ("samples", 1, None),
            ("chains", 1, 4096),
        ):
            if getattr(self, name) is not None:
                require_integer(f"`{name}`", getattr(self, name), least, most)
        if self.hyper not in (None, "gibbs", "nuts"):
            raise InputError(f"`hyper` must be gibbs or nuts, not {self.hyper!r}")
        if self.hyper == "gibbs" and self.prior is not None:
            raise InputError("a prior of your own is sampled by NUTS, not Gibbs")
        if self.move not in ("slice", "gibbs"):
            raise InputError(f"`move` must be slice or gibbs, not {self.move!r}")

    @property
    def layout(self) -> Layout:
        return Layout(self.encoding, self.ids, self.counts)

    def schedule(self, chains: int, samples: int, sweeps: int = 100) -> "Schedule":
        """With a model's defaults for whatever was not given."""
        sweeps = self.sweeps or sweeps
        burn_in = (
            min(sweeps // 2, max(sweeps - (self.samples or 1), 0)) if self.burn_in is None else self.burn_in
        )
        if burn_in >= sweeps:
            raise InputError(f"`burn_in` {burn_in} leaves none of the {sweeps} sweeps to keep")
        samples = self.samples or min(samples, sweeps - burn_in)
        require_integer("`samples`", samples, 1, sweeps - burn_in)
        return Schedule(*map(int, (sweeps, burn_in, samples, self.chains or chains, self.seed)))


@dataclass(frozen=True)
class Schedule:
    sweeps: int
    burn_in: int
    samples: int
    chains: int
    seed: int

    def kept_as(self, sweep: int) -> int | None:
        """Which sample the state after this sweep is, if any. They are evenly spaced up to the end."""
        before, after = (
            (at - self.burn_in) * self.samples // (self.sweeps - self.burn_in) for at in (sweep - 1, sweep)
        )
        return before if sweep > self.burn_in and after > before else None

    def of_one_chain(self, samples: int) -> "Schedule":
        return replace(self, chains=1, samples=min(samples, self.sweeps - self.burn_in))
