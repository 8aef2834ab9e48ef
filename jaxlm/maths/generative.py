"""The HPYLM and the LWLM as NumPyro programs that run forward.

>>> draw = Predictive(hpylm, num_samples=100, parallel=True)
>>> draw(jax.random.key(0), tokens=20, order=3, base=uniform_base(10))["word"].shape
(100, 20)

They draw a fixed number of tokens, with `</s>` resetting the context. Drawing whole sentences would not do:
under the default priors many are endless, and rejecting those would shift the prior.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax.typing import ArrayLike
from numpyro import handlers
from numpyro.contrib.control_flow import scan

from jaxlm.errors import InputError
from jaxlm.maths.generative_restaurants import Restaurants
from jaxlm.maths.generative_sticks import Sticks
from jaxlm.maths.priors import Contexts, PerContext, PriorFunction, default_prior, per_group
from jaxlm_reference.records import END, START, Array

ABSENT = -1  # pads a context that is shorter than order - 1


class Emission(NamedTuple):
    """Each latent word but `</s>` emits from its own PY(discount, strength, base)."""

    discount: Any
    strength: Any
    base: Any  # (words,) with no mass on `<s>` or `</s>`

    @classmethod
    def dirichlet(cls, words: int, alpha: float = 0.01) -> "Emission":
        """(n_hw + α) / (n_h + V·α), over the V of `words` ids that are not boundaries."""
        return cls(0.0, (words - END - 1) * alpha, uniform_base(words, first=END + 1))


def uniform_base(words: int, first: int = END) -> Array:
    """Equal mass on the ids from `first` to `words - 1`. By default only `<s>` has none."""
    if words <= first:
        raise InputError(f"a vocabulary of {words} ids has no word from id {first} on")
    return (np.arange(words) >= first) / (words - first)


def hpylm(
    tokens: int,
    order: int,
    base: ArrayLike,
    *,
    prior: PriorFunction = default_prior,
    contexts: ArrayLike | None = None,
    sticks: int | None = None,
) -> jax.Array:
    """Draw the prior's sites, then "word", shaped (tokens,).

    `base` is indexed by word id. `contexts`, (tokens, order - 1) with the oldest word first and -1 before a
    short one, replaces running text by n-gram events, in which no id is special.

    The default form is exact, costs O(order · tokens²) and also gives "table": for each token and depth,
    the token that opened the table at which it sat, or -1 if it sent no customer that far.
    With `sticks`, each G_u is broken into that many pieces and recorded; see `Sticks`.
    """
    return numpyro.deterministic("word", _ngrams(tokens, order, base, prior, contexts, sticks))


def lwlm(
    tokens: int,
    order: int,
    base: ArrayLike,
    emission: Emission,
    *,
    prior: PriorFunction = default_prior,
    contexts: ArrayLike | None = None,
    sticks: int | None = None,
) -> jax.Array:
    """Draw "latent" as `hpylm` draws its words, then "word". The emission's sites start with "emission/"."""
    if np.shape(emission.base) != np.shape(base):
        raise InputError("the emission's base and the latent words' base must cover the same word ids")
    latent = numpyro.deterministic("latent", _ngrams(tokens, order, base, prior, contexts, sticks))
    with handlers.scope(prefix="emission"):
        discount, strength, emission_base = (jnp.asarray(part, float) for part in emission)
        form = _form(tokens, (1,), discount.reshape(1), strength.reshape(1), emission_base, sticks)
        emitted = _events(form, latent[:, None])
    # Latent `</s>` has a restaurant of its own, so discarding its draws leaves the others as they were.
    return numpyro.deterministic("word", jnp.where(latent == END, END, emitted))


def _ngrams(
    tokens: int,
    order: int,
    base: ArrayLike,
    prior: PriorFunction,
    contexts: ArrayLike | None,
    sticks: int | None,
) -> jax.Array:
    if tokens < 1 or order < 1:
        raise InputError(f"tokens and order must be at least 1, not {tokens} and {order}")
    if np.ndim(base) != 1:
        raise InputError(f"the base measure must be one mass for each word id, not shape {np.shape(base)}")
    if contexts is not None and np.shape(contexts) != (tokens, order - 1):
        raise InputError(f"contexts must have shape {(tokens, order - 1)}, not {np.shape(contexts)}")
    discount, strength = _hyperparameters(prior, order)
    form = _form(tokens, tuple(range(order)), discount, strength, jnp.asarray(base, float), sticks)
    if contexts is None:
        return _running_text(form, tokens, order)
    return _events(form, jnp.asarray(contexts, int)[:, ::-1])


def _hyperparameters(prior: PriorFunction, order: int) -> tuple[jax.Array, jax.Array]:
    known = Contexts.root_only(order)
    drawn = prior(known)
    if isinstance(drawn, PerContext):
        raise InputError("a forward model needs a prior by depth: its contexts are not known in advance")
    return per_group(drawn, known)


def _form(
    tokens: int, depths: tuple[int, ...], discount: Any, strength: Any, base: jax.Array, sticks: int | None
) -> Restaurants | Sticks:
    if sticks is None:
        return Restaurants(tokens, depths, discount, strength, base)
    return Sticks(sticks, depths, discount, strength, base)


# From here on a context has its newest word first, so that depth k looks at the first k entries.


def _running_text(form: Restaurants | Sticks, tokens: int, order: int) -> jax.Array:
    opening = jnp.where(jnp.arange(order - 1) == 0, START, ABSENT).astype(int)

    def following(_: jax.Array, context: jax.Array, word: jax.Array) -> jax.Array:
        return jnp.where(word == END, opening, jnp.append(word, context)[:-1])

    return _words(form, tokens, opening, following)


def _events(form: Restaurants | Sticks, contexts: jax.Array) -> jax.Array:
    return _words(form, len(contexts), contexts[0], lambda token, *_: contexts[(token + 1) % len(contexts)])


def _words(
    form: Restaurants | Sticks, tokens: int, first: jax.Array, following: Callable[..., jax.Array]
) -> jax.Array:
    def step(carry: tuple[Any, jax.Array], token: jax.Array) -> tuple[Any, jax.Array]:
        past, word = form.draw(carry[0], token, carry[1])
        return (past, following(token, carry[1], word)), word

    return scan(step, (form.start(), first), jnp.arange(tokens))[1]
