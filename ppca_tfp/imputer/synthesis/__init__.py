"""Synthetic rows, drawn a column at a time, each given those before it."""
