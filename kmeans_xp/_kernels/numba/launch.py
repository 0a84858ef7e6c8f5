"""Runs kernels on threads.

A kernel's first argument is a queue of *parts*, runs of rows that threads take one at a time.
Parts never depend on the thread count, and each has its own output, so neither do the results.
"""

import math
from typing import Any

import numpy as np

from kmeans_xp._kernels.numba.compiler import (
    Builder,
    Kernel,
    Pointer,
    compiled,
    inlined,
    precompiled,
)
from kmeans_xp._kernels.numba.llvm import VECTOR_BYTES
from kmeans_xp._kernels.numba.scalars import aligned, at, fetch_add, lesser, pointer
from kmeans_xp._kernels.numba.spin_pool import (
    END_PART,
    MOST_SEATS,
    N_ROWS,
    NEXT_PART,
    PART_ROWS,
    SpinPool,
    build_watch,
)
from kmeans_xp._runtime.arrays import HostArray
from kmeans_xp._runtime.plan import Plan

NO_WEIGHTS = np.empty(0)
# Work is counted in multiply-adds. It takes this many to be worth starting threads, and this many
# to be worth each thread that is already there.
_START_WORK, _SEAT_WORK = 2**24, 2**21
# Python sees Ctrl-C only between rounds of parts.
_ROUND_WORK = 2**34


def aligned_zeros(shape: tuple[int, ...], dtype: Any = np.float64) -> HostArray:
    """Zeros that start on a cache line, so that whole vectors of them straddle none."""
    size = math.prod(shape)
    room = np.zeros(size + 16, dtype)
    return room[-room.ctypes.data % 64 // room.itemsize :][:size].reshape(shape)


def part_length(n_rows: int, at_least: int, most_parts: int = 256) -> int:
    """Rows per part: a multiple of 128 that splits `n_rows` evenly."""
    n_parts = max(1, min(most_parts, n_rows // at_least))
    return max(1, -(-n_rows // (128 * n_parts))) * 128


def run(
    plan: Plan,
    kernel: Kernel,
    values: HostArray,
    part_rows: int,
    row_work: int,
    *arguments: Any,
    room_bytes: int | None = None,
) -> None:
    """`run_parts` over the rows of a table, for `kernel(queue, values, room, *arguments)`.

    Each thread has `room_bytes` of `room` to itself; by default, enough for a tile.
    """
    n_rows, n_features = values.shape
    row_work += 16 * n_features + 64
    # A tile has four columns at least, and a vector to spare for its alignment.
    room_bytes = (n_features + 4) * VECTOR_BYTES if room_bytes is None else room_bytes + 128
    n_threads = _count_threads(plan, n_rows, part_rows, row_work)
    room = np.empty(n_threads * (room_bytes // values.itemsize), values.dtype)
    run_parts(plan, kernel, n_rows, part_rows, row_work, values, room, *arguments)


def run_parts(
    plan: Plan, kernel: Kernel, n_rows: int, part_rows: int, row_work: int, *arguments: Any
) -> None:
    """Call `kernel(queue, *arguments)` on enough threads to finish every part."""
    n_parts = -(-n_rows // part_rows)
    if n_rows * row_work < _SEAT_WORK:  # A small pass is over in the time that the rest takes.
        kernel(np.array((0, n_parts, part_rows, n_rows, 0, 1, 0), np.int64), *arguments)
        return
    n_threads = _count_threads(plan, n_rows, part_rows, row_work)
    per_round = max(2 * n_threads, _ROUND_WORK // (part_rows * row_work))
    for first in range(0, n_parts, per_round):
        board = _call_helpers(plan, n_threads - 1, n_rows * row_work) if n_threads > 1 else 0
        queue = first, min(first + per_round, n_parts), part_rows, n_rows, 0, n_threads, board
        kernel(np.array(queue, np.int64), *arguments)


def _count_threads(plan: Plan, n_rows: int, part_rows: int, row_work: int) -> int:
    if n_rows * row_work < _SEAT_WORK:
        return 1
    return min(plan.n_threads, -(-n_rows // part_rows), 1 + n_rows * row_work // _SEAT_WORK)


def kernel_for(plan: Plan, build: Builder, dtype: np.dtype[Any], *constants: bool) -> Kernel:
    """`compiled`, for a kernel that a call which must not wait may use too."""
    return (compiled if plan.may_compile else precompiled)(build, dtype, *constants)


def _call_helpers(plan: Plan, n_helpers: int, work: int) -> int:
    """The address of the board that helpers watch, or 0 while they are not worth starting."""
    workers = plan.workers
    if workers.spin_pool is None:
        workers.work_alone += work
        if workers.work_alone < _START_WORK:
            return 0
        workers.spin_pool = SpinPool(kernel_for(plan, build_watch, NO_WEIGHTS.dtype))
    workers.spin_pool.call(n_helpers)
    return int(workers.spin_pool.address)


@inlined
def own_tile(queue: Any, room: Any, seat: int) -> Pointer:
    """This thread's share of `room`. `seat` comes from `enter_kernel`."""
    return aligned(at(pointer(room), seat * (room.size // pointer(queue)[MOST_SEATS])))


@inlined
def take_part(queue: Any) -> tuple[int, int, int]:
    """The number, first row and end of the next part. The number is -1 when none is left."""
    fields = pointer(queue)
    part = fetch_add(at(fields, NEXT_PART), 1)
    start = part * fields[PART_ROWS]
    stop = lesser(start + fields[PART_ROWS], fields[N_ROWS])
    return part if part < fields[END_PART] else -1, start, stop
