"""Token-aligned streams: their registry and manifest, their binarized files, and their blocks."""
