"""Import and export, one module per external format."""
