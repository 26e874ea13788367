"""Fitting loops that know no model. Each returns a `Fit`."""
