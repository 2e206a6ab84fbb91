"""Scores a bundle through the serving pipeline."""
