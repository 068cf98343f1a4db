"""Measurements beside peers. docs/benchmarks.md holds the results."""
