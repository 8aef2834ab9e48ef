"""NumPyro's No-U-Turn sampler for discount and strength, as one step between seating sweeps."""

from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any
from uuid import UUID, uuid4

import jax
import numpy as np
from numpyro.infer.hmc import hmc

from jaxlm.errors import InputError
from jaxlm.maths.likelihood import Products, as_products, log_likelihood, require_groups
from jaxlm.maths.posterior import Posterior
from jaxlm.maths.priors import Contexts, Prior, require_callable
from jaxlm.maths.ranges import Fixed, checked_fixed
from jaxlm.maths.scope import as_key, on_cpu, pinned_settings, seed_words
from jaxlm_reference.records import Array, Statistics

State = dict[str, Array]

# This many transitions adapt, however long the burn-in, so that its length is not compiled in.
ADAPTING_TRANSITIONS = 300

_DENSE_UP_TO = 20  # dimensions whose whole covariance so few transitions can estimate
_LONG_TREES_UP_TO = 1000  # above this dimension a transition stops at 63 gradients rather than 1,023


@dataclass(frozen=True)
class Nuts:
    """Samples a prior's sites given the seating. A tuple for `discount` or `strength`, by depth, fixes it.

    The state has "discount" and "strength", each (groups,), "site/NAME" for each sample site of `prior` and,
    after a step, the seating's "log_likelihood" at the new values and whether the last transition "diverged".
    """

    order: int
    prior: Prior | None = None
    contexts: Contexts | None = None
    discount: Fixed = None
    strength: Fixed = None
    # A prior may read variables that change, so only copies of this very sampler share its compiled code.
    _token: UUID = field(default_factory=uuid4, init=False)

    def __post_init__(self) -> None:
        discount, strength = checked_fixed(self.order, self.discount, self.strength)
        object.__setattr__(self, "discount", discount)
        object.__setattr__(self, "strength", strength)
        if self.prior is not None:
            require_callable(self.prior)
        if self.contexts is not None and self.contexts.order != self.order:
            raise InputError(f"the contexts are of order {self.contexts.order}, not {self.order}")

    def start(self, statistics: Statistics, seed: int = 0) -> State:
        """The first state, near the middle of the prior. Raises `InputError` if the prior is unusable."""
        kernel = self.kernel(ADAPTING_TRANSITIONS)
        with pinned_settings():
            require_groups(statistics, kernel.posterior.groups)
            chain = {name: np.asarray(value)[0] for name, value in kernel.begin(seed, 1).items()}
        return _to_numpy({**chain, "capacity": _capacity(len(as_products(statistics).kind))})

    def step(self, state: State, statistics: Statistics, sweep: int, burn_in: int) -> State:
        """This sweep's share of the adapting transitions during burn-in, and one plain one after it."""
        require_groups(statistics, len(state["discount"]))
        products, capacity = as_products(statistics), int(state["capacity"])
        if len(products.kind) > capacity:
            capacity = _capacity(len(products.kind))
        count = _transitions_due(int(state["transitions"]), sweep, burn_in)
        with pinned_settings():
            chain = _to_numpy(
                self.kernel(ADAPTING_TRANSITIONS).advance(state, _pad(products, capacity), count)
            )
        fit = log_likelihood(statistics, chain["discount"], chain["strength"])
        return {**chain, "capacity": np.array(capacity), "log_likelihood": fit}

    def kernel(self, adapting: int) -> "Kernel":
        """The compiled functions, which all samplers of the default prior share."""
        contexts = self.contexts or Contexts.root_only(self.order)
        identity = self.order if self.prior is None else self._token
        return _kernel(Posterior(contexts, self.prior, self.discount, self.strength, identity), adapting)

    def prior_digest(self) -> str:
        with pinned_settings(), on_cpu():
            return "" if self.prior is None else self.kernel(ADAPTING_TRANSITIONS).posterior.digest()


class Kernel:
    """NUTS over a chain kept as a flat dictionary of arrays. Its methods need `pinned_settings`."""

    def __init__(self, posterior: Posterior, adapting: int) -> None:
        self.posterior, self._adapting = posterior, adapting
        self._begin, self._advance = jax.jit(jax.vmap(self._first_chain)), jax.jit(self._next_chain)

    def begin(self, seed: int, chains: int) -> dict[str, jax.Array]:
        """New chains, along the first axis of every array."""
        keys = seed_words(seed, 2 * (chains + 1), np.uint32).reshape(-1, 2)
        return self._begin(self.posterior.first_positions(keys[0], chains), keys[1:])

    def advance(self, chain: dict[str, Any], products: Products, count: Any) -> dict[str, jax.Array]:
        """The chain after `count` transitions."""
        needed = {name: chain[name] for name in chain if name in _CARRIED or name.startswith("adaptation/")}
        return self._advance(needed, products, count)

    def _first_chain(self, position: jax.Array, key: jax.Array) -> dict[str, jax.Array]:
        return self._pack(self._initialise(lambda position: position.sum(), position, as_key(key))[0])

    def _next_chain(self, chain: dict[str, Any], products: Products, count: Any) -> dict[str, jax.Array]:
        if self.posterior.dimension == 0:
            return {
                **chain,
                **self.posterior.constrain(chain["position"]),
                "diverged": jax.numpy.array(False),
            }
        # The seating has changed since the last call, so the potential and its gradient are computed afresh.
        key = as_key(chain["key"])
        fresh, transition = self._initialise(
            partial(self.posterior.potential, products), chain["position"], key
        )
        leaves, structure = jax.tree.flatten(fresh.adapt_state._replace(rng_key=None))
        adaptation = jax.tree.unflatten(
            structure, [chain[f"adaptation/{index}"] for index in range(len(leaves))]
        )
        adaptation = adaptation._replace(rng_key=fresh.adapt_state.rng_key)
        state = fresh._replace(i=chain["transitions"], adapt_state=adaptation)
        return self._pack(jax.lax.fori_loop(0, count, lambda _, state: transition(state), state))

    def _initialise(self, potential: Any, position: jax.Array, key: jax.Array) -> tuple[Any, Any]:
        initialise, transition = hmc(potential, algo="NUTS")
        state = initialise(
            position,
            self._adapting,
            step_size=0.1,
            dense_mass=0 < position.size <= _DENSE_UP_TO,
            target_accept_prob=0.9,
            max_tree_depth=10 if position.size <= _LONG_TREES_UP_TO else 6,
            trajectory_length=None,
            rng_key=key,
        )
        return state, transition

    def _pack(self, state: Any) -> dict[str, jax.Array]:
        adaptation = jax.tree.leaves(state.adapt_state._replace(rng_key=None))
        return {
            "position": state.z,
            "key": jax.random.key_data(state.rng_key),
            "transitions": state.i,
            "diverged": state.diverging,
            **{f"adaptation/{index}": leaf for index, leaf in enumerate(adaptation)},
            **self.posterior.constrain(state.z),
        }


_CARRIED = ("position", "key", "transitions")
_kernel = lru_cache(maxsize=8)(Kernel)


def _transitions_due(taken: int, sweep: int, burn_in: int) -> int:
    if sweep < burn_in:
        return max(ADAPTING_TRANSITIONS * (sweep + 1) // burn_in - taken, 1)
    return max(ADAPTING_TRANSITIONS - taken, 0) + 1


def _capacity(bins: int) -> int:
    """Room for the histograms to grow by half, rounded up so that similar corpora share compiled code."""
    return max(64, 1 << (bins + bins // 2).bit_length())


def _pad(products: Products, capacity: int) -> Products:
    return Products(
        *(np.concatenate([column, np.zeros(capacity - len(column), column.dtype)]) for column in products)
    )


def _to_numpy(chain: dict[str, Any]) -> State:
    return {name: np.array(value) for name, value in chain.items()}
