"""Random training examples, composed from real and simulated data."""
