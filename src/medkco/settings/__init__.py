"""Settings schemas, presets, recipes, overrides and migrations. No PyTorch."""
