"""Geometric and photometric augmentation, and copy-paste."""
