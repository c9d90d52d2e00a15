"""Metrics and confidence intervals, computed from arrays."""
