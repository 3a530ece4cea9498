"""Task specifications and the readers of labelled data."""
