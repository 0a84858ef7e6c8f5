"""Turns any input into rows in blocks, scaled if asked."""
