"""What the Array API standard leaves to each library: memory, and the precision of products."""

import sys
from typing import NamedTuple

from kmeans_xp._backend.arrays import Place
from kmeans_xp._backend.cuda import card


class Memory(NamedTuple):
    free: int
    total: int


def device_memory(place: Place) -> Memory | None:
    """The bytes of a device that has memory of its own, if its library tells."""
    if place.library == "cupy":
        return Memory(*card.card_memory(place))
    if place.library == "torch" and place.device.type == "cuda":
        cuda = sys.modules["torch"].cuda
        free, total = cuda.mem_get_info(place.device)
        cached = cuda.memory_reserved(place.device) - cuda.memory_allocated(place.device)
        return Memory(free + cached, total)
    if place.library == "jax" and "bytes_limit" in (stats := place.device.memory_stats() or {}):
        return Memory(stats["bytes_limit"] - stats["bytes_in_use"], stats["bytes_limit"])
    return None


def is_out_of_memory(error: Exception) -> bool:
    return (
        isinstance(error, MemoryError)
        or type(error).__name__ == "OutOfMemoryError"  # PyTorch
        or str(error).startswith("RESOURCE_EXHAUSTED")  # JAX
    )


def rounds_products(place: Place) -> bool:
    """Whether a process-wide setting lets float32 matrix products use TF32 or bfloat16.

    Settings that belong to a thread are overridden instead, by `Place.active`.
    """
    if place.library == "cupy":
        return card.rounds_products(place)
    if place.library == "torch" and place.wide_name == "float64":
        backends = sys.modules["torch"].backends
        matmul = getattr(backends.mkldnn if place.on_host else backends.cuda, "matmul", None)
        return getattr(matmul, "fp32_precision", "unknown") not in ("none", "ieee")
    return False
