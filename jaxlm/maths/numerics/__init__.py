"""Numerical helpers, which hold none of the model."""
