"""Split lines of UTF-8 into tokens and number the distinct ones, with no Python object for each token."""

from typing import NamedTuple

import numpy as np

from jaxlm_reference.records import Array
from jaxlm_reference.support.index import lengthened
from jaxlm_reference.support.jit import Id, as_int64, inline, kernel, record
from jaxlm_reference.support.rng import scramble

# White space is that of `str.split`. What takes several bytes is replaced first.
_IS_SPACE = np.array([code < 128 and chr(code).isspace() for code in range(256)])
_WIDE_SPACES = [character for character in map(chr, range(128, 0x3001)) if character.isspace()]
_NEWLINE = ord("\n")

# A token of up to 8 bytes is its own key, as text holds no NUL. A longer one's key is a hash.
_SLOT = record(key=np.uint64, size=Id, number=Id)
_WHOLE_KEY = 8


class _Table(NamedTuple):
    slots: Array  # (a power of two,) _SLOT: empty where the size is 0
    spellings: Array  # uint8: each distinct token, and a newline
    starts: Array  # (len(slots) / 2 + 1,) int64: of each in `spellings`, and of the next to come
    met: Array  # (1,) int64: how many they are


@inline
def _is_spelt(table: _Table, number: int, token: Array) -> bool:
    start, differences = table.starts[number], 0
    for position in range(len(token)):
        differences += table.spellings[start + position] != token[position]
    return differences == 0


@inline
def _number(table: _Table, token: Array, key: np.uint64) -> int:
    place = as_int64(scramble(key) >> np.uint64(1)) & (len(table.slots) - 1)
    while table.slots[place].size != 0:
        slot = table.slots[place]
        if (
            slot.key == key
            and slot.size == len(token)
            and (len(token) <= _WHOLE_KEY or _is_spelt(table, slot.number, token))
        ):
            return as_int64(slot.number)
        place = (place + 1) & (len(table.slots) - 1)
    number, slot = table.met[0], table.slots[place]
    slot.key, slot.size, slot.number, start = key, len(token), number, table.starts[number]
    for position in range(len(token)):
        table.spellings[start + position] = token[position]
    table.spellings[start + len(token)], table.starts[number + 1] = _NEWLINE, start + len(token) + 1
    table.met[0] += 1
    return as_int64(number)


@kernel
def _split(table: _Table, text: Array, numbers: Array, ends: Array) -> None:
    """Every line ends in a newline. `ends` gets the number of tokens up to each."""
    tokens, lines, size, key = 0, 0, 0, np.uint64(0)
    for position, byte in enumerate(text):
        if not _IS_SPACE[byte]:
            key = (key << np.uint64(8) if size < _WHOLE_KEY else scramble(key)) ^ np.uint64(byte)
            size += 1
            continue
        if size:
            numbers[tokens] = _number(table, text[position - size : position], key)
            tokens, size, key = tokens + 1, 0, np.uint64(0)
        if byte == _NEWLINE:
            ends[lines] = tokens
            lines += 1


def _empty(slots: int, spellings: Array) -> _Table:
    return _Table(
        np.zeros(slots, _SLOT), spellings, np.zeros(slots // 2 + 1, np.int64), np.zeros(1, np.int64)
    )


class Splitter:
    """Numbers tokens from 0, in the order in which it first meets them."""

    def __init__(self) -> None:
        self._table = _empty(2, np.zeros(0, np.uint8))

    def _make_room(self, text_bytes: int) -> None:
        table, count = self._table, int(self._table.met[0])
        used, most = int(table.starts[count]), count + text_bytes // 2
        if used + text_bytes > len(table.spellings):
            self._table = table = table._replace(
                spellings=lengthened(table.spellings, 2 * (used + text_bytes))
            )
        if 2 * most >= len(table.slots):
            self._table = _empty(2 << most.bit_length(), np.zeros_like(table.spellings))
            _split(self._table, table.spellings[:used], np.empty(count, np.int32), np.empty(count, np.int64))

    def split(self, lines: list[str]) -> tuple[Array, Array, list[str]]:
        """Each token's number, each line's count of tokens, and the tokens that are new."""
        text = "\n".join([*lines, ""])
        for space in _WIDE_SPACES:
            text = text.replace(space, " ")
        data = np.frombuffer(bytearray(text, "utf-8", "surrogatepass"), np.uint8)
        self._make_room(len(data))
        table, numbers, ends = (
            self._table,
            np.empty(len(data) // 2, np.int32),
            np.zeros(len(lines) + 1, np.int64),
        )
        first = table.starts[table.met[0]]
        _split(table, data, numbers, ends[1:])
        new = table.spellings[first : table.starts[table.met[0]]].tobytes().decode("utf-8", "surrogatepass")
        return numbers[: ends[-1]], np.diff(ends), new.split("\n")[:-1]
