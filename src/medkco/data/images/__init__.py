"""Image decoding, hashing, fingerprints and the disk cache."""
