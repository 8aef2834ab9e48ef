"""Checks that show a sampler right or wrong."""
