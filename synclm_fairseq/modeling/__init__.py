"""The encoder, its checkpoints, and inference with a frozen model."""
