"""Fine-tuning on labelled tasks: data, encoding, sweeps, prediction and export."""
