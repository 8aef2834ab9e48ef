"""What `inspect` and `report` say of a model, of any kind."""

from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from jaxlm.errors import InputError
from jaxlm.files.html import Rows, Section
from jaxlm.maths.diagnostics import (
    CONVERGED,
    LARGEST_RHAT,
    MOST_DIVERGENT,
    NOT_CONVERGED,
    SMALLEST_ESS,
    Diagnosis,
)
from jaxlm.models.restaurants import Restaurants

if TYPE_CHECKING:
    from jaxlm.models.base import LanguageModel


def facts(model: "LanguageModel") -> Rows:
    schedule, unit = model.schedule, "characters" if model.settings.chars else "words"
    unit = "words that it finds among characters" if model.vocabulary.segments else unit
    rows: Rows = [
        ("model", f"{type(model).__name__} of order {model.order} over {unit}"),
        ("training text", f"{model.tokens:,} tokens, {len(model.words) - 1:,} types"),
        (
            "chains",
            f"{schedule.chains} of {schedule.sweeps} sweeps, burn-in {schedule.burn_in}",
        ),
        ("samples", f"{schedule.samples} from each chain, seed {schedule.seed}"),
    ]
    if (diverged := model.draws().get("diverged")) is not None:
        rows.append(("divergent transitions", f"{diverged.sum():,} of {diverged.size:,} after burn-in"))
    return rows + model.own_facts()


SIZES = ("depth", "restaurants", "dishes", "tables", "customers")


def sizes(restaurants: Restaurants) -> Rows:
    heading: Rows = [SIZES]
    return heading + [tuple(f"{n:,}" for n in (depth, *row)) for depth, row in enumerate(restaurants.sizes())]


class Estimate(NamedTuple):
    """One sampled quantity after burn-in. The last three are None for a fixed value or a very short run."""

    name: str
    mean: float
    sd: float
    low: float  # of the central 95% interval
    high: float
    mcse: float | None  # the Monte Carlo standard error of the mean
    rhat: float | None
    ess: float | None


def estimates(model: "LanguageModel", diagnosis: Diagnosis) -> list[Estimate]:
    draws, found = model.draws(), []
    for name in diagnosis.rhat:
        for index in np.ndindex(draws[name].shape[2:]):
            values = draws[name][(..., *index)]
            judged = (each[name][index] for each in (diagnosis.mcse, diagnosis.rhat, diagnosis.ess))
            numbers: list[Any] = [values.mean(), values.std(), *np.quantile(values, [0.025, 0.975]), *judged]
            numbers = [float(number) if np.isfinite(number) else None for number in numbers]
            found.append(Estimate(name.removeprefix("site/") + (str(list(index)) if index else ""), *numbers))
    return found


def parameters(model: "LanguageModel", diagnosis: Diagnosis) -> Rows:
    rows: Rows = [("parameter", "mean", "sd", "2.5%", "97.5%", "MCSE", "R-hat", "ESS")]
    for name, *numbers in estimates(model, diagnosis):
        cells = zip(numbers, (".5g", ".2g", ".5g", ".5g", ".2g", ".3f", ".0f"), strict=True)
        rows.append((str(name), *("-" if number is None else format(number, form) for number, form in cells)))
    return rows


def verdict(model: "LanguageModel", diagnosis: Diagnosis) -> str:
    rule = f"R-hat at most {LARGEST_RHAT} and ESS at least {SMALLEST_ESS}"
    share = diagnosis.divergent
    diverged = f" After burn-in, {share:.1%} of NUTS transitions diverged." if share else ""
    if diagnosis.verdict == CONVERGED:
        return f"The run has converged: {rule} for every parameter.{diverged}"
    if share > MOST_DIVERGENT:
        return f"The run has not converged.{diverged} Lengthen the burn-in, or reparameterise the prior."
    state = (
        "has not converged"
        if diagnosis.verdict == NOT_CONVERGED
        else "is too short to tell if it has converged"
    )
    return f"The run {state}, which takes {rule}. {model.convergence_advice}{diverged}"


def report_sections(model: "LanguageModel") -> list[Section]:
    if find_spec("matplotlib") is None:
        raise InputError("a report needs Matplotlib: install it, or jaxlm with its [report] extra")
    from jaxlm.files import figures

    diagnosis, restaurants = model.diagnose(), model.restaurants()
    plots = (
        (
            "Traces",
            "One line for each chain. Burn-in is shaded.",
            figures.traces(model.trace, model.schedule.burn_in),
        ),
        ("Posteriors", "After burn-in, one colour for each chain.", figures.posteriors(model.draws())),
        (
            "Table sizes",
            "In the first chain's last state.",
            figures.table_sizes(restaurants.statistics().sizes),
        ),
    )
    return [
        Section("", rows=facts(model)),
        Section("Sizes", rows=sizes(restaurants)),
        Section("Diagnostics", verdict(model, diagnosis), parameters(model, diagnosis)),
        *(Section(title, note, image=figures.as_uri(figure)) for title, note, figure in plots),
        *model.own_sections(),
    ]
