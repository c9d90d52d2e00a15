"""Plots, the run report and model cards."""
