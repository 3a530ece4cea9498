"""Masks and the samples of each objective. NumPy only."""
