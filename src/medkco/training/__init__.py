"""The training loop, its checkpoints and its distributed runtime."""
