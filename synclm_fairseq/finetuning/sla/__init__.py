"""Dependency trees for syntax-aware local attention (SLA)."""
