"""The first part of a latent chain's burn-in: where its latent words start, and cycles of heat and cold.

Left to itself, a chain barely changes its classes. A *hot* sweep holds the emission's strength so high that
tokens follow their contexts into any class. *Cold* ones hold it so low that each word must gather in a few.
Each cycle leaves better classes than the last, and steady heat gains less. All moves are exact for the values
that are held, and none are held once the warm-up is over. The numbers were chosen on validation text.
"""

import math
from typing import NamedTuple

import numpy as np

from jaxlm_reference import lwlm
from jaxlm_reference.records import Array, Hyperparameters, Lines

_CYCLE, _HOT_SWEEPS, _COLD_SWEEPS = 20, 8, 6  # the rest of a cycle samples the emission's values
_HEAT, _COLD_STRENGTH = 5.0, 0.1  # the hot strength is so many times the root of the text's length
_HIGHEST_ORDER = 3  # longer n-grams take twice the time, and make the classes no better

# Every other chain starts from h = w, and keeps thousands of small classes. The others start from so many
# classes for the root of the text's length. The two kinds err differently, so their mean beats either.
_FINENESS = (0.45, 0.25, 0.35, 0.15)
_FEWEST_CLASSES, _MOST_CLASSES = 50, 2000


def warm_up_sweeps(burn_in: int) -> int:
    """The rest of burn-in lets the hyperparameters and tables settle."""
    return burn_in - min(burn_in // 10, 8)


class WarmUp(NamedTuple):
    """Sweeps count from 0."""

    sweeps: int
    order: int  # the model's
    is_fresh: bool  # and does not go on from an earlier model
    tokens: int
    words: int

    def first_latent(self, text: Lines, saved: lwlm.Saved | None, chain: int, rng: Array) -> Array:
        """For each token, its word's class. After `saved` latent words, that is the commonest among them."""
        if saved is None and chain % 2:
            return text.words
        if saved is None:
            classes = int(_FINENESS[chain // 2 % len(_FINENESS)] * math.sqrt(self.tokens))
            classes = min(max(classes, _FEWEST_CLASSES), _MOST_CLASSES)
            return np.asarray(lwlm.clustered(text.words, self.words, classes, rng)[text.words])
        known, latent = saved.assignment.latent, np.arange(self.words, dtype=np.int32)
        pairs, tokens = np.unique(text.words[: len(known)] * np.int64(self.words) + known, return_counts=True)
        observed, emitting = np.divmod(pairs[np.argsort(-tokens, kind="stable")], self.words)
        observed, commonest = np.unique(observed, return_index=True)
        latent[observed] = emitting[commonest]
        return np.asarray(latent[text.words])

    def order_in(self, sweep: int) -> int:
        return min(self.order, _HIGHEST_ORDER) if self.is_fresh and sweep < self.sweeps else self.order

    def emission_in(self, sweep: int) -> Hyperparameters | None:
        """The values that are held, if any. The cycles are stretched to end with the warm-up."""
        if sweep >= self.sweeps:
            return None
        phase = sweep * max(self.sweeps // _CYCLE, 1) * _CYCLE // self.sweeps % _CYCLE
        if phase >= _HOT_SWEEPS + _COLD_SWEEPS:
            return None
        strength = _HEAT * math.sqrt(self.tokens) if phase < _HOT_SWEEPS else _COLD_STRENGTH
        return Hyperparameters(np.zeros(1), np.array([strength]))
