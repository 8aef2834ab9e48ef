"""The imperative sampler: context index, seating and latent words, on NumPy arrays compiled by Numba."""
