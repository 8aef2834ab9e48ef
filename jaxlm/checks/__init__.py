"""Checks that show a sampler right or wrong: wrap it as a `Sampler`, and call `validate`."""

from jaxlm.checks.command import CommandSampler
from jaxlm.checks.exact import ExactPosterior, latent_posterior
from jaxlm.checks.ours import validate_ours
from jaxlm.checks.protocol import LatentModel, LatentSampler, Sampler
from jaxlm.checks.report import Report, Result, Verdict
from jaxlm.checks.suite import validate
from jaxlm.maths.samplers import Prior
from jaxlm_reference.records import Hyperparameters

__all__ = [
    "CommandSampler",
    "ExactPosterior",
    "Hyperparameters",
    "LatentModel",
    "LatentSampler",
    "Prior",
    "Report",
    "Result",
    "Sampler",
    "Verdict",
    "latent_posterior",
    "validate",
    "validate_ours",
]
