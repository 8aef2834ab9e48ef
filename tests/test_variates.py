import jax
import numpy as np
import pytest
from scipy import stats

from jaxlm.maths.numerics import variates

DRAWS = 100_000
FALSE_ALARM = 1e-6

binomial, log_gamma = jax.jit(variates.binomial), jax.jit(variates.log_gamma)


def draw(function, *parameters):
    with jax.enable_x64():
        return np.asarray(function(np.uint64(1), *(np.full(DRAWS, float(value)) for value in parameters))[1])


def test_split_is_splitmix64():
    with jax.enable_x64():
        words = variates.split(jax.numpy.uint64(0), 3).tolist()
    assert words == [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4, 0x06C45D188009454F]


@pytest.mark.parametrize("shape", [1e-2, 0.5, 1, 3.7, 1e9])
def test_gamma_has_the_right_law(shape):
    assert stats.kstest(draw(log_gamma, shape), stats.loggamma(shape).cdf).pvalue > FALSE_ALARM


def test_gamma_of_shape_one_has_the_right_law_and_of_shape_zero_is_zero():
    assert stats.kstest(draw(variates.gamma, 1), "expon").pvalue > FALSE_ALARM
    assert not draw(variates.gamma, 0).any()


@pytest.mark.parametrize(
    ("trials", "chance"),
    [(1, 0.3), (5, 0.9), (47, 0.5), (49, 0.5), (300, 0.85), (10**4, 0.003), (10**9, 1e-9), (10**9, 0.4)],
)
def test_binomial_has_the_right_law(trials, chance):
    drawn, law = draw(binomial, trials, chance), stats.binom(trials, chance)
    spread_evenly = law.cdf(drawn - 1) + np.random.default_rng(0).random(DRAWS) * law.pmf(drawn)
    assert stats.kstest(spread_evenly, "uniform").pvalue > FALSE_ALARM


@pytest.mark.parametrize(("trials", "chance"), [(0, 0.5), (10**6, 0), (10**6, 1)])
def test_a_certain_binomial_is_exact(trials, chance):
    assert (draw(binomial, trials, chance) == trials * chance).all()
