"""Tables of scores, by token, by line and in all."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jaxlm.errors import InputError
from jaxlm.files.flat import Arrays
from jaxlm.text.encoding import Text
from jaxlm_reference.records import Array


class Scores(NamedTuple):
    text: Text
    mask: Array  # which of its words are predicted
    log_probs: Array  # of those


def _unseen(text: Text, mask: Array) -> Array:
    unseen = np.zeros(len(mask), np.bool_)
    unseen[text.unseen_at] = True
    return np.asarray(unseen[mask])


def _in_both_units(log_probs: Array) -> Arrays:
    return {"log_prob": log_probs, "surprisal": 0.0 - log_probs / math.log(2)}


def _line_columns(text: Text, line: Array) -> Arrays:
    return {"line": line} | ({"id": np.array(text.line_ids, object)[line - 1]} if text.line_ids else {})


def spelt(text: Text) -> Array:
    """Every token of the text as a string, the unseen ones too."""
    tokens = np.array([*text.vocabulary.words, ""], object)[text.lines.words]
    tokens[text.unseen_at] = text.unseen_words
    return np.asarray(tokens)


def word_columns(scores: Scores) -> Arrays:
    text, mask, log_probs = scores
    lengths = np.diff(text.lines.bounds)
    position = np.arange(len(mask)) - np.repeat(text.lines.bounds[:-1], lengths) + text.vocabulary.ngrams
    return (
        _line_columns(text, np.repeat(text.line_numbers, lengths)[mask])
        | {
            "position": position[mask],
            "token": spelt(text)[mask],
            "unseen": _unseen(text, mask),
        }
        | _in_both_units(log_probs)
    )


def sentence_columns(scores: Scores, empty_probability: Callable[[], float]) -> Arrays:
    """A blank line is the empty sentence. With a score of 0 it would win every n-best list."""
    text, mask, log_probs = scores
    row = np.repeat(text.line_numbers - 1, np.diff(text.lines.bounds))[mask]
    tokens = np.bincount(row, minlength=text.line_count)
    totals = np.bincount(row, log_probs, text.line_count).astype(float)
    if not tokens.all():
        totals[tokens == 0] = np.log(empty_probability())
    unseen = np.bincount(row[_unseen(text, mask)], minlength=text.line_count)
    columns = _line_columns(text, np.arange(1, text.line_count + 1))
    return columns | {"tokens": np.maximum(tokens, 1), "unseen": unseen} | _in_both_units(totals)


def summary(scores: Scores) -> dict[str, Any]:
    text, mask, log_probs = scores
    if not len(log_probs):
        raise InputError("the text is empty: there are no words to score")
    seen = log_probs[~_unseen(text, mask)]
    return {
        "perplexity": math.exp(-seen.mean()) if len(seen) else None,
        "perplexity_with_oov": math.exp(-log_probs.mean()),
        "tokens": len(log_probs),
        "oov": len(log_probs) - len(seen),
    }
