"""The two checks that suit any model: against an exact posterior, and Geweke's (2004) joint distribution.

`check_exact` and `check_joint` take a user's states one at a time. They and the checks of our own models run
`exact_test` and `joint_test`, in which a state is a row of numbers and the quantities are computed in bulk.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import softmax

from jaxlm.checks import causes
from jaxlm.checks.comparison import Comparison, Moments, Quantity, Truth, compare, weighted_truth
from jaxlm.checks.protocol import Checkable, Unsupported
from jaxlm.checks.report import Report, Result, Verdict, Violation
from jaxlm.checks.sequential import DEEP, DOUBTFUL, LOOKS, SWEEPS, Draws, Effort, run_on, smallest_p
from jaxlm.errors import InputError
from jaxlm.limits import require_integer
from jaxlm.maths.numerics.jax_settings import seed_words
from jaxlm_reference.records import Array

EXACT, JOINT = "exact posterior", "joint distribution"
AFTER_A_FAILURE = Result(Verdict.SKIPPED, "an earlier check failed")

RAREST = 0.01  # an event rarer than this is too far from normal to test
_WATCHED_STATES = 20
_STEPS_FROM_A_DRAW = 3
_MOST_FORWARD = 8  # first looks' worth of forward draws: they are independent, so a slow chain needs no more

State = TypeVar("State")
Listed = TypeVar("Listed", bound=Hashable)
Rng = np.random.Generator
Quantities = Callable[[Array], Iterable[Quantity]]  # of (draws, numbers) rows


def exact_test(
    effort: Effort,
    step: Callable[[], ArrayLike],
    quantities: Quantities,
    truth: Truth,
    rivals: Iterable[tuple[str, Truth]] = (),
) -> Result:
    """Test a chain's means of the quantities that `truth` names.

    Each of `rivals` is a mistake with the truth that it leads to. A failure names one that fits the chain.
    """
    draws, seen = Draws(step, effort), list[Quantity]()

    def against(moments: Truth) -> list[Comparison]:
        return [compare(each, moments[each.name]) for each in seen if each.name in moments]

    def look(sweeps: int) -> list[Comparison]:
        seen[:] = quantities(draws.first(sweeps))
        return against(truth)

    result = run_on(effort, look)
    if result.verdict == Verdict.FAIL:
        for mistake, moments in rivals:
            if smallest_p(against(moments)) > DOUBTFUL:
                return replace(result, cause=f"{mistake} {result.cause}")
    return result


def joint_test(
    effort: Effort, step: Callable[[], ArrayLike], simulate: Callable[[], ArrayLike], quantities: Quantities
) -> Result:
    """Test a chain's means against those of independent rows from the forward model."""
    draws, forward = Draws(step, effort), Draws(simulate, effort)

    def look(sweeps: int) -> list[Comparison]:
        chain, simulated = draws.first(sweeps), forward.first(min(sweeps, _MOST_FORWARD * effort.sweeps))
        truth = {
            name: Moments(values.mean(), values.var(), values.std() / len(values) ** 0.5)
            for name, _, values in quantities(simulated)
        }
        return [compare(each, truth[each.name]) for each in quantities(chain)]

    return run_on(effort, look)


def run_checks(
    name: str,
    checks: Mapping[str, Callable[[Effort], Result]],
    first_look: int,
    deep: bool,
    seed: int,
    progress: bool,
) -> Report:
    """Run them in turn. Once one has failed, the rest are not lengthened."""
    require_integer("`first_look`", first_look, 100)
    report, first = Report(name, {}), seed_words(seed, 1, np.uint64).tolist()
    for title, check in checks.items():
        # Each check has its own stream, so that it draws the same numbers when run alone.
        rng, looks = np.random.default_rng([*first, *title.encode()]), 1 if report.failed else LOOKS
        try:
            result = check(
                Effort(rng, first_look * (DEEP if deep else 1), looks, title if progress else None)
            )
        except Unsupported as missing:
            result = Result(Verdict.SKIPPED, f"the sampler has no {missing}")
        except Violation as violation:
            result = violation.result
        cut_short = report.failed and result.verdict == Verdict.INCONCLUSIVE
        report.results[title] = AFTER_A_FAILURE if cut_short else result
    return report


class _Statistics(Generic[State]):
    """A user's statistics as rows of numbers, and back."""

    def __init__(self, function: Callable[[State], Mapping[str, float]]) -> None:
        self._function, self._names = function, list[str]()

    def row(self, state: State) -> list[float]:
        named = self._function(state)
        try:
            self._names = self._names or list(named.keys())
            if named and len(named) == len(self._names):
                return [float(named[name]) for name in self._names]
        except (AttributeError, KeyError, TypeError, ValueError):
            pass
        raise InputError(f"`statistics` must give a dict of numbers under the same names, not {named!r}")

    def quantities(self, rows: Array) -> Iterator[Quantity]:
        for name, values in zip(self._names, rows.T, strict=True):
            if not np.isfinite(values).all():
                raise InputError(f"the statistic {name!r} is not always finite")
            yield Quantity(name, causes.ANY_MODEL, values)


def check_joint(
    simulate: Callable[[Rng], State],
    step: Callable[[State, Rng], State],
    statistics: Callable[[State], Mapping[str, float]],
    *,
    redraw: Callable[[State, Rng], State] | None = None,
    first_look: int = SWEEPS,
    deep: bool = False,
    seed: int = 0,
    progress: bool = False,
) -> Report:
    """Geweke's test of any sampler: its moves must leave the model's joint distribution as it is.

    A state is any object that holds both the unknowns and the data, and `rng` is a NumPy generator.
    `simulate(rng)` draws a state from the model. `step(state, rng)` resamples the unknowns, and returns the
    state, which it may change in place. `statistics(state)` returns a dict of numbers with light tails.

    `redraw(state, rng)` draws new data given the unknowns. With it, one long chain alternates the two moves,
    so that small errors pile up. Without it, each draw is a few steps from a new simulation, which cannot
    show that a sampler fails to reach some states.

    `first_look` is the chain's length when first tested, and the other keywords are as for `validate`.
    """
    measured = _Statistics(statistics)

    def check(effort: Effort) -> Result:
        rng = effort.rng
        state = simulate(rng)

        def advance() -> list[float]:
            nonlocal state
            state = redraw(state, rng) if redraw else simulate(rng)
            for _ in range(1 if redraw else _STEPS_FROM_A_DRAW):
                if (state := step(state, rng)) is None:
                    raise InputError("`step` must return the state")
            return measured.row(state)

        return joint_test(effort, advance, lambda: measured.row(simulate(rng)), measured.quantities)

    return run_checks(getattr(step, "__qualname__", "step"), {JOINT: check}, first_look, deep, seed, progress)


class Enumeration(Generic[Listed]):
    """A posterior over listed states, to which a chain's states are referred by number."""

    def __init__(self, chances: Mapping[Listed, float]) -> None:
        self.states = [state for state, chance in chances.items() if chance > 0]
        self.chances = np.array([chances[state] for state in self.states])
        self._numbers = {state: number for number, state in enumerate(self.states)}

    def number(self, state: Listed) -> int:
        try:
            return self._numbers[state]
        except KeyError:
            raise Violation(f"the chain reached {state!r}, which has no mass", causes.UNLISTED) from None
        except TypeError:
            raise InputError(f"`step` must return one of the states, not {state!r}") from None

    def quantities(self, cause: str) -> Iterator[Quantity]:
        """What can be watched in any model. Each has a value for every state."""
        yield Quantity("the log posterior", cause, np.log(self.chances))
        for number in np.argsort(-self.chances, kind="stable")[:_WATCHED_STATES]:
            if self.chances[number] > RAREST:
                here = np.arange(len(self.states)) == number
                yield Quantity(f"the chance of {self.states[number]!r}", cause, 1.0 * here)


def along(quantities: Iterable[Quantity], numbers: Array) -> list[Quantity]:
    """Quantities of each listed state, as quantities of a chain that visited the states of these numbers."""
    return [each._replace(values=each.values[numbers.astype(int)]) for each in quantities]


def check_exact(
    states: Iterable[Listed],
    log_joint: Callable[[Listed], float],
    step: Callable[[Listed, Rng], Listed],
    statistics: Callable[[Listed], Mapping[str, float]] | None = None,
    *,
    burn_in: int = Checkable.burn_in,
    first_look: int = SWEEPS,
    deep: bool = False,
    seed: int = 0,
    progress: bool = False,
) -> Report:
    """Compare any sampler with the exact posterior of a problem so small that its states can be listed.

    `states` are hashable, and `log_joint(state)` may lack a constant. `step(state, rng)` returns the next
    state, with `rng` a NumPy generator. The chain starts from a draw of the posterior. A sampler that keeps
    more than the state, such as a seating, may ignore that argument, and has `burn_in` steps to settle.

    The check watches the log posterior, how often each of the likeliest states comes up, and the dict of
    numbers that `statistics(state)` returns. `first_look` is the chain's length when first tested, and the
    other keywords are as for `validate`.
    """
    require_integer("`burn_in`", burn_in, 0)
    try:
        listed = dict.fromkeys(states)
    except TypeError:
        raise InputError("`states` must list hashable values, such as tuples") from None
    logs = np.array([log_joint(state) for state in listed], float)
    if not np.isfinite(logs.max(initial=-np.inf)):
        raise InputError("`log_joint` must be finite for some of `states`, and never NaN or +inf")
    posterior = Enumeration(dict(zip(listed, softmax(logs), strict=True)))
    watched = list(posterior.quantities(causes.ANY_MODEL))
    if statistics is not None:
        measured = _Statistics(statistics)
        watched += measured.quantities(np.array([measured.row(state) for state in posterior.states]))

    def check(effort: Effort) -> Result:
        number = int(effort.rng.choice(len(posterior.states), p=posterior.chances))

        def advance() -> int:
            nonlocal number
            number = posterior.number(step(posterior.states[number], effort.rng))
            return number

        for _ in range(burn_in):
            advance()
        truth = weighted_truth(watched, posterior.chances)
        return exact_test(effort, advance, lambda numbers: along(watched, numbers), truth)

    return run_checks(getattr(step, "__qualname__", "step"), {EXACT: check}, first_look, deep, seed, progress)
