"""The report's plots. They hold no corpus words, so they need no font beyond Matplotlib's."""

import base64
import io

import numpy as np
from matplotlib.figure import Figure

from jaxlm_reference.records import Array, Histogram

_COLUMNS = 3


def _series(trace: dict[str, Array]) -> dict[str, Array]:
    """Each (chains, sweeps)."""
    order = trace["discount"].shape[2]
    series = {
        f"{name}, depth {depth}": trace[name][..., depth]
        for name in ("discount", "strength")
        for depth in range(order)
    }
    return series | {
        name.replace("_", " "): trace[name]
        for name in sorted(trace)
        if trace[name].ndim == 2 and trace[name].dtype.kind == "f" and "/" not in name
    }


def _grid(titles: list[str]) -> Figure:
    rows = -(-len(titles) // _COLUMNS)
    figure = Figure((10, 2.1 * rows), layout="constrained")
    for number, title in enumerate(titles, 1):
        figure.add_subplot(rows, _COLUMNS, number).set_title(title, fontsize=10)
    return figure


def traces(trace: dict[str, Array], burn_in: int) -> Figure:
    series = _series(trace)
    figure = _grid(list(series))
    for axes, values in zip(figure.axes, series.values(), strict=True):
        axes.axvspan(0, burn_in + 0.5, color="0.93")
        axes.plot(np.arange(1, values.shape[1] + 1), values.T, linewidth=0.9)
    figure.axes[-1].set_xlabel("sweep")
    return figure


def posteriors(draws: dict[str, Array]) -> Figure:
    series = _series(draws)
    del series["log joint"]
    figure = _grid(list(series))
    for axes, values in zip(figure.axes, series.values(), strict=True):
        axes.hist(values.T, bins=20, stacked=True)
        axes.set_yticks([])
        axes.locator_params("x", nbins=4)
    return figure


def table_sizes(sizes: Histogram) -> Figure:
    figure = Figure((6.5, 3.8), layout="constrained")
    axes = figure.add_subplot(xscale="log", yscale="log", xlabel="customers at a table", ylabel="tables")
    for depth in np.unique(sizes.group):
        here = sizes.group == depth
        axes.plot(sizes.value[here], sizes.weight[here], ".", markersize=4, label=f"depth {depth}")
    axes.legend()
    return figure


def as_uri(figure: Figure) -> str:
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=150, metadata={"Software": None})
    return f"data:image/png;base64,{base64.b64encode(image.getvalue()).decode()}"
