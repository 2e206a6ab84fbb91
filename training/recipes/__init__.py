"""Recipes: the trainings that produce a bundle from nothing."""
