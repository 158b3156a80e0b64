"""Simulated hardware and other aids for the tests and benchmarks."""
