"""The one error that means "your input is at fault"."""


class InputError(ValueError):
    """A text, setting or model file cannot be used. The message is one line that names the cause."""
