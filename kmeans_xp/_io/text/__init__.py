"""Delimited text: its encoding, layout, cells and numbers."""
