"""Hidden states, attention and likelihoods from a frozen model."""
