"""Linear models: x = W z + μ + noise."""
