"""The sampler's own error. This module is quick to import."""


class BrokenInvariant(Exception):
    """A seating or snapshot contradicts itself."""
