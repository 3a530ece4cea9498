"""Metrics, zero-shot evaluations, stored results and the report that compares them."""
