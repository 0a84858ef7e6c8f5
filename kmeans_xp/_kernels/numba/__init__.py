"""Numba twins of the primitives, with explicit vectors and threads."""
