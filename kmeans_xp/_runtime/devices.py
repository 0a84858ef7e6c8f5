"""What the Array API standard leaves to each library: memory, and the precision of products."""

import sys
from typing import NamedTuple

from kmeans_xp._runtime import cuda
from kmeans_xp._runtime.arrays import ArrayDevice


class Memory(NamedTuple):
    free: int
    total: int


def device_memory(device: ArrayDevice) -> Memory | None:
    """The bytes of a device that has memory of its own, if its library tells."""
    if device.library == "cupy":
        return Memory(cuda.free_memory(device), cuda.memory_limit(device))
    if device.library == "torch" and device.handle.type == "cuda":
        torch_cuda = sys.modules["torch"].cuda
        free, total = torch_cuda.mem_get_info(device.handle)
        cached = torch_cuda.memory_reserved(device.handle) - torch_cuda.memory_allocated(
            device.handle
        )
        return Memory(free + cached, total)
    if device.library == "jax" and "bytes_limit" in (stats := device.handle.memory_stats() or {}):
        return Memory(stats["bytes_limit"] - stats["bytes_in_use"], stats["bytes_limit"])
    return None


def total_memory(device: ArrayDevice) -> int | None:
    """The total of `device_memory`, without the slow question of what is free."""
    if device.library == "cupy":
        return cuda.memory_limit(device)
    memory = device_memory(device)
    return None if memory is None else memory.total


def is_out_of_memory(error: Exception) -> bool:
    return (
        isinstance(error, MemoryError)
        or type(error).__name__ == "OutOfMemoryError"  # PyTorch
        or str(error).startswith("RESOURCE_EXHAUSTED")  # JAX
    )


def rounds_products(device: ArrayDevice) -> bool:
    """Whether a process-wide setting lets float32 matrix products use TF32 or bfloat16.

    Settings that belong to a thread are overridden instead, by `ArrayDevice.active`.
    """
    if device.library == "cupy":
        return cuda.rounds_products(device)
    if device.library == "torch" and device.wide_name == "float64":
        backends = sys.modules["torch"].backends
        matmul = getattr(backends.mkldnn if device.on_host else backends.cuda, "matmul", None)
        return getattr(matmul, "fp32_precision", "unknown") not in ("none", "ieee")
    return False
