"""The training backend for any encoder that transformers implements."""
