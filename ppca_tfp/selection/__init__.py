"""Judging a fit: hidden cells, criteria, the search for a size, and calibration."""
