"""The errors of both packages. This module is quick to import."""


class InputError(ValueError):
    """A text, setting or model file cannot be used. The message is one line that names the cause.

    A keyword stands in backticks, as `min_count`, and the commands show it as their flag.
    """


class BrokenInvariant(InputError):
    """A seating or snapshot contradicts itself, as one from a damaged file can."""
