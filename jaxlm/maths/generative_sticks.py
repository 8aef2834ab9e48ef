"""The stick-breaking forward form, which draws every G_u itself.

    G_u = Σ_k v_k (1 − v_1)...(1 − v_{k−1}) δ(atom_k),   v_k ~ Beta(1 − d, θ + k·d),   atom_k ~ G_parent

The truncation: after K breaks, what is left of the stick is spread as G_parent. Every mean stays exact, and
a restaurant's draws can differ from the exact form's only once two of them have fallen in the leftover.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

from jaxlm.errors import InputError
from jaxlm_reference.records import END

MOST_CELLS = 10**8


def expected_leftover(sticks: int, discount: float, strength: float) -> float:
    """The mean mass left after `sticks` breaks. It falls only as sticks^(1 − 1/d), slowly for a large d."""
    rest = strength + discount * np.arange(1, sticks + 1)
    return float(np.prod(rest / (rest + 1 - discount)))


class Sticks:
    """A hierarchy whose level i, root first, has a distribution for each context of `depths[i]` words.

    Depth k records "distribution_k", shaped (words,) * k + (words,) with the oldest word first, and
    "leftover_k". Memory grows as words ** order, so this form suits small vocabularies.
    """

    def __init__(
        self, sticks: int, depths: tuple[int, ...], discount: jax.Array, strength: jax.Array, base: jax.Array
    ) -> None:
        if sticks < 1:
            raise InputError(f"there must be at least one stick, not {sticks}")
        if len(base) ** (depths[-1] + 1) * sticks > MOST_CELLS:
            raise InputError(f"{len(base)} words make too many contexts for sticks; use the exact form")
        self._end, self._distributions = jnp.zeros_like(base).at[END].set(1), {}
        parent = base
        for level, depth in enumerate(depths):
            parent = jnp.broadcast_to(parent, base.shape * (depth + 1))
            parent = _break(depth, sticks, discount[level], strength[level], parent)
            self._distributions[depth] = parent

    def start(self) -> None:
        """Given the distributions, a word depends on nothing but its context."""

    def draw(
        self, past: None, token: jax.Array, context: jax.Array, sample_word: Callable[..., Any], prefix: str
    ) -> tuple[None, jax.Array]:
        """The next word, given its context with the newest word first."""
        chances = self._end  # if the context has no distribution at all
        for depth, distribution in self._distributions.items():
            known = context[:depth][::-1]
            chances = jnp.where((known >= 0).all(), distribution[tuple(known)], chances)
        return past, sample_word(_categorical(chances))


def _categorical(chances: jax.Array) -> dist.Distribution:
    # Given probabilities, NumPyro draws a first word of no mass about once in 10^7 times in float32.
    logits = jnp.log(jnp.where(chances > 0, chances, 1))  # whose gradient stays finite
    return dist.Categorical(logits=jnp.where(chances > 0, logits, -jnp.inf), validate_args=False)


def _break(depth: int, sticks: int, discount: jax.Array, strength: jax.Array, parent: jax.Array) -> jax.Array:
    shape = (*parent.shape[:-1], sticks)
    law = dist.Beta(1 - discount, strength + discount * jnp.arange(1, sticks + 1))
    breaks = numpyro.sample(f"breaks_{depth}", law.expand(shape).to_event())
    atoms = numpyro.sample(f"atoms_{depth}", _categorical(parent[..., None, :]).expand(shape).to_event())
    left = jnp.cumprod(jnp.insert(1 - breaks, 0, 1.0, axis=-1), axis=-1)
    leftover = numpyro.deterministic(f"leftover_{depth}", left[..., -1])
    contexts = jnp.indices(shape, sparse=True)[:-1]
    distribution = (leftover[..., None] * parent).at[*contexts, atoms].add(breaks * left[..., :-1])
    return numpyro.deterministic(f"distribution_{depth}", distribution)
