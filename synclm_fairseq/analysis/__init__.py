"""Analyses of a frozen model: structural probes, attention maps and the constituent space."""
