"""Fill an index from text, and put it in level order."""

import bisect
from collections.abc import Callable

import numpy as np

from jaxlm_reference.records import Array, Lines
from jaxlm_reference.support.index import (
    GRAM,
    ROOT,
    Index,
    Trie,
    extend,
    index_of,
    lengthened,
    prefetch_edge,
    used,
    with_room,
)
from jaxlm_reference.support.jit import kernel

_BLOCK = 1 << 18


@kernel
def _lengthen(index: Index, lines: Lines, nodes: Array, size: int, start: int, stop: int) -> None:
    """Move each position from its n-gram of `size - 1` words to that of `size`, if its line reaches so far.

    Going backwards leaves the neighbour's shorter n-gram in place, and no look-up waits for another.
    """
    line = np.searchsorted(lines.bounds, stop)
    for position in range(stop - 1, start - 1, -1):
        while lines.bounds[line] > position:
            line -= 1
        if position > 16:
            prefetch_edge(index, nodes[position - 17], lines.words[position - 16])
        if position - lines.bounds[line] >= size - 1:
            nodes[position] = extend(index, nodes[position - 1] if size > 1 else ROOT, lines.words[position])


def _insert_lines(
    grams: Array, lines: Lines, order: int, watch: Callable[[int], None]
) -> tuple[Array, Array]:
    index, nodes = index_of(grams), np.zeros(len(lines.words), np.int32)
    for size in range(1, order + 1):
        for stop in range(len(nodes), 0, -_BLOCK):
            start = max(stop - _BLOCK, 0)
            watch(int(index.size[0]))
            index = with_room(index, stop - start)
            _lengthen(index, lines, nodes, size, start, stop)
    return used(index), nodes


@kernel
def _counting_sort(keys: Array, ends: Array, members: Array) -> None:
    for key in keys:
        ends[key] += 1
    for key in range(1, len(ends)):
        ends[key] += ends[key - 1]
    for member in range(len(keys) - 1, -1, -1):
        ends[keys[member]] -= 1
        members[ends[keys[member]]] = member


def group_by(keys: Array, groups: int) -> tuple[Array, Array]:
    """Positions sorted by key, and where each key's run starts. `keys` is a column of a record array."""
    starts, members = np.zeros(groups + 1, np.int32), np.empty(len(keys), np.int32)
    _counting_sort(keys, starts, members)
    return starts, members


@kernel
def _breadth_first(starts: Array, children: Array, keep: Array, old_ids: Array) -> None:
    placed = 1
    for parent in old_ids:
        for position in range(starts[parent], starts[parent + 1]):
            if children[position] != ROOT and keep[children[position]]:
                old_ids[placed] = children[position]
                placed += 1


@kernel
def _rename(grams: Array, old_ids: Array, new_ids: Array, renamed: Array) -> None:
    for new, old in enumerate(old_ids):
        new_ids[old] = new
        gram, source = renamed[new], grams[old]
        gram.prefix, gram.word, gram.suffix = new_ids[source.prefix], source.word, new_ids[source.suffix]


def level_order(grams: Array, keep: Array | None = None, by_word: bool = False) -> tuple[Array, Array, Array]:
    """The kept n-grams in level order, each new node's old id, and each old node's new id.

    Whatever is kept must have its prefix and suffix kept. Siblings stay in their order, unless `by_word`.
    """
    keep = np.ones(len(grams), np.bool_) if keep is None else keep
    old_ids = np.zeros(np.count_nonzero(keep), np.int32)
    starts, children = group_by(grams["prefix"], len(grams))
    if by_word:
        children = np.argsort(grams["prefix"].astype(np.int64) << 32 | grams["word"]).astype(np.int32)
    _breadth_first(starts, children, keep, old_ids)
    renamed, new_ids = np.empty(len(old_ids), GRAM), np.zeros(len(grams), np.int32)
    _rename(grams, old_ids, new_ids, renamed)
    return renamed, old_ids, new_ids


def index_lines(
    grams: Array,
    vocabulary_size: int,
    lines: Lines,
    order: int,
    watch: Callable[[int], None] = lambda _: None,
) -> tuple[Array, Array, Array]:
    """Add a vocabulary, and every n-gram of the lines, to n-grams in level order.

    Returns them all in level order, the new id of each that was given, and the longest n-gram that ends at
    each word. `watch` hears the number of nodes as it grows, and may raise to stop.
    """
    given, new_words = len(grams), np.arange(levels_of(grams, 1)[2] - 1, vocabulary_size)
    grams = lengthened(grams, given + len(new_words))
    grams["word"][given:] = new_words
    grams, nodes = _insert_lines(grams, lines, order, watch)
    grams, _, new_ids = level_order(grams)
    for start in range(0, len(nodes), _BLOCK):  # in blocks, because NumPy widens its indices
        nodes[start : start + _BLOCK] = new_ids[nodes[start : start + _BLOCK]]
    return grams, new_ids[:given].copy(), nodes


@kernel
def _find_first_dishes(grams: Array, first_dish: Array) -> None:
    node = 1
    for restaurant in range(len(first_dish)):
        while node < len(grams) and grams[node].prefix < restaurant:
            node += 1
        first_dish[restaurant] = node


def levels_of(grams: Array, order: int) -> Array:
    """Where each length starts among n-grams in level order."""
    levels = [0, 1]
    for _ in range(order):
        levels.append(bisect.bisect_left(grams["prefix"], levels[-1], lo=1))
    return np.array(levels)


def trie_of(index: Index, order: int) -> Trie:
    """The trie of a full index that is already in level order."""
    grams = index.grams
    levels = levels_of(grams, order)
    first_dish = np.empty(levels[order] + 1, np.int32)
    _find_first_dishes(grams, first_dish)
    return Trie(index, first_dish, levels)


def depths(levels: Array) -> Array:
    """The depth of each node below `levels[-1]`."""
    return np.repeat(np.arange(len(levels) - 1, dtype=np.int32), np.diff(levels))
