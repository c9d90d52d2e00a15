"""Report generation: a text decoder on top of an image tower, and text metrics."""
