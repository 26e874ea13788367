"""Synthetic tables against other synthesisers: `python -m benchmarks.synthetic`."""
