"""The data pipeline: table files, images, manifests, duplicate and leak checks, and batching."""
