"""Converts labelled data sets in other formats to a source that training reads."""
