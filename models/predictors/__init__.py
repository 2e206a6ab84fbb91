"""One predictor for each network."""
