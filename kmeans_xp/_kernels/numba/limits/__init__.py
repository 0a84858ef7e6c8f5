"""Numba twins of the primitives in `_kernels/limits`."""
