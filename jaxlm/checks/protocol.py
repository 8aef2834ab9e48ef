"""What the checks ask of a sampler."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from numpy.typing import ArrayLike

from jaxlm.checks.exact import Context, Event, Sentences
from jaxlm.checks.sequential import SWEEPS
from jaxlm.maths.samplers import Prior
from jaxlm_reference.records import Array, Hyperparameters


class Unsupported(NotImplementedError):
    """The sampler lacks an optional method, which the message names. Checks that need it are skipped."""


class Checkable:
    """What every sampler under test has."""

    burn_in = 30  # sweeps that are discarded after each start; any adaptation must end within them
    first_look = SWEEPS  # sweeps on each tiny corpus before its chain is first tested

    @property
    def name(self) -> str:
        """The heading of the report."""
        return type(self).__name__


class Seated(Checkable, ABC):
    """What an HPYLM sampler has, whether it is started on events or on sentences."""

    order: int
    prior: Prior | Hyperparameters = Prior()  # `Hyperparameters` if the sampler holds them fixed

    @abstractmethod
    def sweep(self) -> tuple[ArrayLike, ArrayLike]:
        """Resample the seating and the hyperparameters. Return the discounts and strengths, root first."""

    def seating(self) -> Mapping[Event, tuple[int, int]]:
        """Optional: (customers, tables) for each (context, word) at every depth."""
        raise Unsupported("seating")

    def prob(self, context: Context, word: int) -> float:
        """Optional: p(word | context) in the present state."""
        raise Unsupported("prob")


class Sampler(Seated):
    """An HPYLM sampler over the words 0 to `vocabulary - 1`, under a uniform base measure.

    No word is special. Every context that the checks pass in has `order - 1` words, oldest first.
    """

    vocabulary: int

    @abstractmethod
    def start(self, events: Sequence[Event], seed: int) -> None:
        """Forget everything, and begin a new chain on these (context, word) pairs."""

    def clear(self) -> None:
        """Optional: drop every event and customer, and keep the hyperparameters and all else."""
        raise Unsupported("clear")

    def add(self, context: Context, word: int) -> None:
        """Optional: after `clear`, seat one more event, which later sweeps then visit."""
        raise Unsupported("add")


class SentenceSampler(Seated):
    """An HPYLM sampler that is given whole sentences, and runs its own training loop on them.

    Ids 0 and 1 are `<s>` and `</s>`, and a text's words run from 2 with no gap. The base measure should be
    uniform over those words, `</s>` and `unseen` others.
    """

    unseen = 0  # 1 if the model has an `<unk>`
    padded = False  # whether a sentence begins with `order - 1` copies of `<s>`, and not with one

    @abstractmethod
    def start(self, sentences: Sentences, seed: int) -> None:
        """Forget everything, and begin a new chain on these sentences, given without their boundaries."""


class LatentModel(NamedTuple):
    """An LWLM. Ids 0 and 1 are `<s>` and `</s>`."""

    order: int
    discount: Array  # (order,) root first
    strength: Array  # (order,)
    base: Array  # (words,) of the latent words, with no mass on `<s>`
    emission_discount: float
    emission_strength: float
    emission_base: Array  # (words,) with no mass on `<s>` or `</s>`


class LatentSampler(Checkable, ABC):
    """An LWLM sampler whose model has a handful of words.

    It holds the hyperparameters at the model's values, except those for which it declares a prior.
    """

    model: LatentModel
    prior: Prior | None = None  # of the transitions' discount and strength at each depth
    emission_prior: Prior | None = None

    @abstractmethod
    def start(self, sentences: Sentences, seed: int) -> None:
        """Forget everything, and begin a new chain on these sentences, given without their boundaries."""

    @abstractmethod
    def sweep(self) -> ArrayLike:
        """Resample. Return the latent word of every token but the boundaries, in reading order."""

    def hyperparameters(self) -> tuple[ArrayLike, ArrayLike]:
        """Optional: the present discounts and strengths, each root first and with the emission's last."""
        raise Unsupported("hyperparameters")
