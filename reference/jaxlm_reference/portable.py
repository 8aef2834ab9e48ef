"""A snapshot as plain arrays, and back. Kernels check no bounds, so arrays from outside are checked here."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxlm_reference.counts import Counts
from jaxlm_reference.index import GRAM, ROOT, Index, unigram, with_slots
from jaxlm_reference.invariants import require
from jaxlm_reference.jit import kernel
from jaxlm_reference.ordering import levels_of, trie_of
from jaxlm_reference.records import Array
from jaxlm_reference.snapshot import Snapshot, snapshot_of


def plain_grams(grams: Array) -> Array:
    """(nodes, 3) uint32, in the same memory."""
    return grams.view(np.uint32).reshape(-1, 3)


def named_grams(plain: Array) -> Array:
    return plain.view(GRAM).reshape(-1)


def to_arrays(snapshot: Snapshot) -> dict[str, Array]:
    arrays = {"grams": plain_grams(snapshot.trie.lookup.grams), "slots": snapshot.trie.lookup.slots}
    for name, counts in (("dishes", snapshot.dishes), ("restaurants", snapshot.restaurants)):
        arrays |= {f"{name}/{field}": array for field, array in counts._asdict().items()}
    return arrays | {name: getattr(snapshot, name) for name in ("group", "discount", "strength", "base")}


def shaped(arrays: Mapping[str, Array], name: str, dtype: Any, *shape: int | None) -> Array:
    """The named array, provided that it has this type and shape. None stands for any length."""
    require(name in arrays, f"{name} is missing")
    array = arrays[name]
    fits = array.ndim == len(shape) and all(
        want in (None, got) for want, got in zip(shape, array.shape, strict=True)
    )
    require(fits and array.dtype == dtype, f"{name} has the wrong type or shape")
    return np.require(array, requirements=("C", "A", "W"))  # as the kernels were compiled for


def all_within(array: Array, low: float, high: float) -> bool:
    """Whether low <= every value < high."""
    return array.size == 0 or bool(low <= array.min() and array.max() < high)


def checked_tables(arrays: Mapping[str, Array], name: str, snapshot: Snapshot) -> Array:
    """A chain's last shared tables, provided that their dishes are the snapshot's."""
    rows = shaped(arrays, name, np.int32, None, 3)
    require(all_within(rows[:, 0], 1, len(snapshot.dishes.row)), f"{name} name a dish that does not exist")
    return rows


@kernel
def _is_in_level_order(grams: Array, levels: Array, words: int) -> bool:
    sound = grams[ROOT].prefix == ROOT and grams[ROOT].suffix == ROOT
    for length in range(1, len(levels) - 1):
        low, high = levels[length - 1], levels[length]
        for node in range(high, levels[length + 1]):
            gram = grams[node]
            sound &= (grams[node - 1].prefix <= gram.prefix) & (low <= gram.prefix) & (gram.prefix < high)
            sound &= (low <= gram.suffix) & (gram.suffix < high) & (gram.word < words)
    for word in range(words):
        sound &= grams[unigram(word)].word == word
    return sound


@kernel
def _slots_are_sound(index: Index) -> bool:
    largest, empty = 0, 0
    for slot in index.slots:
        largest, empty = max(largest, slot & index.id_mask), empty + (slot == 0)
    return largest < index.size[0] and empty > 0


@kernel
def _tables_fit(rows: Array) -> bool:
    sound = True
    for row in range(len(rows)):
        for sample in range(rows.shape[2]):
            sound &= (rows[row, 1, sample] >= 0) & (rows[row, 1, sample] <= rows[row, 0, sample])
    return sound


def _counts(arrays: Mapping[str, Array], name: str, nodes: int, samples: int) -> Counts:
    row = shaped(arrays, f"{name}/row", np.int32, nodes)
    narrow = shaped(arrays, f"{name}/narrow", np.uint8, None, 2, samples)
    wide = shaped(arrays, f"{name}/wide", np.int32, None, 2, samples)
    require(
        len(narrow) and all_within(row, -len(wide), len(narrow)), f"{name} name a row that does not exist"
    )
    require(_tables_fit(narrow) and _tables_fit(wide), f"{name} have more tables than customers")
    return Counts(row, narrow, wide)


def from_arrays(arrays: Mapping[str, Array], order: int, words: int) -> Snapshot:
    """Raises BrokenInvariant unless every kernel can use the result without leaving its arrays."""
    grams = named_grams(shaped(arrays, "grams", np.uint32, None, 3))
    require(len(grams) > words, "unigrams are missing")
    levels = levels_of(grams, order)
    require(
        (np.diff(levels) >= 0).all() and levels[2] == words + 1 and levels[-1] == len(grams), "bad levels"
    )
    require(_is_in_level_order(grams, levels, words), "the n-grams are not in level order")
    index = with_slots(grams, shaped(arrays, "slots", np.uint32, 2 * len(grams)), len(grams))
    require(_slots_are_sound(index), "the hash table names a node that does not exist")

    discount = shaped(arrays, "discount", np.float64, None, None)
    (groups, samples), restaurants = discount.shape, int(levels[order])
    strength = shaped(arrays, "strength", np.float64, groups, samples)
    require(samples and all_within(discount, 0, 1), "a discount is out of range")
    require((strength > -discount) & (strength < np.inf), "a strength is out of range")
    group, base = shaped(arrays, "group", np.int32, None), shaped(arrays, "base", np.float64, words + 1)
    by_context = len(group) == restaurants and all_within(group, 0, groups)
    require(by_context or (len(group), groups) == (0, order), "a restaurant has no hyperparameters")
    require(all_within(base, 0, 1.5), "the base measure is out of range")
    counts = (
        _counts(arrays, "dishes", len(grams), samples),
        _counts(arrays, "restaurants", restaurants, samples),
    )
    return snapshot_of(trie_of(index, order), *counts, group, discount, strength, base)
