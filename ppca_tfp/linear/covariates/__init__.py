"""Columns that a linear model conditions on: x = W z + μ + B c + noise."""
