"""How large an input may be. Each limit is checked before the work that would break on it."""

import sys
from numbers import Integral

from jaxlm.errors import InputError
from jaxlm.machine import free_memory, room_under_ulimit

MAX_ORDER = 32
MAX_LATENT_ORDER = 10  # a product of `order` probabilities must not underflow
MAX_WORD_LENGTH = 4096
MAX_TOKENS = 2_000_000_000  # counts are 32-bit
MAX_NGRAMS = 700_000_000  # with room to spare in an index of 2**30 nodes

_WORTH_ASKING = 2**24  # bytes; asking the system takes longer than small jobs do


def require_integer(name: str, value: object, least: int, most: int | None = None) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise InputError(f"{name} must be a whole number, not {value!r}")
    if int(value) < least or (most is not None and int(value) > most):
        allowed = f"at least {least}" if most is None else f"from {least} to {most:,}"
        raise InputError(f"{name} must be {allowed}, not {value}")


def require_memory(needed: float, purpose: str) -> None:
    if needed > _WORTH_ASKING and needed > (available := free_memory()):
        raise InputError(
            f"{purpose} needs about {needed / 1e9:,.1f} GB more memory, and {available / 1e9:.1f} GB is free"
        )


def require_room_for_jax() -> None:
    """Without room for its threads, JAX aborts the process."""
    if "jax" not in sys.modules and room_under_ulimit() < 1e9:
        raise InputError("starting JAX needs about 1 GB more memory than ulimit allows")


def require_ngrams(ngrams: int) -> None:
    if ngrams > MAX_NGRAMS:
        raise InputError(f"the text has over {MAX_NGRAMS:,} distinct n-grams: lower the order")
    require_memory(30 * ngrams, f"a text of {ngrams:,} or more distinct n-grams")
