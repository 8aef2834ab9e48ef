"""The one error that means "your input is at fault", and the one warning."""

from jaxlm_reference.errors import InputError

__all__ = ["CapWarning", "InputError"]


class CapWarning(RuntimeWarning):
    """A run until convergence met its cap first."""
