"""Learning from the document so far, on top of any model's predictions.

    p(w) = (p_model(w) + Σ_k g_k · count_k(w)) / (1 + Σ_k g_k · total_k),    g_k = exp(cues · gates_k)

Cache k has a decayed count of each word in the present context, and those sum to its total, so p sums to 1.
Counts, totals and cues all come from earlier words: see `jaxlm_reference/caches.py`.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from jaxlm.errors import InputError
from jaxlm.text.encoding import Text
from jaxlm_reference import caches
from jaxlm_reference.records import START, Array, Lines

# Fitted to HPYLMs on the validation texts of the Penn Treebank, a novel and a Japanese corpus.
_USUAL_GATES = (
    (-6.51, -11.07, -2.67, -6.16, -2.06, -4.88, -3.3, -2.42),
    (0.29, -0.02, -0.38, -0.58, 0.13, 0.01, 0.47, -0.28),
    (0.07, 0.05, -0.14, -0.29, -1.05, -0.6, -0.35, -1.55),
    (0.51, 0.58, 0.75, 1.02, 0.07, 1.22, 0.74, 0.76),
    (-1.62, 3.74, 1.3, 4.25, 0.44, 2.86, 0.75, 3.99),
)
_PRIOR_SD = 0.5  # of each fitted gate around the usual one, so that a short text does not overfit
_LARGEST_GATE = 20.0  # the cues are bounded, so that no weight overflows

# A long document is read in windows, to bound the memory. What came before one's lead-in has faded by e^-20.
_WINDOW, _LEAD_IN = 400_000, 20 * int(caches.SPANS.max())


@dataclass(frozen=True)
class Adaptation:
    """How far to trust a document's past. `model.fit_adaptation` fits one, to be passed as `adapt`."""

    gates: tuple[tuple[float, ...], ...] = _USUAL_GATES  # for each cue, a coefficient for each cache

    def __post_init__(self) -> None:
        gates = np.array(self.gates, float)
        if gates.shape != (caches.CUES, caches.CACHES) or not (abs(gates) <= _LARGEST_GATE).all():
            raise InputError(
                f"gates must be {caches.CUES} rows of {caches.CACHES} numbers within ±{_LARGEST_GATE}"
            )


class _Window(NamedTuple):
    caches: caches.Caches  # empty
    lead_in: int  # how many of its first words belong to the window before
    own: slice  # where the others are in the text


def _windows(text: Text, probabilities: Array) -> Iterator[_Window]:
    if (np.diff(text.line_numbers) == 0).any():
        raise InputError("`adapt` reads a document in order, and lines with `counts` have none")
    (words, bounds), is_kept = text.lines, text.lines.words != START
    is_kept[text.unseen_at] = False  # they share an id, but one is no repeat of another
    documents = bounds[np.searchsorted(text.line_numbers, [0, *text.file_ends], "right")]
    for beginning, end in pairwise(documents.tolist()):
        for start in range(beginning, end, _WINDOW):
            first, stop = max(start - _LEAD_IN, beginning), min(start + _WINDOW, end)
            inner = bounds[np.searchsorted(bounds, first, "right") : np.searchsorted(bounds, stop)]
            lines = Lines(words[first:stop], np.concatenate([[first], inner, [stop]]) - first)
            empty = caches.empty_caches(lines, probabilities[first:stop], is_kept[first:stop])
            yield _Window(empty, start - first, slice(start, stop))


def _evidence(window: _Window) -> caches.Evidence:
    evidence = caches.blank_evidence(len(window.caches.words))
    caches.read(window.caches, 0, len(window.caches.words), evidence)
    return caches.Evidence(*(each[window.lead_in :] for each in evidence))


def _terms(gates: Array, probabilities: Array, evidence: caches.Evidence) -> tuple[Array, Array, Array]:
    """The caches' weights, and the formula's numerator and denominator."""
    weights = np.exp(evidence.cues @ gates)
    counted, total = (np.einsum("wk,wk->w", weights, each) for each in (evidence.counts, evidence.totals))
    return weights, probabilities + counted, 1 + total


def adapted(adaptation: Adaptation, text: Text, probabilities: Array) -> Array:
    """The probability of each of the text's words, from the model's own `probabilities` of them."""
    gates, out = np.array(adaptation.gates, float), np.empty(len(probabilities))
    for window in _windows(text, probabilities):
        _, above, below = _terms(gates, probabilities[window.own], _evidence(window))
        out[window.own] = above / below
    return out


def adapted_distributions(
    adaptation: Adaptation, text: Text, probabilities: Array, mask: Array, own: Iterator[Array]
) -> Iterator[Array]:
    """The whole distribution before each word under the mask, from the model's `own`."""
    gates = np.array(adaptation.gates, float)
    for window in _windows(text, probabilities):
        weights, _, below = _terms(gates, probabilities[window.own], _evidence(window))
        window.caches.dishes[:] = window.caches.contexts[:] = 0  # to read it again, word by word
        done, unused = 0, caches.blank_evidence(len(window.caches.words))
        for position in np.flatnonzero(mask[window.own]).tolist():
            caches.read(window.caches, done, window.lead_in + position, unused)
            done, distribution = window.lead_in + position, next(own)
            caches.add_counts(window.caches, done, weights[position], distribution)
            yield distribution / below[position]


def fitted(text: Text, probabilities: Array) -> Adaptation:
    """The gates of highest posterior probability, given the text's seen words."""
    from scipy.optimize import minimize

    counted = text.lines.words != START
    counted[text.unseen_at] = False
    if not counted.any():
        raise InputError("the `valid` text is empty")
    each = zip(*map(_evidence, _windows(text, probabilities)), strict=True)
    evidence = caches.Evidence(*(np.concatenate(pieces)[counted] for pieces in each))
    usual, own = np.array(_USUAL_GATES, float), probabilities[counted]

    def loss(flat: Array) -> tuple[float, Array]:
        gates = flat.reshape(usual.shape)
        weights, above, below = _terms(gates, own, evidence)
        slopes = weights * (evidence.totals / below[:, None] - evidence.counts / above[:, None])
        away = (gates - usual) / _PRIOR_SD
        value = np.log(below / above).sum() + (away**2).sum() / 2
        return value / len(own), (evidence.cues.T @ slopes + away / _PRIOR_SD).ravel() / len(own)

    bounds = [(-_LARGEST_GATE, _LARGEST_GATE)] * usual.size
    found = minimize(loss, usual.ravel(), jac=True, bounds=bounds, method="L-BFGS-B", options={"ftol": 1e-7})
    return Adaptation(tuple(map(tuple, found.x.reshape(usual.shape).tolist())))
