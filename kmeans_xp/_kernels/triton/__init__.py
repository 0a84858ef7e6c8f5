"""The Triton twins of primitives, which run on CuPy arrays."""
