"""Readers of raw text, treebanks and tables."""
