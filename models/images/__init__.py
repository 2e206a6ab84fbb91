"""Image file decoding, multi-page files and fingerprints."""
