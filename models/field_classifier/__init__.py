"""Predicts a field's preparation, scale and image quality."""
