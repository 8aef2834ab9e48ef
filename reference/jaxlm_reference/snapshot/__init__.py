"""Kept samples of a franchise, and all that a trained model does with them."""

from jaxlm_reference.snapshot.arpa import arpa_sections
from jaxlm_reference.snapshot.backoff import BackoffModel, backoff_model, pruned
from jaxlm_reference.snapshot.credible import draw_log_probabilities
from jaxlm_reference.snapshot.generation import (
    RunningTotals,
    draw_each,
    draw_next,
    draw_sentences,
    running_totals,
)
from jaxlm_reference.snapshot.interpolation import Part, interpolated, normalised
from jaxlm_reference.snapshot.samples import Snapshot, customers_of
from jaxlm_reference.snapshot.scoring import distribution, one_query, path_counts, probabilities
from jaxlm_reference.snapshot.storage import StoredSnapshot, checked_tables, restored, stored
from jaxlm_reference.snapshot.terms import Terms, contexts_after, terms_in, terms_of

__all__ = [
    "BackoffModel",
    "Part",
    "RunningTotals",
    "Snapshot",
    "StoredSnapshot",
    "Terms",
    "arpa_sections",
    "backoff_model",
    "checked_tables",
    "contexts_after",
    "customers_of",
    "distribution",
    "draw_each",
    "draw_log_probabilities",
    "draw_next",
    "draw_sentences",
    "interpolated",
    "normalised",
    "one_query",
    "path_counts",
    "probabilities",
    "pruned",
    "restored",
    "running_totals",
    "stored",
    "terms_in",
    "terms_of",
]
