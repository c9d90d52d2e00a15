"""The run directory and its metrics log. No PyTorch."""
