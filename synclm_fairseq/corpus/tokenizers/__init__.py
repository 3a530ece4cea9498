"""A model's tokenizer, and the fairseq symbols of its tokens."""
