"""Renderers for the reference pages. Each returns a sequence of Markdown blocks."""
