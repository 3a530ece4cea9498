"""Import and export of pretrained models, in Hugging Face's and fairseq's formats."""
