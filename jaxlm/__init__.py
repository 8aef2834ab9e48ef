"""Bayesian n-gram language models."""
