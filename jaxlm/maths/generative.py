"""The HPYLM and the LWLM as NumPyro programs, which draw words or give the density of observed ones.

>>> draw = Predictive(hpylm, num_samples=100, parallel=True)
>>> draw(jax.random.key(0), tokens=20, order=3, base=uniform_base(10))["word"].shape
(100, 20)

They draw a fixed number of tokens, with `</s>` resetting the context. Drawing whole sentences would not do:
under the default priors many are endless, and rejecting those would shift the prior.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax.typing import ArrayLike
from numpyro import handlers
from numpyro.contrib.control_flow import scan
from numpyro.primitives import Messenger

from jaxlm.errors import InputError
from jaxlm.maths.generative_restaurants import Restaurants
from jaxlm.maths.generative_sticks import Sticks
from jaxlm.maths.numerics.jax_settings import is_traced
from jaxlm.maths.priors import Contexts, PerContext, PriorFunction, default_prior, per_group
from jaxlm_reference.records import END, START, Array, all_within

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
    obs: ArrayLike | None = None,
) -> jax.Array:
    """Draw the prior's sites, then "word", shaped (tokens,), unless `obs` gives the words.

    `base` is indexed by word id. `contexts`, (tokens, order - 1) with the oldest word first and -1 before a
    short one, replaces running text by n-gram events, in which no id is special.

    The default form is exact, costs O(order · tokens²) and also draws "table" given the word: for each token
    and depth, the token that opened the table at which it sat, or -1 if it sent no customer that far.
    With `sticks`, each G_u is broken into that many pieces and recorded; see `Sticks`.
    """
    return _ngrams("word", tokens, order, base, prior, contexts, sticks, obs)


def lwlm(
    tokens: int,
    order: int,
    base: ArrayLike,
    emission: Emission,
    *,
    prior: PriorFunction = default_prior,
    contexts: ArrayLike | None = None,
    sticks: int | None = None,
    obs: ArrayLike | None = None,
) -> jax.Array:
    """Draw "latent" as `hpylm` draws its words, then "word", unless `obs` gives the words.

    The emission's other sites start with "emission/".
    """
    if np.shape(emission.base) != np.shape(base):
        raise InputError("the emission's base and the latent words' base must cover the same word ids")
    latent = _ngrams("latent", tokens, order, base, prior, contexts, sticks)
    with handlers.scope(prefix="emission"):
        discount, strength, emission_base = (jnp.asarray(part, float) for part in emission)
        form = _form(tokens, (1,), discount.reshape(1), strength.reshape(1), emission_base, sticks)
    # Latent `</s>` has no restaurant, and a context with none gives `</s>`.
    sources = jnp.where(latent == END, ABSENT, latent)[:, None]
    return _words("word", form, tokens, *_events(sources), _checked(obs, tokens, base), "emission/")


def _ngrams(
    name: str,
    tokens: int,
    order: int,
    base: ArrayLike,
    prior: PriorFunction,
    contexts: ArrayLike | None,
    sticks: int | None,
    obs: ArrayLike | None = None,
) -> jax.Array:
    if tokens < 1 or order < 1:
        raise InputError(f"tokens and order must be at least 1, not {tokens} and {order}")
    if np.ndim(base) != 1:
        raise InputError(f"the base measure must be one mass for each word id, not shape {np.shape(base)}")
    if contexts is not None and np.shape(contexts) != (tokens, order - 1):
        raise InputError(f"contexts must have shape {(tokens, order - 1)}, not {np.shape(contexts)}")
    discount, strength = _hyperparameters(prior, order)
    form = _form(tokens, tuple(range(order)), discount, strength, jnp.asarray(base, float), sticks)
    walk = _running_text(order) if contexts is None else _events(jnp.asarray(contexts, int)[:, ::-1])
    return _words(name, form, tokens, *walk, _checked(obs, tokens, base))


def _checked(obs: Any, tokens: int, base: ArrayLike) -> jax.Array | None:
    if obs is None:
        return None
    ids, words = (jnp if is_traced(obs) else np).asarray(obs), np.shape(base)[0]
    if ids.shape != (tokens,) or ids.dtype.kind not in "iu":
        raise InputError(f"`obs` must be {tokens} word ids, not {ids.dtype} of shape {ids.shape}")
    if not is_traced(ids) and not all_within(ids, 0, words):
        raise InputError(f"`obs` must hold ids from 0 to {words - 1}, which `base` covers")
    return jnp.asarray(ids, int)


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


Following = Callable[[jax.Array, jax.Array, jax.Array], jax.Array]  # token, context, word -> next context


def _running_text(order: int) -> tuple[jax.Array, Following]:
    opening = jnp.where(jnp.arange(order - 1) == 0, START, ABSENT).astype(int)
    return opening, lambda _, context, word: jnp.where(word == END, opening, jnp.append(word, context)[:-1])


def _events(contexts: jax.Array) -> tuple[jax.Array, Following]:
    return contexts[0], lambda token, *_: contexts[(token + 1) % len(contexts)]


def _words(
    name: str,
    form: Restaurants | Sticks,
    tokens: int,
    first: jax.Array,
    following: Following,
    obs: jax.Array | None,
    prefix: str = "",  # of the form's own sites: `condition` would not see a `scope` around `scan`
) -> jax.Array:
    def step(carry: tuple[Any, jax.Array], token: jax.Array) -> tuple[Any, jax.Array]:
        sample_word = partial(numpyro.sample, name, obs=None if obs is None else obs[token])
        past, word = form.draw(carry[0], token, carry[1], sample_word, prefix)
        return (past, following(token, carry[1], word)), word

    with _GivenAsArrays({name, f"{prefix}table"}):
        return scan(step, (form.start(), first), jnp.arange(tokens))[1]


class _GivenAsArrays(Messenger):
    """Lets these sites be given as lists or NumPy arrays, which `scan` alone fails to index."""

    def __init__(self, names: set[str]) -> None:
        super().__init__()
        self._names = names

    def process_message(self, msg: Any) -> None:
        if msg["type"] == "control_flow":
            msg["fn"] = partial(self._scan, msg["fn"])

    def _scan(self, run: Callable[..., Any], *arguments: Any, substitute_stack: Any, **keywords: Any) -> Any:
        stack = []
        for handler, given in substitute_stack:
            if handler != "replay" and isinstance(given, dict):
                given = {
                    name: jnp.asarray(given[name]) for name in self._names if given.get(name) is not None
                }
            stack.append((handler, given))
        return run(*arguments, substitute_stack=stack, **keywords)
