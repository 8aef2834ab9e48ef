"""The JAX settings that our results depend on, pinned for the length of one call."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np

from jaxlm.errors import InputError
from jaxlm_reference.records import Array


@contextmanager
def pinned_settings() -> Iterator[None]:
    """Float64, and JAX's default rules for random bits and promotion, in this thread only."""
    with (
        jax.enable_x64(),
        jax.threefry_partitionable(True),
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
    ):
        yield


@contextmanager
def on_device(kind: str = "cpu") -> Iterator[None]:
    """The CPU is the default even beside a GPU, so that a seed gives the same model on every machine."""
    try:
        device = jax.devices(kind)[0]
    except RuntimeError:
        if kind != "cpu":
            raise InputError(
                f"`device={kind}` needs a GPU and a JAX that is built for it, and JAX finds none"
            ) from None
        device = None  # the user's JAX_PLATFORMS rules the CPU out
    with jax.default_device(device):
        yield


def is_traced(*values: object) -> bool:
    """Whether the call is inside a caller's own `jit`, `grad` or `vmap`, whose precision then rules."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(values))


def seed_words(seed: int, count: int, dtype: type[np.uint32] | type[np.uint64]) -> Array:
    """`count` well-mixed words from a seed of any size."""
    try:
        return np.random.SeedSequence(seed).generate_state(count, dtype)
    except (TypeError, ValueError):
        raise InputError(f"the seed must be a whole number, 0 or more, not {seed!r}") from None


def as_key(words: Any = (0, 0)) -> jax.Array:
    """A JAX key from two uint32 words, whatever the default generator is."""
    return jax.random.wrap_key_data(jax.numpy.asarray(words, np.uint32), impl="threefry2x32")
