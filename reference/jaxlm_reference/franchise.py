"""The sampler as a part for other models: a franchise that grows, over a base measure of your own."""

import itertools
from collections.abc import Hashable, Sequence, Sized
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from jaxlm_reference import events
from jaxlm_reference import seating as seats
from jaxlm_reference.errors import InputError
from jaxlm_reference.records import Array, Hyperparameters, Statistics, in_range
from jaxlm_reference.seating import ADDED, NOT_RECORDING, Seating
from jaxlm_reference.summary import statistics_of
from jaxlm_reference.support.index import NONE, ROOT, index_of, only_root
from jaxlm_reference.support.invariants import table_sizes
from jaxlm_reference.support.rng import new_rng


class BaseMeasure(Protocol):
    """It may change at any time. If it also has `begin`, `commit` and `rollback`, it joins in those."""

    def prob(self, word: Any) -> float: ...

    def opened(self, word: Any) -> None:
        """A table at the root was opened, so this word was drawn from the base measure."""

    def closed(self, word: Any) -> None: ...


@dataclass(frozen=True)
class Uniform:
    """A fixed base measure over this many types."""

    types: int

    def prob(self, word: object) -> float:
        """The same for every word."""
        return 1 / self.types

    def opened(self, word: object) -> None:
        """It keeps no counts, and so ignores tables."""

    closed = opened


_unseeded = itertools.count()


class Franchise:
    """A hierarchy of Pitman-Yor restaurants, to build a model of your own on.

    Words are any hashable values, and new ones may come at any time. A context is a list of them, oldest
    first, of which the last `order - 1` count. `discount` and `strength` have a value for each depth, root
    first, and so give the order. `base` is the base measure: `Uniform(types)`, or your own `BaseMeasure`.
    Without a `seed`, each franchise that a program makes takes the next of a fixed series of streams.
    """

    def __init__(
        self, discount: Sequence[float], strength: Sequence[float], base: BaseMeasure, seed: int | None = None
    ) -> None:
        if not isinstance(discount, Sized) or not np.ndim(discount) or not len(discount):
            raise InputError(
                f"discount needs a value for each depth, root first, as in [0.5, 0.5]: not {discount!r}"
            )
        if not all(hasattr(base, method) for method in ("prob", "opened", "closed")):
            raise InputError("a base needs the methods prob, opened and closed, as Uniform(types) has")
        self.order, self.base = len(discount), base
        self.ids: dict[Hashable, int] = {}
        hyper = _checked(discount, strength, self.order)
        rng = new_rng(0, next(_unseeded)) if seed is None else new_rng(seed)
        self.seating = seats.empty_seating(
            index_of(only_root()), self.order, np.zeros(1), hyper, np.zeros(0), rng, 0
        )

    def reserve(self, changes: int, words: int = 0) -> Seating:
        """Make room for this many more adds and removes, of word ids below `words`.

        Returns the state for `events` to work on, which replaces any that was returned before.
        """
        self.seating = events.reserve(self.seating, changes, words)
        return self.seating

    def _encode(self, context: Sequence[Hashable], *word: Hashable) -> Array:
        if isinstance(context, str | bytes) and context:
            raise InputError(
                f"a context is a list of words: pass [{context!r}], or list({context!r}) for its letters"
            )
        words = [*context[max(len(context) - self.order + 1, 0) :], *word]
        ids = np.array([self.ids.setdefault(each, len(self.ids)) for each in words], np.int32)
        self.reserve(1, len(self.ids))
        return ids

    def prob(self, word: Hashable, context: Sequence[Hashable] = ()) -> float:
        """p(word | context) in the present seating."""
        ids = self._encode(context, word)
        return events.prob(self.seating, ids[:-1], int(ids[-1]), float(self.base.prob(word)))

    def add(self, word: Hashable, context: Sequence[Hashable] = ()) -> None:
        """Seat one customer, at a table drawn from its conditional."""
        ids = self._encode(context, word)
        opened = events.add(self.seating, ids[:-1], int(ids[-1]), float(self.base.prob(word)))
        if opened:
            self.base.opened(word)

    def remove(self, word: Hashable, context: Sequence[Hashable] = ()) -> None:
        """Take out one customer that `add` seated. Raises KeyError if there is none."""
        ids = self._encode(context, word)
        if events.remove(self.seating, ids[:-1], int(ids[-1])):
            self.base.closed(word)

    def begin(self) -> None:
        """Start a block of changes, which ends in `commit` or `rollback`."""
        if self.seating.recorded[0] != NOT_RECORDING:
            raise RuntimeError("a block has begun already")
        if hasattr(self.base, "begin"):
            self.base.begin()
        seats.begin(self.seating)

    def _end_block(self, ending: str) -> None:
        if self.seating.recorded[0] == NOT_RECORDING:
            raise RuntimeError("no block has begun")
        if hasattr(self.base, ending):
            getattr(self.base, ending)()

    def commit(self) -> None:
        """Keep every change since `begin`."""
        self._end_block("commit")
        seats.commit(self.seating)

    def rollback(self) -> None:
        """Restore every table exactly. A base with no `rollback` is told of each root table undone."""
        self._end_block("rollback")
        undone = self.seating.journal[: self.seating.recorded[0]][::-1].tolist()
        events.undo(self.seating)
        if not hasattr(self.base, "rollback"):
            self._tell_undone(undone)

    def _tell_undone(self, changes: list[tuple[int, int, int]]) -> None:
        grams = self.seating.lookup.grams
        at_root = [
            (dish, change)
            for dish, size, change in changes
            if size != ADDED and min(size, size + change) == 0 and grams[dish].prefix == ROOT
        ]
        words = list(self.ids) if at_root else []
        for dish, change in at_root:
            (self.base.closed if change > 0 else self.base.opened)(words[grams[dish].word])

    def set_hyperparameters(self, discount: Sequence[float], strength: Sequence[float]) -> None:
        """One value for each group: the depths, and then each restaurant that `own_group` set apart."""
        seats.set_hyperparameters(self.seating, _checked(discount, strength, len(self.seating.discount)))

    def own_group(self, context: Sequence[Hashable], discount: float, strength: float) -> int:
        """Give one restaurant hyperparameters of its own. Returns their group."""
        own, ids = _checked([discount], [strength], 1), self._encode(context)
        seating = self.seating
        seating.restaurants[events.restaurant_for(seating, ids)].group = len(seating.discount)
        self.seating = seating._replace(
            discount=np.append(seating.discount, own.discount),
            strength=np.append(seating.strength, own.strength),
        )
        return len(seating.discount)

    def statistics(self) -> Statistics:
        """What the JAX layer needs to sample the hyperparameters."""
        return statistics_of(self.seating)

    def tables(self, word: Hashable, context: Sequence[Hashable] = ()) -> list[int]:
        """The sizes of the word's tables in this very context, largest first."""
        ids = self._encode(context, word)
        dish = events.find_dish(self.seating, ids[:-1], int(ids[-1]))
        return [] if dish == NONE else table_sizes(self.seating, dish)


def _checked(discount: Any, strength: Any, groups: int) -> Hyperparameters:
    try:
        d, theta = (np.array(np.broadcast_to(np.array(each, float), groups)) for each in (discount, strength))
    except (TypeError, ValueError):
        raise InputError(f"discount and strength need {groups} numbers each") from None
    if not in_range(d, theta).all():
        raise InputError("a discount must be at least 0 and below 1, and a strength above minus the discount")
    return Hyperparameters(d, theta)
