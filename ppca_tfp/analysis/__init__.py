"""Analyses built on the models: pooling, cross-checks, dimensions and simulated tables."""
