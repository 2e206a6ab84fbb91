"""Fits each predictor's entries of the manifest, one module for each predictor."""
