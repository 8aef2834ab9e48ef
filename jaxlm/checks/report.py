"""What the checks found."""

import textwrap
from dataclasses import dataclass
from enum import StrEnum


class Verdict(StrEnum):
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
    statistic: float | None = None  # the z score in `detail`, or the cross-check's relative error
    p_value: float | None = None  # of a random check, corrected for how many quantities it compared


@dataclass(frozen=True)
class Report:
    """One sampler's results, by the name of the check."""

    sampler: str
    results: dict[str, Result]

    @property
    def failed(self) -> bool:
        """Whether any check found a fault."""
        return any(result.verdict == Verdict.FAIL for result in self.results.values())

    def __str__(self) -> str:
        lines = [self.sampler]
        for check, result in self.results.items():
            lines.append(f"  {result.verdict:<14}{check:<24}{result.detail}")
            lines += textwrap.wrap(result.cause, 100, initial_indent=" " * 16, subsequent_indent=" " * 16)
        return "\n".join(lines)


class Violation(Exception):
    """The sampler reached a state that no correct one can. That fails the running check."""
