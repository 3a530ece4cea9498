"""Trees, their alignment to tokens, and sampling from them. NumPy only."""
