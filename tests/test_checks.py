"""The checks pass correct samplers and catch planted mistakes.

A correct sampler fails a run at most once in 1,000 seeds. `benchmarks/false_alarms.py` measures that, and
how often each mistake is caught.
"""

import inspect
import runpy

import numpy as np
import pytest
from scipy import signal, stats

import planted
from jaxlm.checks import Hyperparameters, Prior, causes, validate, validate_ours
from jaxlm.checks.comparison import Quantity, compare
from jaxlm.errors import InputError

CAUSES = {
    planted.Accumulating: {causes.AGEING},
    planted.RootFeedsItself: {causes.ROOT_TABLES},
    planted.SkipsOneTable: {causes.LOCATION},
    planted.DrawsYTwice: {causes.CORRELATION},
    planted.StaleSlice: {causes.LOCATION, causes.SPREAD},
    planted.UncorrectedBlock: {causes.ROOT_TABLES, causes.TABLES},
    planted.CopiesItself: {causes.LATENT},
}


def only(check, sampler):
    return validate(sampler, only=check).results[check]


def verdicts(report):
    return [result.verdict for result in report.results.values()]


def variant(parent=planted.OwnSampler, **attributes):
    return type("Variant", (parent,), attributes)()


def test_our_samplers_pass():
    reports = validate_ours()
    assert [verdicts(report) for report in reports] == [["pass"] * 4] * 2 + [["pass"] * 2], "\n".join(
        map(str, reports)
    )


def test_the_example_passes_every_check(capsys):
    with pytest.raises(SystemExit) as stop:
        runpy.run_path(inspect.getfile(planted.OwnSampler), run_name="__main__")
    printed = capsys.readouterr().out
    assert (stop.value.code, printed.count("  pass  ")) == (0, 4), printed


@pytest.mark.parametrize("sampler", [planted.Slice, planted.Copying])
def test_the_samplers_that_mistakes_are_planted_in_pass(sampler):
    assert only("exact posterior", sampler()).verdict == "pass"


@pytest.mark.parametrize("sampler", planted.MISTAKES)
def test_each_mistake_is_caught_and_named(sampler):
    report = validate(sampler(), only="exact posterior")
    assert report.failed
    assert report.results["exact posterior"].cause in CAUSES[sampler]
    assert "fail          exact posterior         z = " in str(report)


@pytest.mark.parametrize("sampler", [planted.RootFeedsItself, planted.SkipsOneTable])
def test_the_joint_test_catches_faults_in_seating_and_in_hyperparameters(sampler):
    assert only("joint distribution", sampler()).verdict == "fail"


def test_calibration_catches_a_sampler_that_ignores_the_corpus():
    blind = variant(conditional=lambda self, depth: (1, 1, 1, 1))
    result = validate(blind, only="calibration", deep=True).results["calibration"]
    assert (result.verdict, result.cause) == ("fail", causes.RESPONSE)


def test_calibration_catches_another_prior():
    def conditional(self, depth):
        return np.add(planted.OwnSampler.conditional(self, depth), [0, 8, 0, 0])

    assert only("calibration", variant(conditional=conditional)).verdict == "fail"


def test_latent_calibration_catches_words_that_never_move():
    assert only("calibration", variant(planted.Copying, sweep=lambda self: self.latent)).verdict == "fail"


def test_cross_check_catches_a_wrong_formula_and_lost_customers():
    def prob(self, context, word):
        return 0.999 * planted.OwnSampler.prob(self, context, word)

    def reseat(self):
        self.unseat((), self.events[0][1])
        self.reseat = lambda: None

    assert only("predictive cross-check", variant(prob=prob)).cause == causes.FORMULA
    assert only("predictive cross-check", variant(reseat=reseat)).cause == causes.BOOKKEEPING


@pytest.mark.parametrize(
    ("order", "vocabulary", "check"), [(1, 2, "joint distribution"), (5, 10**5, "exact posterior")]
)
def test_fixed_hyperparameters_at_other_sizes(order, vocabulary, check):
    fixed = Hyperparameters(np.linspace(0, 0.8, order), np.linspace(2, -0.3, order))

    def start(self, events, seed):
        planted.OwnSampler.start(self, [], seed)
        self.discount, self.strength = (values.tolist() for values in fixed)
        for event in events:
            self.add(*event)

    def held(self, depth):
        return self.discount[depth], self.strength[depth]

    sampler = variant(order=order, vocabulary=vocabulary, prior=fixed, start=start, draw_hyperparameters=held)
    found = [only(name, sampler).verdict for name in (check, "predictive cross-check", "calibration")]
    assert found == ["pass", "pass", "skipped"]


def test_a_correct_but_very_slow_sampler_is_inconclusive():
    report = validate(variant(planted.Lazy, moving=0.01))
    assert verdicts(report) == ["pass", "inconclusive", "inconclusive", "inconclusive"]
    assert not report.failed


@pytest.mark.parametrize("strength", [np.nan, -0.6, np.inf])
def test_impossible_values_fail(strength):
    report = validate(variant(sweep=lambda self: ([0.5, 0.5], [1, strength])))
    assert [result.cause for result in report.results.values()] == [causes.IMPOSSIBLE] * 4


def test_p_values_allow_for_autocorrelation():
    # These series remember about 19 steps, so a test that took them as independent would reject 65% at 5%.
    series = signal.lfilter([1], [1, -0.9], np.random.default_rng(0).normal(size=(1000, 3100)))[:, 100:]
    rejected = sum(compare(Quantity("", "", values), 0.0).p_value < 0.05 for values in series)
    assert stats.binomtest(rejected, 1000, 0.05).pvalue > 1e-5


@pytest.mark.parametrize(
    ("sampler", "options", "message"),
    [
        (planted.OwnSampler, {}, "instance, not ABCMeta"),
        (variant(order=0), {}, "order must be"),
        (variant(prior=(1, 1)), {}, "must be a Prior"),
        (variant(burn_in=-1), {}, "burn_in must be"),
        (variant(sweep=lambda self: None), {}, "must return 2 discounts"),
        (variant(planted.Copying, sweep=lambda self: [2]), {}, "one latent word for each"),
        (variant(planted.Copying, model=None), {}, "must be a LatentModel"),
        (variant(), {"seed": -1}, "seed"),
        (variant(), {"only": "everything"}, "no check called"),
    ],
)
def test_bad_input(sampler, options, message):
    with pytest.raises(InputError, match=message):
        validate(sampler, **options)


def test_a_prior_needs_positive_parameters():
    with pytest.raises(InputError, match="positive"):
        Prior(strength=(1, 0))
