"""The HPYLM's chain."""

from typing import NamedTuple

import numpy as np

from jaxlm.models.arrays import Arrays, under, within
from jaxlm.models.chain import Chain, HyperSampler
from jaxlm.models.settings import Schedule
from jaxlm_reference.counts import Counts, blank_like, store
from jaxlm_reference.index import Trie
from jaxlm_reference.packing import restore_tables, shared_tables
from jaxlm_reference.records import Array, Hyperparameters
from jaxlm_reference.seating import Seating, empty_seating
from jaxlm_reference.snapshot import groups_of
from jaxlm_reference.sweep import Visits, seat, sweep


class PlainProblem(NamedTuple):
    trie: Trie
    customers: Array  # (nodes,) int32: the text's tokens at each dish
    seated: Array | None  # likewise: those that a model being trained further has seated already
    visits: Visits
    dishes: Counts  # the shape of a chain's samples
    restaurants: Counts
    group: Array  # as in Snapshot
    group_depth: Array  # (groups,)
    base: Array
    sampler: HyperSampler
    schedule: Schedule


class PlainChain(Chain[PlainProblem]):
    stream = 0

    def _unpack(self, arrays: Arrays, hyper: Hyperparameters) -> Seating:
        problem = self.problem
        groups = groups_of(problem.trie, problem.group)
        tokens = int(problem.customers.sum())
        self.seating = empty_seating(problem.trie.lookup, groups, hyper, problem.base[:-1], self.rng, tokens)
        seated = problem.customers if self.sweep else problem.seated
        if seated is not None:
            restore_tables(self.seating, seated, arrays["tables"])
        if not self.sweep:
            seat(self.seating, problem.customers if seated is None else problem.customers - seated)
        self._dishes = self._samples(problem.dishes, within("dishes", arrays))
        self._restaurants = self._samples(problem.restaurants, within("restaurants", arrays))
        blank = np.zeros((2, len(hyper.discount), problem.schedule.samples))
        self._values = np.array(arrays.get("values", blank))
        return self.seating

    @staticmethod
    def _samples(shape: Counts, kept: Arrays) -> Counts:
        return Counts(shape.row, kept["narrow"].copy(), kept["wide"].copy()) if kept else blank_like(shape)

    def _pack(self) -> Arrays:
        packed = {"tables": shared_tables(self.seating), "values": self._values}
        for name, counts in (("dishes", self._dishes), ("restaurants", self._restaurants)):
            packed |= under(name, {"narrow": counts.narrow, "wide": counts.wide})
        return packed

    def _move(self) -> Seating:
        sweep(self.seating, self.problem.visits)
        return self.seating

    def _keep(self, sample: int) -> None:
        store(self._dishes, sample, self.seating.dishes)
        store(self._restaurants, sample, self.seating.restaurants)
        self._values[:, :, sample] = self.seating.discount, self.seating.strength

    def _observe(self, seating: Seating) -> Arrays:
        row, depth = super()._observe(seating), self.problem.group_depth
        if len(self.problem.group):
            order = len(self.problem.trie.levels) - 2
            contexts = np.maximum(np.bincount(depth, minlength=order), 1)
            row |= {name: np.bincount(depth, row[name], order) / contexts for name in Hyperparameters._fields}
        return row
