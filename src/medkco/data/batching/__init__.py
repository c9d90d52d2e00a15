"""Conversion of samples to batches. The only part of `data` that uses PyTorch."""
