"""The primitives for sparse blocks, in NumPy and SciPy. Centres are always dense.

`twins.py` lists which dense primitive each stands in for. They are built on a few loops over the
stored values, which in turn have twins in `_kernels/numba/sparse`.
"""
