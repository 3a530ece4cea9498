"""fairseq's view of the losses."""
