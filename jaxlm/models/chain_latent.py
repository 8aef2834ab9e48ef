"""The LWLM's chain."""

from typing import NamedTuple

from jaxlm.models.arrays import Arrays, under, within
from jaxlm.models.chain import Chain, HyperSampler
from jaxlm.models.settings import Schedule
from jaxlm_reference.latent.moves import ACCEPTED, PROPOSED, latent_sweep
from jaxlm_reference.latent.state import LatentPrior, Packed, emission_statistics, pack, unpack
from jaxlm_reference.ordering import Lines
from jaxlm_reference.portable import to_arrays
from jaxlm_reference.records import Array, Hyperparameters
from jaxlm_reference.seating import Seating
from jaxlm_reference.snapshot import freeze
from jaxlm_reference.statistics import log_base_mass

SLICE_FLOOR = 1 / 8


class LatentProblem(NamedTuple):
    text: Lines
    emission_base: Array
    floor: float  # of the slice, or EVERY_WORD
    held_sweeps: int  # the emission's hyperparameters keep their first values this long
    emission_sampler: HyperSampler
    sampler: HyperSampler
    schedule: Schedule


class LatentChain(Chain[LatentProblem]):
    """A new chain also needs "emission/discount", "emission/strength" and a `Packed` under "state"."""

    stream = 1

    def _unpack(self, arrays: Arrays, hyper: Hyperparameters) -> Seating:
        problem, self.emission = self.problem, within("emission", arrays)
        emission = Hyperparameters(self.emission["discount"], self.emission["strength"])
        prior = LatentPrior(hyper, emission, problem.emission_base)
        self.state = unpack(Packed(**within("state", arrays)), problem.text, prior, self.rng)
        if not self.sweep:
            first = problem.emission_sampler.start(emission_statistics(self.state), int(self._seed(2)[0]))
            self.emission = first | self.emission
        self._samples = within("samples", arrays)
        return self.state.transitions.seating

    def _pack(self) -> Arrays:
        return (
            under("emission", self.emission)
            | under("state", pack(self.state)._asdict())
            | under("samples", self._samples)
        )

    def _move(self) -> Seating:
        self.state, self._outcomes = latent_sweep(self.state, self.problem.floor)
        self._statistics, seating = emission_statistics(self.state), self.state.emissions.seating
        if self.sweep >= self.problem.held_sweeps:
            self.emission = self.problem.emission_sampler.step(self.emission, self._statistics, self.sweep, 0)
            seating.discount[1:], seating.strength[1:] = self.emission["discount"], self.emission["strength"]
        return self.state.transitions.seating

    def _observe(self, seating: Seating) -> Arrays:
        from jaxlm.maths.likelihood import log_likelihood

        row, discount, strength = (
            super()._observe(seating),
            self.emission["discount"],
            self.emission["strength"],
        )
        emitted = log_likelihood(self._statistics, discount, strength) + log_base_mass(
            self.state.emissions.seating
        )
        return row | {
            "log_joint": row["log_joint"] + emitted,
            "emission_discount": discount[0],
            "emission_strength": strength[0],
            "proposed": self._outcomes[PROPOSED],
            "accepted": self._outcomes[ACCEPTED],
        }

    def _keep(self, sample: int) -> None:
        for name, side in (("transitions", self.state.transitions), ("emissions", self.state.emissions)):
            self._samples |= under(f"{sample}/{name}", to_arrays(freeze(side.seating)))
