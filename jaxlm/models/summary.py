"""What `inspect` and `report` say of a model, as rows of text."""

import numpy as np

from jaxlm.maths.diagnostics import (
    CONVERGED,
    LARGEST_RHAT,
    MOST_DIVERGENT,
    NOT_CONVERGED,
    SMALLEST_ESS,
    Diagnosis,
)
from jaxlm.models.base import LanguageModel
from jaxlm.models.lwlm import LWLM
from jaxlm_reference.ordering import levels_of
from jaxlm_reference.seating import Seating

Rows = list[tuple[str, ...]]


def facts(model: LanguageModel) -> Rows:
    schedule, unit = model.schedule, "characters" if model.settings.chars else "words"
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
    if isinstance(model, LWLM):
        rows.append(("acceptance rate", f"{model.acceptance_rate:.4f}"))
        rows.append(("weight of the plain HPYLM", f"{model.plain_weight:.3f}"))
    return rows


def sizes(seating: Seating, order: int) -> Rows:
    levels = levels_of(seating.lookup.grams, order)
    rows: Rows = [("depth", "restaurants", "dishes", "tables", "customers")]
    for depth in range(order):
        restaurants = seating.restaurants[levels[depth] : levels[depth + 1]]
        dishes = seating.dishes["customers"][levels[depth + 1] : levels[depth + 2]]
        occupied = np.count_nonzero(restaurants["customers"]), np.count_nonzero(dishes)
        rows.append(tuple(f"{n:,}" for n in (depth, *occupied, restaurants["tables"].sum(), dishes.sum())))
    return rows


def parameters(model: LanguageModel, diagnosis: Diagnosis) -> Rows:
    rows: Rows = [("parameter", "mean", "sd", "R-hat", "ESS")]
    draws = model.draws()
    for name in diagnosis.rhat:
        for index in np.ndindex(draws[name].shape[2:]):
            values = draws[name][(..., *index)]
            rhat, ess = diagnosis.rhat[name][index], diagnosis.ess[name][index]
            judged = ("-", "-") if np.isnan(rhat) else (f"{rhat:.3f}", f"{ess:.0f}")
            label = name.removeprefix("site/") + (str(list(index)) if index else "")
            rows.append((label, f"{values.mean():.5g}", f"{values.std():.2g}", *judged))
    return rows


def verdict(model: LanguageModel, diagnosis: Diagnosis) -> str:
    rule = f"R-hat at most {LARGEST_RHAT} and ESS at least {SMALLEST_ESS}"
    share = diagnosis.divergent
    diverged = f" After burn-in, {share:.1%} of NUTS transitions diverged." if share else ""
    if diagnosis.verdict == CONVERGED:
        return f"The run has converged: {rule} throughout.{diverged}"
    if share > MOST_DIVERGENT:
        return f"The run has not converged.{diverged} Lengthen the burn-in, or reparameterise the prior."
    state = (
        "has not converged"
        if diagnosis.verdict == NOT_CONVERGED
        else "is too short to tell if it has converged"
    )
    advice = "Run more sweeps and chains before you report hyperparameters."
    if isinstance(model, LWLM):
        advice = "That is usual for latent words: chains settle on different classes, and are averaged."
    return f"The run {state}, which takes {rule}. {advice}{diverged}"
