"""Many hyperparameter chains at once, on one fixed seating, under `vmap`."""

from functools import partial
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jaxlm.errors import InputError
from jaxlm.limits import require_integer
from jaxlm.maths import auxiliary, gibbs, slicing
from jaxlm.maths.likelihood import Products, as_products, count_groups, require_groups
from jaxlm.maths.numerics.jax_settings import pinned_settings, seed_words
from jaxlm_reference.records import Array, Statistics

if TYPE_CHECKING:  # these import NumPyro, which Gibbs does without
    from jaxlm.maths.nuts import Kernel
    from jaxlm.maths.priors import Contexts, Prior


def sample_hyperparameters(
    statistics: Statistics,
    *,
    method: str = "gibbs",
    chains: int = 4,
    draws: int = 1000,
    warmup: int = 500,
    seed: int = 0,
    prior: "Prior | None" = None,
    contexts: "Contexts | None" = None,
) -> dict[str, Array]:
    """The posterior of "discount" and "strength" given one seating, each (chains, draws, groups).

    `method` is "gibbs" or "nuts". Only NUTS takes a `prior`. It also returns "site/NAME" for each of that
    prior's sample sites, and whether each transition "diverged". The chains start from different points.
    """
    for name, value, least in (("chains", chains, 1), ("draws", draws, 1), ("warmup", warmup, 0)):
        require_integer(f"`{name}`", value, least)
    if method not in ("gibbs", "nuts"):
        raise InputError(f"`method` must be 'gibbs' or 'nuts', not {method!r}")
    if method == "gibbs" and prior is not None:
        raise InputError("a prior of your own needs method='nuts'")
    order = count_groups(statistics) if contexts is None else contexts.order
    # Warm-up is folded into the first draw's number of steps, so that the step is compiled only once.
    steps = np.array([warmup + 1] + [1] * (draws - 1))
    with pinned_settings():
        if method == "gibbs":
            trace = _sample_gibbs(gibbs.Gibbs(order), statistics, chains, steps, seed)
        else:
            from jaxlm.maths.nuts import Nuts

            trace = _sample_nuts(Nuts(order, prior, contexts).kernel(warmup), statistics, chains, steps, seed)
        return {name: np.array(values) for name, values in trace.items()}


def _sample_gibbs(sampler: gibbs.Gibbs, statistics: Statistics, chains: int, steps: Array, seed: int) -> Any:
    require_groups(statistics, sampler.groups)
    keys = seed_words(seed, chains, np.uint64)
    # Discounts from 0.1 to 0.9 and strengths from 0.1 to 2.
    starts = np.random.default_rng(keys).uniform([[0.1], [0.1]], [[0.9], [2.0]], (chains, 2, sampler.groups))
    rows = auxiliary.lay_out(statistics)
    padded = np.pad(rows, ((0, 1), (0, 0)))  # JAX cannot trace a loop over no rows at all
    work = gibbs.Work(padded, len(rows), True, slicing.as_blocks(as_products(statistics)))
    values = _gibbs_chains(keys, starts, work, sampler.settings, steps)
    return {"discount": values[:, :, 0], "strength": values[:, :, 1]}


@jax.jit
@partial(jax.vmap, in_axes=(0, 0, None, None, None))
def _gibbs_chains(key: Any, start: Any, work: gibbs.Work, settings: Any, steps: Any) -> jax.Array:
    def step(_: int, chain: Any) -> Any:
        key, values = chain
        key, _totals, values = gibbs.transition(
            key, auxiliary.no_totals(start.shape[1]), values, work, settings
        )
        return key, values

    def draw(chain: Any, count: jax.Array) -> Any:
        chain = jax.lax.fori_loop(0, count, step, chain)
        return chain, chain[1]

    return jax.lax.scan(draw, (key, start), steps)[1]


def _sample_nuts(kernel: "Kernel", statistics: Statistics, chains: int, steps: Array, seed: int) -> Any:
    require_groups(statistics, kernel.density.groups)
    return _nuts_chains(kernel, kernel.begin(seed, chains), as_products(statistics), steps)


@partial(jax.jit, static_argnums=0)
def _nuts_chains(kernel: "Kernel", starts: Any, products: Products, steps: Any) -> Any:
    def draw(chain: Any, count: jax.Array) -> Any:
        chain = kernel.advance(chain, products, count)
        return chain, chain.reported()

    return jax.vmap(lambda chain: jax.lax.scan(draw, chain, steps)[1])(starts)
