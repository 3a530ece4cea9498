"""SynCLM for fairseq: continue RoBERTa's pre-training with syntax-guided contrastive losses."""

from synclm_compat import install_patches

__version__ = "0.4.0"

# For a source checkout, where no `.start` file has installed them at interpreter startup.
install_patches()
