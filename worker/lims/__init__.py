"""Delivers results to a LIMS."""
