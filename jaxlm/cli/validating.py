"""jaxlm validate"""

from argparse import Namespace

from jaxlm import checks
from jaxlm.cli.output import emit


def validate(options: Namespace) -> int:
    if options.command is None:
        reports = checks.validate_ours(deep=options.deep, seed=options.seed)
    else:
        with checks.CommandSampler(options.command) as sampler:
            reports = [checks.validate(sampler, deep=options.deep, seed=options.seed)]
    emit(["\n\n".join(map(str, reports))])
    return int(any(report.failed for report in reports))
