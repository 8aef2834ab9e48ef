"""The one error that means "your input is at fault"."""

from jaxlm_reference.errors import InputError

__all__ = ["InputError"]
