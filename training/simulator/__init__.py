"""Draws smears in optical density, with every label known from the geometry."""
