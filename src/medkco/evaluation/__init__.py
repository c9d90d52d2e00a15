"""Evaluators, and the selection of the samples that they score."""
