"""The exact forward form: a Chinese restaurant franchise kept token by token, with no table of counts."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

NOWHERE = -1


class Past(NamedTuple):
    """The tokens so far. A table is named after the token that opened it."""

    contexts: jax.Array  # (tokens, longest context) newest word first, padded with -1
    words: jax.Array  # (tokens,)
    tables: jax.Array  # (levels, tokens) NOWHERE if the token sent no customer to that level


class Restaurants(NamedTuple):
    """A hierarchy whose level i, root first, has a restaurant for each context of `depths[i]` words."""

    tokens: int
    depths: tuple[int, ...]
    discount: jax.Array  # (levels,)
    strength: jax.Array  # (levels,)
    base: jax.Array  # (words,)

    def start(self) -> Past:
        contexts = jnp.zeros((self.tokens, self.depths[-1]), int)
        return Past(contexts, jnp.zeros(self.tokens, int), jnp.full((len(self.depths), self.tokens), NOWHERE))

    def draw(self, past: Past, token: jax.Array, context: jax.Array) -> tuple[Past, jax.Array]:
        """The next word, given its context with the newest word first."""
        ignored = jnp.arange(len(context))[None] >= jnp.array(self.depths)[:, None]
        exists = (ignored | (context >= 0)[None]).all(axis=1)
        same_restaurant = (ignored[:, None] | (past.contexts == context[None])[None]).all(axis=2)
        weights = self._weights(past.tables, same_restaurant & (past.tables != NOWHERE))
        # No level's choice depends on another's, so all are drawn at once and the deepest to join counts.
        choice = numpyro.sample("beside", dist.Categorical(logits=jnp.log(weights)).to_event(1))
        # Bisection takes log(words) steps a token, and from the right it never lands on a word of no mass.
        mass = jnp.cumsum(self.base)
        fresh = jnp.searchsorted(mass, mass[-1] * numpyro.sample("fresh", dist.Uniform()), side="right")
        levels = jnp.arange(len(self.depths))
        joined = jnp.where(choice < self.tokens, levels, NOWHERE).max()
        neighbour = choice[joined]
        word = jnp.where(joined == NOWHERE, fresh, past.words[neighbour])
        opened = jnp.where(exists & (levels > joined), token, NOWHERE)
        tables = jnp.where(levels == joined, past.tables[joined, neighbour], opened)
        numpyro.deterministic("table", tables)
        contexts, words = past.contexts.at[token].set(context), past.words.at[token].set(word)
        return Past(contexts, words, past.tables.at[:, token].set(tables)), word

    def _weights(self, tables: jax.Array, present: jax.Array) -> jax.Array:
        """(levels, tokens + 1): the weight of sitting beside each earlier token, then of a new table."""
        # Taking the discount off whoever opened a table gives the table its size less the discount.
        openers = present & (tables == jnp.arange(self.tokens)[None])
        beside = present - self.discount[:, None] * openers
        new = jnp.where(present.any(axis=1), self.strength + self.discount * openers.sum(axis=1), 1.0)
        return jnp.column_stack([beside, new])
