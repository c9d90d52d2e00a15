"""Conversion of public data sets and synthetic images to manifests."""
