"""Run every check that applies to a sampler of one of our models."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np

from jaxlm.checks.cross_check import check_predictions
from jaxlm.checks.general import EXACT, JOINT, run_checks
from jaxlm.checks.geweke import check_geweke
from jaxlm.checks.latent import check_latent_posterior
from jaxlm.checks.ours import OurHPYLM, OurLWLM, OurSentences
from jaxlm.checks.posterior import check_posterior
from jaxlm.checks.protocol import LatentModel, LatentSampler, Sampler, SentenceSampler
from jaxlm.checks.real_size import check_real_size
from jaxlm.checks.report import Report, Result
from jaxlm.checks.segmenting import OurNPYLM, check_segmenter
from jaxlm.checks.sequential import Effort
from jaxlm.errors import InputError
from jaxlm.limits import require_integer
from jaxlm.maths.samplers import Prior, checked_fixed
from jaxlm_reference.records import END, START, Hyperparameters

_LIMITS = {"order": (1, 10), "vocabulary": (2, 10**7), "unseen": (0, 10**7)}

AnySampler = Sampler | SentenceSampler | LatentSampler
Checks = dict[str, Callable[[Any, Effort], Result]]

CHECKS: Checks = {
    "predictive cross-check": check_predictions,
    EXACT: check_posterior,
    JOINT: check_geweke,
    "real size": check_real_size,
}


def validate(
    sampler: AnySampler, *, deep: bool = False, seed: int = 0, only: str | None = None, progress: bool = False
) -> Report:
    """Check a `Sampler`, a `SentenceSampler` or a `LatentSampler`.

    `deep` makes every chain ten times as long. `only` is the name of a single check to run, or the start of
    it. `progress` shows a bar if standard error is a terminal.
    """
    checks = _checks_for(sampler)
    chosen = {name: partial(checks[name], sampler) for name in _named(only, checks)}
    return run_checks(sampler.name, chosen, sampler.first_look, deep, seed, progress)


def validate_ours(*, only: str | None = None, burn_in: int | None = None, **options: Any) -> list[Report]:
    """Check our HPYLM on events with Gibbs and on sentences with NUTS, our LWLM and our NPYLM.

    `burn_in` replaces theirs, and the other keywords are those of `validate`.
    """
    samplers: list[AnySampler] = [OurHPYLM(), OurSentences("nuts"), OurLWLM()]
    for sampler in samplers:
        sampler.burn_in = sampler.burn_in if burn_in is None else burn_in
    names = set(_named(only, CHECKS))
    reports = [validate(each, only=only, **options) for each in samplers if names & set(_checks_for(each))]
    if EXACT in names:
        check = partial(check_segmenter, burn_in=OurNPYLM.burn_in if burn_in is None else burn_in)
        run: dict[str, Any] = {"deep": False, "seed": 0, "progress": False} | options
        reports.append(run_checks(OurNPYLM.name, {EXACT: check}, OurLWLM.first_look, **run))
    return reports


def _named(only: str | None, names: Iterable[str]) -> list[str]:
    if chosen := [name for name in names if name.startswith(str(only or ""))]:
        return chosen
    raise InputError(f"there is no check called {only!r}; `only` may be {', '.join(names)}")


def _checks_for(sampler: object) -> Checks:
    """Provided that it declares a model that they can check."""
    if not isinstance(sampler, AnySampler):
        kinds = "Sampler, SentenceSampler or LatentSampler"
        raise InputError(f"expected a {kinds} instance, not {type(sampler).__name__}")
    require_integer("`burn_in`", sampler.burn_in, 0, 10**6)
    if isinstance(sampler, LatentSampler):
        _require_latent_model(sampler)
        return {EXACT: check_latent_posterior}
    for name in ("order", "vocabulary" if isinstance(sampler, Sampler) else "unseen"):
        require_integer(f"the sampler's {name}", getattr(sampler, name, None), *_LIMITS[name])
    if isinstance(sampler.prior, Hyperparameters):
        checked_fixed(sampler.order, *map(tuple, np.atleast_1d(*sampler.prior)))
    elif not isinstance(sampler.prior, Prior):
        raise InputError("the sampler's prior must be a Prior, or Hyperparameters that it holds fixed")
    return {name: check for name, check in CHECKS.items() if name != JOINT or isinstance(sampler, Sampler)}


def _require_latent_model(sampler: LatentSampler) -> None:
    if not isinstance(model := getattr(sampler, "model", None), LatentModel):
        raise InputError("a LatentSampler's model must be a LatentModel")
    if not all(isinstance(prior, Prior | None) for prior in (sampler.prior, sampler.emission_prior)):
        raise InputError("a LatentSampler's prior and emission_prior must each be a Prior or None")
    require_integer("the model's order", model.order, *_LIMITS["order"])
    discount = (*np.resize(model.discount, model.order), model.emission_discount)
    checked_fixed(
        model.order + 1, discount, (*np.resize(model.strength, model.order), model.emission_strength)
    )
    for base, first in ((model.base, START + 1), (model.emission_base, END + 1)):
        if np.any(base[:first]) or not np.all(np.greater_equal(base, 0)) or abs(sum(base) - 1) > 1e-4:
            raise InputError(f"each base measure must sum to 1, and {base} must start with {first} zeros")
