"""The fast RoBERTa encoder, with fairseq's state dict. It depends on torch, and not on fairseq."""
