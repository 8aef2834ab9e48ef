"""Checks that show a sampler right or wrong.

For an HPYLM or an LWLM, wrap it as a `Sampler`, a `SentenceSampler` or a `LatentSampler`, and call
`validate`. For any other model, call `check_exact` or `check_joint`.
"""

from jaxlm.checks.command import CommandSampler
from jaxlm.checks.exact import ExactPosterior, latent_posterior
from jaxlm.checks.general import check_exact, check_joint
from jaxlm.checks.protocol import LatentModel, LatentSampler, Sampler, SentenceSampler
from jaxlm.checks.report import Report, Result, Verdict
from jaxlm.checks.suite import validate, validate_ours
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
    "SentenceSampler",
    "Verdict",
    "check_exact",
    "check_joint",
    "latent_posterior",
    "validate",
    "validate_ours",
]
