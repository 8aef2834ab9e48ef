"""NumPyro's No-U-Turn sampler for discount and strength, as one step between seating sweeps."""

from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any, cast
from uuid import UUID, uuid4

import jax
import numpy as np
from numpyro.infer.hmc import hmc

from jaxlm.errors import InputError
from jaxlm.maths.density import Density
from jaxlm.maths.likelihood import Products, as_products, log_likelihood, require_groups
from jaxlm.maths.numerics.jax_settings import as_key, on_cpu, pinned_settings, seed_words
from jaxlm.maths.priors import Contexts, Prior, require_callable
from jaxlm.maths.samplers import Adaptation, Fixed, HyperState, NutsState, checked_fixed
from jaxlm_reference.records import Statistics

# This many transitions adapt, however long the burn-in, so that its length is not compiled in.
ADAPTING_TRANSITIONS = 300

_DENSE_UP_TO = 20  # dimensions whose whole covariance so few transitions can estimate
_LONG_TREES_UP_TO = 1000  # above this dimension a transition stops at 63 gradients rather than 1,023


@dataclass(frozen=True)
class Nuts:
    """Samples a prior's sites given the seating. A tuple for `discount` or `strength`, by depth, fixes it."""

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

    def start(self, statistics: Statistics, seed: int = 0) -> HyperState:
        """The first state, near the middle of the prior. Raises `InputError` if the prior is unusable."""
        kernel = self.kernel(ADAPTING_TRANSITIONS)
        with pinned_settings():
            require_groups(statistics, kernel.density.groups)
            state = jax.tree.map(lambda chains: np.array(chains)[0], kernel.begin(seed, 1))
        return _with_room_for(state, as_products(statistics))

    def step(self, state: HyperState, statistics: Statistics, sweep: int, burn_in: int) -> HyperState:
        """This sweep's share of the adapting transitions during burn-in, and a single one after it."""
        require_groups(statistics, len(state.discount))
        products = as_products(statistics)
        state = _with_room_for(state, products)
        nuts = cast(NutsState, state.nuts)
        padded = Products(*(np.pad(column, (0, int(nuts.capacity) - len(column))) for column in products))
        count = _transitions_due(int(nuts.transitions), sweep, burn_in)
        with pinned_settings():
            state = jax.tree.map(np.array, self.kernel(ADAPTING_TRANSITIONS).advance(state, padded, count))
        return state._replace(log_likelihood=log_likelihood(statistics, *state.values))

    def kernel(self, adapting: int) -> "Kernel":
        """The compiled functions, which all samplers of the default prior share."""
        contexts = self.contexts or Contexts.root_only(self.order)
        identity = self.order if self.prior is None else self._token
        return _kernel(Density(contexts, self.prior, self.discount, self.strength, identity), adapting)

    def prior_digest(self) -> str:
        with pinned_settings(), on_cpu():
            return "" if self.prior is None else self.kernel(ADAPTING_TRANSITIONS).density.digest()


class Kernel:
    """NUTS over a `HyperState`. Its methods need `pinned_settings`."""

    def __init__(self, density: Density, adapting: int) -> None:
        self.density, self._adapting = density, adapting
        self._begin, self._advance = jax.jit(jax.vmap(self._first_state)), jax.jit(self._next_state)

    def begin(self, seed: int, chains: int) -> HyperState:
        """New chains, along the first axis of every array."""
        keys = seed_words(seed, 2 * (chains + 1), np.uint32).reshape(-1, 2)
        return self._begin(self.density.first_positions(keys[0], chains), keys[1:])

    def advance(self, state: HyperState, products: Products, count: Any) -> HyperState:
        """The state after `count` transitions."""
        return self._advance(state.nuts, state.key, products, count)

    def _first_state(self, position: jax.Array, key: jax.Array) -> HyperState:
        return self._as_ours(
            self._initialise(lambda position: position.sum(), position, as_key(key))[0], np.int64(0)
        )

    def _next_state(self, nuts: NutsState, key: Any, products: Products, count: Any) -> HyperState:
        if self.density.dimension == 0:
            return HyperState(*self.density.constrain(nuts.position)[:2], key, nuts=nuts)
        # The seating has changed since the last call, so the potential and its gradient are computed afresh.
        fresh, transition = self._initialise(
            partial(self.density.potential, products), nuts.position, as_key(key)
        )
        carried = (tuple(part) if isinstance(part, list) else part for part in nuts.adaptation)
        adaptation = type(fresh.adapt_state)(*carried, fresh.adapt_state.rng_key)
        state = fresh._replace(i=nuts.transitions, adapt_state=adaptation)
        return self._as_ours(
            jax.lax.fori_loop(0, count, lambda _, state: transition(state), state), nuts.capacity
        )

    def _initialise(self, potential: Any, position: Any, key: jax.Array) -> tuple[Any, Any]:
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

    def _as_ours(self, state: Any, capacity: Any) -> HyperState:
        discount, strength, sites = self.density.constrain(state.z)
        parts: Any = (list(part) if isinstance(part, tuple) else part for part in state.adapt_state[:-1])
        nuts = NutsState(state.z, sites, state.i, state.diverging, Adaptation(*parts), capacity)
        key: Any = jax.random.key_data(state.rng_key)
        return HyperState(discount, strength, key, nuts=nuts)


_kernel = lru_cache(maxsize=8)(Kernel)


def _transitions_due(taken: int, sweep: int, burn_in: int) -> int:
    if sweep < burn_in:
        return max(ADAPTING_TRANSITIONS * (sweep + 1) // burn_in - taken, 1)
    return max(ADAPTING_TRANSITIONS - taken, 0) + 1


def _with_room_for(state: HyperState, products: Products) -> HyperState:
    """Room for the histograms to grow by half, rounded up so that similar corpora share compiled code."""
    bins, nuts = len(products.kind), cast(NutsState, state.nuts)
    if 0 < nuts.capacity >= bins:
        return state
    return state._replace(
        nuts=nuts._replace(capacity=np.array(max(64, 1 << (bins + bins // 2).bit_length())))
    )
