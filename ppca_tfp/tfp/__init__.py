"""Fit any TFP program to a table with gaps, and answer from its own likelihood."""
