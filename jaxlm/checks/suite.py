"""Run every check that applies to a sampler."""

from collections.abc import Callable
from typing import Any

import numpy as np

from jaxlm.checks import causes
from jaxlm.checks.calibration import check_calibration
from jaxlm.checks.cross_check import check_predictions
from jaxlm.checks.geweke import check_joint
from jaxlm.checks.latent import check_latent_calibration, check_latent_posterior
from jaxlm.checks.posterior import check_posterior
from jaxlm.checks.protocol import LatentModel, LatentSampler, Sampler, Unsupported
from jaxlm.checks.report import Report, Result, Verdict, Violation
from jaxlm.errors import InputError
from jaxlm.limits import require_integer
from jaxlm.maths.numerics.jax_settings import seed_words
from jaxlm.maths.samplers import Prior, checked_fixed
from jaxlm_reference.records import Hyperparameters

DEEP_EFFORT = 10
_LIMITS = {"order": (1, 10), "vocabulary": (2, 10**7), "burn_in": (0, 10**6)}

Check = Callable[[Any, int, np.random.Generator], Result]

CHECKS: dict[str, Check] = {
    "predictive cross-check": check_predictions,
    "exact posterior": check_posterior,
    "joint distribution": check_joint,
    "calibration": check_calibration,
}
LATENT_CHECKS: dict[str, Check] = {
    "exact posterior": check_latent_posterior,
    "calibration": check_latent_calibration,
}


def validate(
    sampler: Sampler | LatentSampler, *, deep: bool = False, seed: int = 0, only: str | None = None
) -> Report:
    """Check a sampler. `deep` runs ten times as many sweeps, and `only` names a single check to run."""
    checks = _checks_for(sampler)
    if only is not None and only not in checks:
        raise InputError(f"there is no check called {only!r}; choose from {', '.join(checks)}")
    # Each check has its own stream, so that it gives the same result when run alone.
    streams = map(np.random.default_rng, seed_words(seed, len(checks), np.uint64))
    results = {
        name: _run(check, sampler, DEEP_EFFORT if deep else 1, rng)
        for (name, check), rng in zip(checks.items(), streams, strict=True)
        if only in (None, name)
    }
    return Report(sampler.name, results)


def _run(check: Check, sampler: Sampler | LatentSampler, effort: int, rng: np.random.Generator) -> Result:
    try:
        return check(sampler, effort, rng)
    except Unsupported as missing:
        return Result(Verdict.SKIPPED, f"the sampler has no {missing}")
    except Violation as violation:
        return Result(Verdict.FAIL, str(violation), causes.IMPOSSIBLE)


def _checks_for(sampler: object) -> dict[str, Check]:
    if isinstance(sampler, LatentSampler):
        if not isinstance(getattr(sampler, "model", None), LatentModel):
            raise InputError("a LatentSampler's model must be a LatentModel")
        return LATENT_CHECKS
    if not isinstance(sampler, Sampler):
        raise InputError(f"expected a Sampler or LatentSampler instance, not {type(sampler).__name__}")
    for name, (least, most) in _LIMITS.items():
        value = getattr(sampler, name, None)
        require_integer(f"the sampler's {name}", value, least, most)
    if isinstance(sampler.prior, Hyperparameters):
        checked_fixed(sampler.order, *map(tuple, np.atleast_1d(*sampler.prior)))
    elif not isinstance(sampler.prior, Prior):
        raise InputError("the sampler's prior must be a Prior, or Hyperparameters that it holds fixed")
    return CHECKS
