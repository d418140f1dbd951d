"""Real daemons, test hosts and the simulator, which tests and benchmarks share."""
