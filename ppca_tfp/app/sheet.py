"""Moved to `ppca_tfp.app.tables`."""

from ppca_tfp.app.tables import Grid, ReadOptions, Sheet, Style, unique_names

__all__ = ["Grid", "ReadOptions", "Sheet", "Style", "unique_names"]
