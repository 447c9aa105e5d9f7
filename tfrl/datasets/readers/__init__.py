"""Readers of file formats and data frames, each of which returns a `Log`."""
