"""Networks, data, simulator, evaluation and export: everything that produces a bundle."""
