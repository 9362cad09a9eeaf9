"""Measurements of speed and memory: `python -m workflows.benchmarks`."""
