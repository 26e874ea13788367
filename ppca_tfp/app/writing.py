"""Moved to `ppca_tfp.app.tables`."""

from ppca_tfp.app.tables import write_table

__all__ = ["write_table"]
