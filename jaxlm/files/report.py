"""One self-contained HTML page about a model."""

from collections import defaultdict
from html import escape
from importlib.util import find_spec

import numpy as np

from jaxlm.errors import InputError
from jaxlm.files.writing import replacing
from jaxlm.models import summary
from jaxlm.models.base import LanguageModel
from jaxlm.models.lwlm import LWLM
from jaxlm.text.reading import FilePath
from jaxlm.text.vocabulary import shown
from jaxlm_reference.ordering import depths, levels_of
from jaxlm_reference.seating import Seating
from jaxlm_reference.statistics import statistics_of

_GROUPS, _GROUP_SIZE = 100, 12

_HEAD = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>jaxlm report</title>
<style>
body { font: 15px/1.5 system-ui, sans-serif; max-width: 62em; margin: 2em auto; padding: 0 1em; color: #222 }
table { border-collapse: collapse } img { max-width: 100%; max-height: 64em }
th, td { padding: .15em 1.5em .15em 0; text-align: left; border-bottom: 1px solid #e4e4e4 }
td { overflow-wrap: anywhere }
td:first-child { min-width: 7em }
</style>
"""


def _table(rows: summary.Rows, headed: bool = True) -> str:
    def row(cells: tuple[str, ...], tag: str) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>\n"

    body = "".join(row(cells, "th" if headed and not n else "td") for n, cells in enumerate(rows))
    return f"<table>{body}</table>"


def _word_groups(model: LWLM) -> summary.Rows:
    """The latent words that most often stand for other words."""
    groups = defaultdict(list)
    for pair in model.table():
        groups[pair.latent].append(pair)
    # Counting each pair at most a few times favours real groups over one frequent word under another name.
    largest = sorted(groups.values(), key=lambda pairs: -sum(min(pair.tokens, 20) for pair in pairs))[
        :_GROUPS
    ]
    heading: summary.Rows = [("latent word", "words it emits, with p(observed | latent)")]
    return heading + [
        (
            shown(pairs[0].latent),
            ", ".join(f"{shown(p.observed)} ({p.probability:.3f})" for p in pairs[:_GROUP_SIZE]),
        )
        for pairs in largest
    ]


def _by_depth(seating: Seating, order: int) -> Seating:
    seating.restaurants["group"] = depths(levels_of(seating.lookup.grams, order)[:-1])
    return seating._replace(discount=np.zeros(order))


def write_report(model: LanguageModel, path: FilePath) -> None:
    if find_spec("matplotlib") is None:
        raise InputError("a report needs Matplotlib: install it, or jaxlm with its [report] extra")
    from jaxlm.files import figures

    diagnosis, seating = model.diagnose(), _by_depth(model.seating(), model.order)
    plots = {
        "Traces": ("One line for each chain. Burn-in is shaded.", figures.traces(model)),
        "Posteriors": ("After burn-in, one colour for each chain.", figures.posteriors(model)),
        "Table sizes": (
            "In the first chain's last state.",
            figures.table_sizes(statistics_of(seating).sizes),
        ),
    }
    parts = [_HEAD, "<h1>jaxlm report</h1>", _table(summary.facts(model), headed=False)]
    parts += ["<h2>Sizes</h2>", _table(summary.sizes(seating, model.order))]
    parts += [f"<h2>Diagnostics</h2><p><b>{escape(summary.verdict(model, diagnosis))}</b></p>"]
    parts += [_table(summary.parameters(model, diagnosis))]
    for title, (note, figure) in plots.items():
        parts.append(f'<h2>{title}</h2><p>{note}</p><img alt="{title}" src="{figures.as_uri(figure)}">')
    if isinstance(model, LWLM):
        parts += ["<h2>Word groups</h2><p>In the first chain's last state.</p>", _table(_word_groups(model))]
    with replacing(path) as file:
        file.write("\n".join([*parts, "</html>\n"]).encode())
