"""Command-line interface. Commands import heavy modules lazily, so that `--help` starts fast."""
