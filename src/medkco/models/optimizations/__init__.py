"""Faster equivalents of library modules."""
