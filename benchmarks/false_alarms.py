"""How often the checks fail a correct sampler, and how often they catch each planted mistake.

A rate of 0.1% takes thousands of runs to see. So this also counts the runs that would fail at nominal rates
of 5% and 20%, which shows in far fewer whether the p-values can be trusted.
"""

import argparse
import sys
from pathlib import Path

from scipy.stats import binomtest

from jaxlm.checks import Report, Verdict, validate
from jaxlm.checks.comparison import FALSE_ALARM_RATE, RANDOM_CHECKS

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import planted

LOOSER_RATES = (0.05, 0.2)


def alarms_at(rate: float, reports: list[Report]) -> int:
    def smallest_p(report: Report) -> float:
        return min(
            (result.p_value for result in report.results.values() if result.p_value is not None), default=1
        )

    return sum(smallest_p(report) < rate / RANDOM_CHECKS for report in reports)


def false_alarms(name: str, seeds: int) -> str:
    reports = [validate(getattr(planted, name)(), seed=seed) for seed in range(seeds)]
    failed = sum(report.failed for report in reports)
    bound = binomtest(failed, seeds, alternative="less").proportion_ci().high
    unsure = sum(
        any(r.verdict == Verdict.INCONCLUSIVE for r in report.results.values()) for report in reports
    )
    looser = ", ".join(f"{alarms_at(rate, reports)} at {rate:.0%}" for rate in LOOSER_RATES)
    return (
        f"{name}: {failed} of {seeds} failed at {FALSE_ALARM_RATE:.1%} (95% bound {bound:.1%}), "
        f"{looser}; {unsure} inconclusive"
    )


def power(sampler: type, seeds: int) -> str:
    check = "exact posterior"
    results = [validate(sampler(), seed=seed, only=check).results[check] for seed in range(seeds)]
    caught = sum(result.verdict == Verdict.FAIL for result in results)
    sizes = [abs(result.statistic or 0) for result in results]
    return (
        f"{sampler.__name__}: caught {caught} of {seeds}, with |z| from {min(sizes):.1f} to {max(sizes):.1f}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=100, help="runs of each correct sampler")
    parser.add_argument("--mistake-seeds", type=int, default=10, help="runs of each planted mistake")
    parser.add_argument("--correct", nargs="*", default=["OwnSampler", "Lazy", "Copying"], metavar="CLASS")
    options = parser.parse_args()
    for name in options.correct:
        print(false_alarms(name, options.seeds), flush=True)
    for sampler in planted.MISTAKES if options.mistake_seeds else ():
        print(power(sampler, options.mistake_seeds), flush=True)


if __name__ == "__main__":
    main()
