"""A chain's first segmentation. It matters, because the move seldom leaves its mode.

Inside a word, each letter makes the next easier to guess, and at its end the choice opens up again. So a
string's *autonomy* is how much its last letter raises the entropy of the next letter, plus the same read
backwards, less what is usual for its length. The first words are those with the most autonomy, with noise to
set chains apart.
"""

from typing import NamedTuple

import numpy as np

from jaxlm_reference.npylm.lattice import CUT, JOINED, KNOWN_CUT, NEW_LINE
from jaxlm_reference.npylm.prediction import cut_best
from jaxlm_reference.npylm.text import Text
from jaxlm_reference.records import Array

# These were chosen on development text, as were the square roots below and the noise.
_LONGEST = 10
_COST_OF_A_WORD = 4.5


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
    out, strings = np.zeros((len(text.cuts), longest + 1), np.float16), np.zeros(len(padded), np.int64)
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


class Hints(NamedTuple):
    """What a text's letters alone say of its words. All chains start from the same."""

    autonomy: Array  # (letters + 1, sizes) float16
    new_script: Array  # the positions with no known cut at which the script changes


def hints_of(text: Text, scripts: Array, longest: int) -> Hints:
    """`scripts` has each letter's."""
    script = scripts[text.letters]
    changes = 1 + np.flatnonzero((script[1:] != script[:-1]) & (text.cuts[1:-1] == JOINED))
    return Hints(_autonomy(text, min(longest, _LONGEST)), changes)


def first_cuts(text: Text, hints: Hints, rng: np.random.Generator) -> Array:
    """There is also a cut wherever the script changes."""
    cuts, worth = text.cuts.copy(), rng.standard_normal(hints.autonomy.shape, np.float32)
    worth += hints.autonomy
    worth -= _COST_OF_A_WORD
    cuts[hints.new_script] = KNOWN_CUT
    cut_best(text._replace(cuts=cuts), worth, np.empty(len(cuts)), np.empty(len(cuts), np.int64))
    cuts[hints.new_script] = CUT
    return cuts
