"""Numba twins of the loops in `_kernels/sparse`, and of the update step for sparse rows."""
