"""A chain's first segmentation. It matters, because the move seldom leaves its mode.

Inside a word, each letter makes the next easier to guess, and at its end the choice opens up again. So a
string's *autonomy* is how much its last letter raises the entropy of the next letter, plus the same read
backwards, less what is usual for its length. The first words are those with the most autonomy, with noise to
set chains apart.
"""

import numpy as np

from jaxlm_reference.npylm.lattice import CUT, JOINED, KNOWN_CUT, NEW_LINE
from jaxlm_reference.npylm.prediction import cut_best
from jaxlm_reference.npylm.text import Text
from jaxlm_reference.records import Array

# These were chosen on development text, as were the square roots below.
_LONGEST = 10
_COST_OF_A_WORD = 4.5
_NOISE = 1.0


def _entropy(strings: Array, beside: Array) -> Array:
    """At each position, of what stands beside its string. Counts are damped, against stock phrases."""
    pairs, counts = np.unique(strings << 32 | beside, return_counts=True)
    string, weights = pairs >> 32, np.sqrt(counts)
    totals = np.bincount(string, weights)
    return np.asarray((np.log(totals) - np.bincount(string, weights * np.log(weights)) / totals)[strings])


def _autonomy(text: Text, longest: int) -> Array:
    """[end, size], times the root of the size."""
    padded = np.insert(text.letters, np.flatnonzero(text.cuts == NEW_LINE), 0).astype(np.int64)
    is_letter = padded > 0
    # Each edge of a line is a neighbour unlike any other.
    neighbours = np.where(is_letter, padded, padded.max() + np.cumsum(~is_letter))
    out, strings = np.zeros((len(text.cuts), longest + 1), np.float32), np.zeros(len(padded), np.int64)
    right = left = _entropy(strings, padded)
    inside = is_letter  # whether the string that begins at each position lies within a line
    for size in range(1, longest + 1):
        last = np.roll(padded, 1 - size)
        if not (inside := inside & (last > 0)).any():
            break
        _, strings, counts = np.unique(strings << 32 | last, return_inverse=True, return_counts=True)
        shorter = right + np.roll(left, -1)
        right, left = _entropy(strings, np.roll(neighbours, -size)), _entropy(strings, np.roll(neighbours, 1))
        rise = right + left - shorter
        usual = np.average(rise[inside], weights=counts[strings[inside]] ** -0.5)
        out[size:, size] = np.sqrt(size) * (rise - usual)[is_letter][: len(out) - size]
    return out


def first_cuts(text: Text, scripts: Array, longest: int, rng: np.random.Generator) -> Array:
    """There is also a cut wherever a letter's entry in `scripts` changes."""
    cuts, script = text.cuts.copy(), scripts[text.letters]
    guessed = 1 + np.flatnonzero((script[1:] != script[:-1]) & (cuts[1:-1] == JOINED))
    worth = _autonomy(text, min(longest, _LONGEST))
    worth += _NOISE * rng.standard_normal(worth.shape, np.float32) - _COST_OF_A_WORD
    cuts[guessed] = KNOWN_CUT
    cut_best(text._replace(cuts=cuts), worth, np.empty(len(cuts)), np.empty(len(cuts), np.int64))
    cuts[guessed] = CUT
    return cuts
