"""Latent words: the moves that sample them in training, and inference on new text."""
