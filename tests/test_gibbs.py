import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest

from fixed_seatings import (
    SMALL,
    assert_keeps_the_prior,
    assert_mean,
    assert_posterior,
    direct_log_likelihood,
    run,
    statistics_of,
)
from jaxlm.errors import InputError
from jaxlm.maths import auxiliary, gibbs
from jaxlm.maths.auxiliary import WIDTH
from jaxlm.maths.chains import sample_hyperparameters
from jaxlm.maths.gibbs import Gibbs
from jaxlm_reference.records import in_range

STATISTICS = statistics_of(SMALL)
EDGES = range(WIDTH - 1, WIDTH + 4)


def test_tehs_step_alone_reproduces_the_exact_posterior():
    # The slice move would hide a mistake in Teh's draw of the strength.
    assert_posterior(run(Gibbs(2, slice_strength=False), STATISTICS, 5000), SMALL)


def test_many_chains_reproduce_the_exact_posterior():
    trace = sample_hyperparameters(STATISTICS, chains=25, draws=300, warmup=20)
    assert trace["discount"].shape == trace["strength"].shape == (25, 300, 2)
    assert_posterior(trace, SMALL)


@pytest.mark.parametrize("sliced", [False, True])
def test_other_priors_give_their_exact_posterior(sliced):
    def log_prior(d, theta):
        return 2 * np.log(d) - 0.5 * np.log(theta) - 2 * theta

    trace = run(
        Gibbs(2, discount_prior=(3, 1), strength_prior=(0.5, 2), slice_strength=sliced), STATISTICS, 1500
    )
    assert_posterior(trace, SMALL, log_prior=log_prior)


@pytest.mark.parametrize("fixed", [{"discount": (0.0, 0.6)}, {"strength": (0.0, 2.0)}])
def test_one_value_is_sampled_while_the_other_is_fixed(fixed):
    assert_posterior(run(Gibbs(2, **fixed, slice_strength=False), STATISTICS, 1500), SMALL, **fixed)


@pytest.mark.parametrize("sliced", [False, True])
@pytest.mark.parametrize(
    "fixed", [{"discount": (0.0, None)}, {"discount": (None, 0.6), "strength": (None, -0.5)}]
)
def test_one_depth_is_fixed_while_the_other_is_sampled(fixed, sliced):
    assert_posterior(run(Gibbs(2, **fixed, slice_strength=sliced), STATISTICS, 1500), SMALL, **fixed)


def test_both_values_can_be_fixed_and_the_likelihood_is_reported():
    trace = run(Gibbs(2, (0.0, 0.6), (3.0, -0.5)), STATISTICS, 1, burn_in=1)
    assert (trace["discount"].tolist(), trace["strength"].tolist()) == ([[0.0, 0.6]], [[3.0, -0.5]])
    expected = direct_log_likelihood(SMALL[0], 0.0, 3.0) + direct_log_likelihood(SMALL[1], 0.6, -0.5)
    assert trace["log_likelihood"] == pytest.approx(expected)


def test_seatings_that_change_between_steps_keep_the_prior():
    assert_keeps_the_prior(Gibbs(2), 2000)


def test_an_empty_seating_gives_the_prior():
    assert_posterior(run(Gibbs(2), statistics_of([]), 1000, burn_in=0), [[], []])


def test_a_seating_that_takes_several_calls_gives_its_exact_posterior():
    seating = [[[size, 2, 1, 1] for size in EDGES], [[17_000, 40, 3, 1, 1], [16_900], [1] * (WIDTH + 2)]]
    statistics = statistics_of(seating)
    assert len(auxiliary.lay_out(statistics)) > gibbs._ROWS_PER_CALL
    assert_posterior(run(Gibbs(2), statistics, 1000), seating)


def test_the_strength_mixes_where_the_auxiliary_variables_pin_it():
    def autocorrelation(sliced):
        strength = run(Gibbs(2, (0.9, 0.9), slice_strength=sliced), statistics, 500)["strength"][:, 0]
        return np.corrcoef(strength[:-1], strength[1:])[0, 1]

    statistics = statistics_of([[[1, 1]] * 90_000 + [[2]] * 10_000])
    assert autocorrelation(True) < 0.7 < autocorrelation(False)


def test_rows_hold_every_trial_once():
    sizes = [2, 5, WIDTH, WIDTH + 1, WIDTH + 2, 2000]
    for largest in range(1, len(sizes) + 1):
        trials = np.zeros(3000)
        for kind, _, first, *counts in auxiliary.lay_out(statistics_of([[sizes[:largest]]])).astype(int):
            if kind == auxiliary._Z:
                trials[first : first + WIDTH] += counts
            elif kind == auxiliary._LONE_Z:
                trials[first : first + counts[0]] += 1
        assert trials[1:].tolist() == [sum(size > j for size in sizes[:largest]) for j in range(1, 3000)]


@pytest.mark.parametrize(
    ("restaurants", "copies"),
    [
        ([[size] for size in EDGES] + [[1] * tables for tables in EDGES] + [[600, 2], [1], [2]], 300),
        ([[3000] + [1] * 1300, [2, 1]], 1),
    ],
    ids=["around a row's end", "lone trials"],
)
def test_auxiliary_totals_have_their_mean_and_variance(restaurants, copies):
    d, theta = 0.3, 20.0
    rows = auxiliary.lay_out(statistics_of([restaurants * copies]))
    with jax.enable_x64():
        values = jax.numpy.array([[d], [theta]])
        draw = jax.jit(
            lambda key, rows: auxiliary.add_rows(key, auxiliary.no_totals(1), rows, len(rows), values)
        )
        key, totals = jax.numpy.uint64(0), []
        for _ in range(1500):
            key, drawn = draw(key, rows)
            totals.append(np.asarray(drawn))
    y = np.concatenate([theta / (theta + d * np.arange(1, len(tables))) for tables in restaurants])
    z = np.concatenate([(1 - d) / (np.arange(1, size) - d) for tables in restaurants for size in tables])
    x = np.concatenate([1 / (theta + np.arange(1, sum(tables))) for tables in restaurants])
    mean = copies * np.array([y.sum(), (1 - y).sum(), z.sum(), x.sum()])
    variance = copies * np.array([y @ (1 - y), y @ (1 - y), z @ (1 - z), x @ x])
    assert_mean(np.hstack(totals), mean)
    assert_mean((np.hstack(totals) - mean[:, None]) ** 2, variance)


def test_the_slice_move_adds_up_several_blocks():
    seating = [[[size] for size in range(2, 300)], [[1, size] for size in range(1, 300, 3)]]
    assert_posterior(run(Gibbs(2, (0.0, 0.2)), statistics_of(seating), 1000), seating, discount=(0.0, 0.2))


def test_vague_priors_stay_in_range():
    vague = (1e-3, 1e-3)
    trace = run(Gibbs(2, discount_prior=vague, strength_prior=vague), statistics_of([[[3]], [[1, 1]]]), 200)
    assert in_range(trace["discount"], trace["strength"]).all()
    assert np.isfinite(trace["log_likelihood"]).all()


def test_one_compilation_serves_every_sampler_and_seating():
    run(Gibbs(2), STATISTICS, 2, burn_in=0)
    compiled = gibbs.transition._cache_size()
    run(Gibbs(2, discount=[0.1, 0.2], strength_prior=(2, 2)), statistics_of([[[50_000]]]), 2, burn_in=0)
    assert gibbs.transition._cache_size() == compiled


def test_the_seed_alone_decides_the_chain():
    def chain(seed):
        return run(pickle.loads(pickle.dumps(Gibbs(2))), STATISTICS, 20, 0, seed)["discount"].tolist()

    with ThreadPoolExecutor(3) as pool:
        first, again, other = pool.map(chain, [2**70, 2**70, 1])
    with jax.default_prng_impl("rbg"), jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        assert chain(2**70) == first == again != other


def test_gibbs_does_without_numpyro():
    code = "import sys, jaxlm.maths.chains, jaxlm.maths.gibbs; sys.exit('numpyro' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"discount": (0.5,)}, "needs 2 values"),
        ({"discount": (0.5, 1.0)}, "below 1"),
        ({"discount": (0.5, np.nan)}, "below 1"),
        ({"strength": (1.0, -0.1)}, "NUTS"),
        ({"strength": (1.0, -1.0)}, "minus the discount"),
        ({"discount": (0.5, 0.0), "strength": (1.0, 0.0)}, "minus the discount"),
        ({"strength_prior": (0.0, 1.0)}, "positive"),
    ],
)
def test_bad_settings_are_refused(settings, cause):
    with pytest.raises(InputError, match=cause):
        Gibbs(2, **settings)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"method": "slice"}, "method"),
        ({"chains": 0}, "chains"),
        ({"warmup": -1}, "warmup"),
        ({"seed": -1}, "seed"),
        ({"prior": print}, "nuts"),
    ],
)
def test_bad_settings_for_many_chains_are_refused(settings, cause):
    with pytest.raises(InputError, match=cause):
        sample_hyperparameters(STATISTICS, **settings)


def test_statistics_with_too_many_groups_are_refused():
    with pytest.raises(InputError, match="2 groups"):
        run(Gibbs(1), STATISTICS, 1)
