"""The Imputer against other imputers: `python -m benchmarks.imputer`."""
