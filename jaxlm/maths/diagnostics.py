"""Whether chains have converged, by ArviZ's rank-normalised R-hat and bulk effective sample size."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxlm.errors import InputError
from jaxlm_reference.records import Array

CONVERGED, NOT_CONVERGED, TOO_SHORT = "converged", "not converged", "too short to tell"

LARGEST_RHAT = 1.05
SMALLEST_ESS = 100
MOST_DIVERGENT = 0.01
FEWEST_DRAWS = 8  # one chain is cut into four, and each piece needs a variance

_UNREPORTED = ("log_joint", "log_likelihood")

Trace = Mapping[str, Array]  # each array is (chains, draws, ...)


class Diagnosis(NamedTuple):
    """R-hat, ESS and MCSE have the trace's names and trailing shapes. They are NaN for a fixed value."""

    rhat: dict[str, Array]
    ess: dict[str, Array]
    verdict: str  # CONVERGED, NOT_CONVERGED or TOO_SHORT
    divergent: float  # the share of NUTS transitions that diverged
    mcse: dict[str, Array]  # the Monte Carlo standard error of the mean


def diagnose(trace: Trace) -> Diagnosis:
    """Judge a trace that holds no burn-in. One chain is compared with itself, which is weaker evidence."""
    arrays = {name: values.astype(float) for name, values in _checked(trace).items() if name != "diverged"}
    measured = {name: _rhat_ess_and_mcse(values) for name, values in arrays.items()}
    # No one reports the log joint, so it counts only where nothing else varies.
    reported = [name for name in arrays if name not in _UNREPORTED and _varies(arrays[name]).any()] or arrays
    verdicts = {_verdict(arrays[name], *measured[name][:2]) for name in reported} or {TOO_SHORT}
    diverged = np.asarray(trace.get("diverged", ()), bool)
    divergent = float(diverged.sum() / max(diverged.size, 1))
    if divergent > MOST_DIVERGENT:  # such a chain may not move at all, and so look like a fixed value
        verdicts.add(NOT_CONVERGED)
    return Diagnosis(
        rhat={name: each[0] for name, each in measured.items()},
        ess={name: each[1] for name, each in measured.items()},
        verdict=min(verdicts, key=(NOT_CONVERGED, TOO_SHORT, CONVERGED).index),
        divergent=divergent,
        mcse={name: each[2] for name, each in measured.items()},
    )


def worst_of(trace: Trace) -> tuple[float, float]:
    """The largest R-hat and the smallest ESS of the values that vary. They are NaN with too few draws."""
    varying = np.concatenate([values[:, :, _varies(values)] for values in trace.values()], axis=2)
    rhat, ess, _ = _rhat_ess_and_mcse(varying)
    return float(rhat.max(initial=1.0)), float(ess.min(initial=np.inf))


def to_arviz(trace: Trace) -> Any:
    """An `InferenceData` under ArviZ 0.23 and a `DataTree` under 1.x.

    ArviZ reserves slashes and the name "log_likelihood", so "site/NAME" becomes "site_NAME" and
    "log_likelihood" becomes "seating_log_likelihood". "diverged" goes to the sample statistics.
    """
    try:
        import arviz
    except ModuleNotFoundError:
        raise InputError("converting a trace needs ArviZ: install it, or jaxlm's arviz extra") from None
    posterior = {_arviz_name(name): values for name, values in _checked(trace).items()}
    groups: dict[str, Any] = {"posterior": posterior}
    if "diverged" in posterior:
        groups["sample_stats"] = {"diverging": posterior.pop("diverged")}
    return arviz.from_dict(**groups) if arviz.__version__.startswith("0.") else arviz.from_dict(groups)


def _arviz_name(name: str) -> str:
    return "seating_log_likelihood" if name == "log_likelihood" else name.replace("/", "_")


def _checked(trace: Trace) -> dict[str, Array]:
    arrays = {name: np.asarray(values) for name, values in trace.items()}
    for name, values in arrays.items():
        if values.ndim < 2 or len(values) == 0:
            raise InputError(f"the trace of {name!r} has shape {values.shape}, not (chains, draws, ...)")
    return arrays


def _varies(values: Array) -> Array:
    return np.asarray((values != values[:1, :1]).any(axis=(0, 1)))


def _rhat_ess_and_mcse(values: Array) -> tuple[Array, Array, Array]:
    from arviz_stats.base import array_stats  # slow to import, and training does not need it

    chains, draws = values.shape[:2]
    rhat, ess, mcse = (np.full(values.shape[2:], np.nan) for _ in range(3))
    measurable = _varies(values) & np.isfinite(values).all(axis=(0, 1))
    if draws >= FEWEST_DRAWS and measurable.any():
        series = np.moveaxis(values, (0, 1), (-2, -1))[measurable]
        # ArviZ refuses the R-hat of a single chain.
        compared = series if chains > 1 else series[..., draws % 2 :].reshape(-1, 2, draws // 2)
        with np.errstate(divide="ignore", invalid="ignore"):  # chains that are stuck have no variance
            rhat[measurable] = array_stats.rhat(compared, method="rank")
            ess[measurable] = array_stats.ess(series, method="bulk")
            mcse[measurable] = array_stats.mcse(series, method="mean")
    return rhat, ess, mcse


def _verdict(values: Array, rhat: Array, ess: Array) -> str:
    chains, draws = values.shape[:2]
    if draws < FEWEST_DRAWS:
        return TOO_SHORT
    rhat, ess = rhat[_varies(values)], ess[_varies(values)]
    if (rhat <= LARGEST_RHAT).all() and (ess >= SMALLEST_ESS).all():
        return CONVERGED
    # Short pieces of even independent draws have R-hats above 1, by up to a few over their length.
    piece = draws // (2 if chains > 1 else 4)
    return TOO_SHORT if (rhat <= LARGEST_RHAT + 3 / piece).all() else NOT_CONVERGED
