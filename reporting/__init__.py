"""Aggregates the results of a specimen's fields into a report, and renders it."""
