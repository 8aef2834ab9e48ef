"""A seeded, synthetic corpus with the size and spread of newspaper text: python synthetic.py FILE [SENTENCES]

Each word is drawn from a Zipf distribution, or else is one of the favourites of the one or two words before.
"""

import sys
from pathlib import Path

import numpy as np

from jaxlm_reference.records import Array

SENTENCES, TYPES, MEAN_LENGTH = 1_500_000, 220_000, 26
_BLOCK = 100_000


def _hashed(keys: Array) -> Array:
    """A fixed number from [0, 1) for each key."""
    bits = keys.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    return ((bits ^ bits >> np.uint64(29)) * np.uint64(0xBF58476D1CE4E5B9) >> np.uint64(11)) / 2.0**53


def _block(rng: np.random.Generator, count: int, zipf: Array) -> list[Array]:
    lengths = 1 + rng.negative_binomial(5, 5 / (4 + MEAN_LENGTH), count)
    words = np.zeros((lengths.max() + 2, count), np.int64)
    for at in range(2, len(words)):
        live = np.flatnonzero(lengths > at - 2)
        kind = rng.random(len(live))
        context = words[at - 1, live] + TYPES * words[at - 2, live] * (kind < 0.35)
        favourite = _hashed(context * 100_003 + rng.zipf(1.6, len(live)) % 100_003)
        words[at, live] = np.searchsorted(zipf, np.where(kind < 0.79, favourite, rng.random(len(live))))
    return [words[2 : 2 + length, line] for line, length in enumerate(lengths)]


def write_corpus(path: Path, sentences: int = SENTENCES, seed: int = 0) -> None:
    rng, zipf = np.random.default_rng(seed), np.cumsum(np.arange(3, TYPES + 3) ** -1.15)
    spelt = np.array([f"w{word:x}" for word in range(TYPES)], object)
    with path.open("w") as file:
        for done in range(0, sentences, _BLOCK):
            lines = _block(rng, min(_BLOCK, sentences - done), zipf / zipf[-1])
            file.writelines(" ".join(spelt[line]) + "\n" for line in lines)


def write_zipf_words(path: Path, millions: int, types: int = 200_000, seed: int = 0) -> None:
    """Independent words in lines of 20, whose common n-grams have hundreds of table sizes."""
    rng, zipf = np.random.default_rng(seed), np.cumsum(np.arange(1, types + 1) ** -1.25)
    spelt = np.array([f"w{word:x}" for word in range(types)], object)
    with path.open("w") as file:
        for _ in range(millions):
            lines = spelt[np.searchsorted(zipf / zipf[-1], rng.random((50_000, 20)))]
            file.writelines(" ".join(line) + "\n" for line in lines)


if __name__ == "__main__":
    write_corpus(Path(sys.argv[1]), *map(int, sys.argv[2:]))
