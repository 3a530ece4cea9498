"""Synthetic errors, from Universal Dependencies columns and corpus counts alone."""
