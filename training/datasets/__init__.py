"""Labelled data sets: parsing, splits and cached preprocessing."""
