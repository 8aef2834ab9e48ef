"""The mathematics, in JAX and NumPyro. It knows nothing of models, text or files."""
