"""How one run trains a model. It is all checked before any text is read."""

from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any, NamedTuple

from jaxlm.errors import InputError
from jaxlm.limits import require_integer
from jaxlm.text.reading import FilePath
from jaxlm.text.sources import Layout, Sentences


class Training(NamedTuple):
    """The keywords of `LanguageModel.fit`, which describes them."""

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
    checkpoint: FilePath | None = None
    resume: bool = False
    progress: bool = False
    executor: Executor | None = None

    def check(self) -> None:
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
            raise InputError("a `prior` of your own is sampled by NUTS, not Gibbs")
        if self.move not in ("slice", "gibbs"):
            raise InputError(f"`move` must be slice or gibbs, not {self.move!r}")
        if self.resume and self.checkpoint is None:
            raise InputError("`resume` needs a checkpoint")

    @property
    def layout(self) -> Layout:
        return Layout(self.encoding, self.ids, self.counts)

    def schedule(self, usual: "Effort") -> "Schedule":
        """With a model's `usual` effort for whatever was not given."""
        sweeps, burn_in = self.sweeps or usual.sweeps, self.burn_in
        if burn_in is None:
            burn_in = min(sweeps // 2, max(sweeps - (self.samples or 1), 0))
        if burn_in >= sweeps:
            raise InputError(f"`burn_in={burn_in}` leaves none of the {sweeps} sweeps to keep")
        samples = self.samples or min(usual.samples, sweeps - burn_in)
        return Schedule(*map(int, (sweeps, burn_in, samples, self.chains or usual.chains, self.seed)))


class Effort(NamedTuple):
    """What a kind of model spends by default."""

    chains: int
    samples: int  # from each chain
    sweeps: int


@dataclass(frozen=True)
class Schedule:
    """What each chain of a run does. Sweeps count from 1, burn-in included."""

    sweeps: int
    burn_in: int
    samples: int
    chains: int
    seed: int

    def __post_init__(self) -> None:
        require_integer("`seed`", self.seed, 0)
        require_integer("`chains`", self.chains, 1, 4096)
        require_integer("`sweeps`", self.sweeps, 1)
        require_integer("`burn_in`", self.burn_in, 0, self.sweeps - 1)
        require_integer("`samples`", self.samples, 1, self.sweeps - self.burn_in)

    def kept_as(self, sweep: int) -> int | None:
        """Which sample the state after this sweep is, if any. They are evenly spaced up to the end."""
        before, after = (
            (at - self.burn_in) * self.samples // (self.sweeps - self.burn_in) for at in (sweep - 1, sweep)
        )
        return before if sweep > self.burn_in and after > before else None
