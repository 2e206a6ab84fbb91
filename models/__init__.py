"""From image bytes to a field's result: decoding, preprocessing, inference and the shipped weights."""
