"""What only CUDA needs: CuPy's devices and streams, and the Triton twins of primitives."""
