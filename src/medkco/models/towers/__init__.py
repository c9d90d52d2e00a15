"""Image and text towers, one module per backend library."""
