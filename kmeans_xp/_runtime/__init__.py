"""The plan of a call, arrays and devices, threads, and the registry of kernels."""
