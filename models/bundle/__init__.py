"""Model bundles: the manifest, the calibration, and loading from disk."""
