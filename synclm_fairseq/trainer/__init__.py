"""Adapters to fairseq's trainer: models, datasets, optimizer, resuming and patches."""
