"""`SeatingGibbs` beside `fit(prior=)`, under the same prior at order 3.

python benchmarks/observed_text.py TEXT
"""

import sys
import time

import jax
import numpy as np
from numpyro.infer import MCMC, NUTS

import jaxlm
from jaxlm.maths.priors import default_prior

WARM_UP, DRAWS = 300, 500


def model(text: str) -> None:
    jaxlm.observe_text("text", text, *default_prior(jaxlm.Contexts.root_only(3)))


def in_numpyro(text: str) -> np.ndarray:
    mcmc = MCMC(jaxlm.SeatingGibbs(NUTS(model)), num_warmup=WARM_UP, num_samples=DRAWS, progress_bar=False)
    mcmc.run(jax.random.key(0), text)
    return np.array(mcmc.get_samples()["discount"])


def by_fit(text: str) -> np.ndarray:
    fitted = jaxlm.HPYLM(3).fit(text, prior=default_prior, sweeps=WARM_UP + DRAWS, burn_in=WARM_UP)
    return fitted.hyperparameters.discount


if __name__ == "__main__":
    for method in (in_numpyro, by_fit):
        start = time.process_time()
        discount = method(sys.argv[1]).mean(axis=0).round(3)
        print(f"{method.__name__}: {time.process_time() - start:.1f} CPU seconds, mean discounts {discount}")
