"""`synclm predict`: its input, the decoding of logits, and its output formats."""
