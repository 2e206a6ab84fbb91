"""Real services and simulated inputs, shared by the tests and the benchmarks. It is not installed."""
