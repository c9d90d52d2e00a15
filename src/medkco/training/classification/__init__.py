"""Fitting of a classifier head that starts from the text prompts."""
