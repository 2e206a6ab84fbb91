"""One module for each network of a bundle: its batches, its loss and what it serves."""
