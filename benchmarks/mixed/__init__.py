"""The Imputer on tables of numbers and categories: `python -m benchmarks.mixed`."""
