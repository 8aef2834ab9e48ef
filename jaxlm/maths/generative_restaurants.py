"""The exact forward form: a Chinese restaurant franchise, kept token by token.

A token opens a table in each restaurant from its own towards the root, until it joins one or reaches the base
measure. The chance of each such path is known before the word is. So the word is drawn with the paths summed
out, and then the path given the word: either can be observed, and the two densities multiply to the joint.
"""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from numpyro.distributions import constraints

from jaxlm_reference.records import END

NOWHERE = -1


class Past(NamedTuple):
    """The tokens so far. A table is named after the token that opened it."""

    contexts: jax.Array  # (tokens, longest context) newest word first, padded with -1
    words: jax.Array  # (tokens,) END for those still to come
    sizes: jax.Array  # (levels, tokens) customers at the table that the token opened there; 0 if none


class Restaurants:
    """A hierarchy whose level i, root first, has a restaurant for each context of `depths[i]` words."""

    def __init__(
        self, tokens: int, depths: tuple[int, ...], discount: jax.Array, strength: jax.Array, base: jax.Array
    ) -> None:
        self._tokens, self._depths, self._base = tokens, depths, _Base(base)
        self._discount, self._strength = discount, strength

    def start(self) -> Past:
        contexts = jnp.zeros((self._tokens, self._depths[-1]), int)
        sizes = jnp.zeros((len(self._depths), self._tokens), int)
        return Past(contexts, jnp.full(self._tokens, END, int), sizes)

    def draw(
        self, past: Past, token: jax.Array, context: jax.Array, sample_word: Callable[..., Any], prefix: str
    ) -> tuple[Past, jax.Array]:
        """The next word and its tables, given its context with the newest word first."""
        ignored = jnp.arange(len(context))[None] >= jnp.array(self._depths)[:, None]
        exists = (ignored | (context >= 0)[None]).all(axis=1)
        same_restaurant = (ignored[:, None] | (past.contexts == context[None])[None]).all(axis=2)
        joining, fresh = self._paths(jnp.where(same_restaurant, past.sizes, 0))
        # With no restaurant at all, the token copies its own place in the past, and so is END.
        copying = jnp.append(joining.sum(axis=0).at[token].set(1.0 - exists.any()), fresh * exists.any())
        word = sample_word(_Word(copying, past.words, self._base))

        joining = jnp.where(past.words == word, joining, 0)
        fresh = jnp.where(joining.any(), fresh * self._base.mass(word), 1)
        tables = numpyro.sample(
            f"{prefix}table", _Tables(jnp.append(joining, fresh), jnp.where(exists, token, NOWHERE))
        )
        sizes = past.sizes + (tables[:, None] == jnp.arange(self._tokens)[None])
        return Past(past.contexts.at[token].set(context), past.words.at[token].set(word), sizes), word

    def _paths(self, sizes: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The chance of ending at each of these tables, (levels, tokens), and of passing them all."""
        customers, tables = sizes.sum(axis=1), (sizes > 0).sum(axis=1)
        total = jnp.where(customers > 0, self._strength + customers, 1)
        opening = jnp.where(customers > 0, self._strength + self._discount * tables, 1) / total
        reach = jnp.cumprod(jnp.append(opening, 1)[::-1])[::-1]  # tables open at this level and all deeper
        joining = jnp.where(sizes > 0, sizes - self._discount[:, None], 0)
        return (reach[1:] / total)[:, None] * joining, reach[0]


class _Base:
    """The base measure. It is no pytree, or `scan` would record a copy of it for every token."""

    def __init__(self, base: jax.Array) -> None:
        self.words, self._base, self._cumulative = len(base), base / base.sum(), jnp.cumsum(base)

    def mass(self, word: jax.Array) -> jax.Array:
        return jnp.where((word >= 0) & (word < self.words), self._base[word], 0)

    def draw(self, key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
        # Bisection takes log(words) steps, and from the right it never lands on a word of no mass.
        target = self._cumulative[-1] * jax.random.uniform(key, shape)
        return jnp.searchsorted(self._cumulative, target, side="right")


class _Word(dist.Distribution):
    """A copy of one of `words`, or with the last of the `chances` a draw from the base measure."""

    arg_constraints: ClassVar = {"chances": constraints.real_vector}
    pytree_data_fields, pytree_aux_fields = ("chances", "words"), ("base",)

    def __init__(self, chances: jax.Array, words: jax.Array, base: _Base) -> None:
        self.chances, self.words, self.base = chances, words, base
        super().__init__(chances.shape[:-1])

    @constraints.dependent_property(is_discrete=True, event_dim=0)
    def support(self) -> Any:
        return constraints.integer_interval(0, self.base.words - 1)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        keys, shape = jax.random.split(key), sample_shape + self.batch_shape
        choice = jax.random.categorical(keys[0], jnp.log(self.chances), shape=shape)
        copied = _chosen(self.words, choice)
        return jnp.where(choice < self.words.shape[-1], copied, self.base.draw(keys[1], shape))

    def log_prob(self, value: Any) -> jax.Array:
        copying = jnp.where(self.words == jnp.expand_dims(value, -1), self.chances[..., :-1], 0)
        return jnp.log(copying.sum(axis=-1) + self.chances[..., -1] * self.base.mass(value))


class _Tables(dist.Distribution):
    """A token's table at each level. It joins at most one, and takes the `opened` ones at the deeper levels.

    `weights` has levels · tokens entries for the table that it joins, and a last one for joining none.
    """

    arg_constraints: ClassVar = {"weights": constraints.real_vector}
    pytree_data_fields = ("weights", "opened")
    support = constraints.independent(constraints.integer_greater_than(NOWHERE), 1)

    def __init__(self, weights: jax.Array, opened: jax.Array) -> None:
        self.weights, self.opened = weights, opened
        super().__init__(weights.shape[:-1], opened.shape[-1:])

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        shape = sample_shape + self.batch_shape
        return self._path(jax.random.categorical(key, jnp.log(self.weights), shape=shape))

    def log_prob(self, value: Any) -> jax.Array:
        joined = (value != self.opened) & (value != NOWHERE)
        level, none = joined.argmax(axis=-1), self.weights.shape[-1] - 1
        choice = jnp.where(joined.any(axis=-1), level * self._tokens + _chosen(value, level), none)
        possible = (self._path(choice) == value).all(axis=-1)
        return jnp.log(jnp.where(possible, _chosen(self.weights, choice), 0) / self.weights.sum(axis=-1))

    @property
    def _tokens(self) -> int:
        return (self.weights.shape[-1] - 1) // self.event_shape[0]

    def _path(self, choice: jax.Array) -> jax.Array:
        level, table = jnp.divmod(choice[..., None], self._tokens)
        levels = jnp.arange(self.event_shape[0])
        level = jnp.where(level == len(levels), NOWHERE, level)
        return jnp.where(levels > level, self.opened, jnp.where(levels == level, table, NOWHERE))


def _chosen(options: jax.Array, choice: jax.Array) -> jax.Array:
    """One entry of the last axis, with the other axes broadcast; 0 if there is no such entry."""
    return jnp.where(jnp.arange(options.shape[-1]) == choice[..., None], options, 0).sum(axis=-1)
