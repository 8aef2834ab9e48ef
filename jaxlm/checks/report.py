"""What the checks found."""

import textwrap
from dataclasses import dataclass
from enum import StrEnum


class Verdict(StrEnum):
    """How a check ended. Each member equals its name in lower case."""

    PASS = "pass"
    FAIL = "fail"
    INCONCLUSIVE = "inconclusive"
    SKIPPED = "skipped"


@dataclass(frozen=True)
class Result:
    """The outcome of one check."""

    verdict: Verdict
    detail: str  # what was compared, or why nothing was
    cause: str = ""  # what is most likely wrong, unless the check passed or was skipped
    statistic: float | None = None  # the most telling z score, or the cross-check's relative error
    p_value: float | None = None  # of a random check, corrected for all its quantities, corpora and looks
    bias: float | None = None  # after a random check's pass, no mean is off by this many standard deviations


@dataclass(frozen=True)
class Report:
    """One sampler's results, by the name of the check."""

    sampler: str
    results: dict[str, Result]

    @property
    def failed(self) -> bool:
        """Whether any check found a fault."""
        return any(result.verdict == Verdict.FAIL for result in self.results.values())

    @property
    def passed(self) -> bool:
        """Whether the pass is clean: some check ran, and none failed or was inconclusive."""
        return {result.verdict for result in self.results.values()} - {Verdict.SKIPPED} == {Verdict.PASS}

    def __str__(self) -> str:
        lines = [self.sampler]
        for check, result in self.results.items():
            lines.append(f"  {result.verdict:<14}{check:<24}{result.detail}")
            lines += textwrap.wrap(result.cause, 100, initial_indent=" " * 16, subsequent_indent=" " * 16)
        return "\n".join(lines)


class Violation(Exception):
    """The sampler reached a state that no correct one can. That fails the running check."""

    def __init__(self, detail: str, cause: str, statistic: float | None = None) -> None:
        super().__init__(detail)
        self.result = Result(Verdict.FAIL, detail, cause, statistic)
