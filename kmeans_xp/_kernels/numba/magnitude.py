"""The fused twin of `portable.magnitude`."""

import math
from collections.abc import Callable
from inspect import unwrap

import numpy as np

from kmeans_xp._kernels.numba import simd
from kmeans_xp._kernels.numba.arguments import Int64s, Reals, Table
from kmeans_xp._kernels.numba.compiler import Kernel, compiled
from kmeans_xp._kernels.numba.launch import part_length, run, take_part
from kmeans_xp._kernels.numba.llvm import VECTOR_BYTES
from kmeans_xp._kernels.numba.scalars import at, pointer
from kmeans_xp._kernels.numba.simd import add_cost, lanes, load, splat, store
from kmeans_xp._kernels.numba.spin_pool import enter_kernel
from kmeans_xp._kernels.portable import magnitude
from kmeans_xp._runtime.arrays import HostArray
from kmeans_xp._runtime.plan import Plan

_portable: Callable[[Plan, HostArray], float] = unwrap(magnitude.largest_magnitude)


def largest_magnitude(plan: Plan, values: HostArray) -> float:
    if not values.flags.forc or values.size < 2**14:
        return _portable(plan, values)
    width = VECTOR_BYTES // values.itemsize
    flat = values.ravel(order="K")
    vectors = flat[: flat.size - flat.size % width].reshape(-1, width)
    part_rows = part_length(len(vectors), 8192)
    found = np.zeros((-(-len(vectors) // part_rows) + 1, width), values.dtype)
    found[-1] = np.abs(flat[-width:])
    run(plan, compiled(_build, values.dtype), vectors, part_rows, 0, found.ravel())
    largest = float(found.max())
    return math.inf if math.isnan(largest) else largest


def _build() -> Kernel:
    def magnitude(queue: Int64s, vectors: Table, _: Reals, found: Reals) -> None:
        enter_kernel(queue)
        values = pointer(vectors)
        while True:
            part, start, stop = take_part(queue)
            if part < 0:
                return
            zero = largest = nans = splat(values, 0)
            for row in range(start, stop):
                x = load(at(values, row * lanes(values)))
                largest = simd.maximum(add_cost(zero, x, False), largest)
                nans = simd.add(nans, simd.subtract(x, x))
            store(at(pointer(found), part * lanes(values)), simd.add(largest, nans))

    return magnitude
