"""Converts uploads, archives and paths to field images, for both the CLI and the API."""
