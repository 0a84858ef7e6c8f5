"""The fused twins of `portable.silhouette`."""

import math
from collections import deque

import numpy as np

from kmeans_xp._kernels.numba.arguments import Doubles, Int, Int32s, Int64s
from kmeans_xp._kernels.numba.compiler import Kernel, compiled
from kmeans_xp._kernels.numba.launch import aligned_zeros, part_length, run
from kmeans_xp._kernels.numba.llvm import VECTOR_BYTES
from kmeans_xp._kernels.numba.pairs import build_pairs
from kmeans_xp._kernels.numba.scalars import at, pointer
from kmeans_xp._kernels.portable.silhouette import joint_column
from kmeans_xp._runtime.arrays import HostArray
from kmeans_xp._runtime.plan import Plan

# Two parts make at least this much work for each other, which pays for a round of threads.
_MEETING_WORK = 2**22
# With fewer features, square roots take most of the time and near pairs are common.
_LEAST_FEATURES_FOR_PRODUCTS = 6


def euclidean_sums(
    plan: Plan, values: HostArray, groups: HostArray, n_groups: int, targets: HostArray | None
) -> HostArray:
    order, groups, run_ends = _runs(groups)
    points = np.ascontiguousarray(plan.device.take_rows(values, order))
    table = points if targets is None else targets
    n_rows, pair_work = len(table), values.shape[1] + 8
    least_rows = math.isqrt(_MEETING_WORK // pair_work) if targets is None else 0
    part_rows = part_length(n_rows, max(least_rows, 64))
    parts = np.arange(-(-n_rows // part_rows))
    kernel = compiled(build_pairs, values.dtype)
    width = VECTOR_BYTES // values.itemsize
    sums = np.zeros((-(-n_rows // width), n_groups, width))
    fixed = (
        points.ravel(),
        *_products(plan, points, targets),
        groups.ravel(),
        groups.shape[1],
        n_groups,
    )

    def measure(firsts: HostArray, length: int) -> None:
        arguments = *fixed, run_ends, firsts, length, int(targets is None), sums.ravel()
        run(plan, kernel, table, part_rows, length * pair_work, *arguments)

    if targets is not None:
        measure(np.zeros_like(parts), len(points))
        return _by_row(plan, sums, np.arange(n_rows))
    # In each round the parts pair off, so that no two threads add to the same sums.
    for turn in parts:
        measure((turn - parts) % len(parts) * part_rows, part_rows)
    return _by_row(plan, sums, order)


def _by_row(plan: Plan, sums: HostArray, rows: HostArray) -> HostArray:
    """Unpack the kernel's tiles of sums, whose lanes stand for these rows."""
    n_tiles, n_groups, width = sums.shape
    found = np.empty((len(rows), n_groups))

    def unpack(tiles: slice) -> None:
        own = rows[tiles.start * width : tiles.stop * width]
        found[own] = sums[tiles].mT.reshape(-1, n_groups)[: len(own)]

    # Overstating the bytes keeps each chunk in cache.
    deque(plan.chunks(unpack, n_tiles, 8 * sums[0].nbytes), maxlen=0)
    return found


def _runs(groups: HostArray) -> tuple[HostArray, HostArray, HostArray]:
    """An order that puts rows of equal groups in runs, those groups, and where each run ends."""
    # Keys that collide only make runs shorter.
    multipliers = np.cumprod(np.full(groups.shape[1], 0x9E3779B1, np.uint32), dtype=np.uint32)
    order = np.argsort(groups.view(np.uint32) @ multipliers)
    groups = groups.take(order, axis=0)
    changes = np.flatnonzero(groups[1:] != groups[:-1]) // groups.shape[1] + 1
    ends = np.append(changes, len(groups))
    return order, groups, np.repeat(ends, np.diff(ends, prepend=0))


def _products(
    plan: Plan, points: HostArray, targets: HostArray | None
) -> tuple[HostArray, HostArray, float]:
    """The kernel's `table_offsets`, `point_offsets` and `limit`."""
    if points.shape[1] < _LEAST_FEATURES_FOR_PRODUCTS:
        return points[0, :0], points[0, :0], 0.0
    some = np.sort(points[:: 1 + len(points) // 32], axis=0)
    origin = some[len(some) // 2]
    offsets = _offset_tiles(plan, points, origin)
    # At most a fifth of the digits may cancel.
    limit = float(np.finfo(points.dtype).eps) ** 0.2
    return offsets if targets is None else _offset_tiles(plan, targets, origin), offsets, limit


def _offset_tiles(plan: Plan, values: HostArray, origin: HostArray) -> HostArray:
    n_rows, n_features = values.shape
    width = VECTOR_BYTES // values.itemsize
    n_tiles = -(-n_rows // width)
    tiles = aligned_zeros((n_tiles, n_features + 1, width), values.dtype)

    def fill(some: slice) -> None:
        # The last tile is padded with the last row.
        numbers = np.arange(some.start * width, some.stop * width).clip(max=n_rows - 1)
        offsets = plan.device.take_rows(values, numbers).reshape(-1, width, n_features)
        offsets -= origin
        tiles[some, 0], tiles[some, 1:] = np.einsum("ijk,ijk->ij", offsets, offsets) / 2, offsets.mT

    # Overstating the bytes keeps each chunk in cache.
    deque(plan.chunks(fill, n_tiles, 16 * tiles[0].nbytes), maxlen=0)
    return tiles.ravel()


def manhattan_sums(
    plan: Plan, values: HostArray, groups: HostArray, n_groups: int, targets: HostArray | None
) -> HostArray:
    def sort(feature: int) -> tuple[HostArray, HostArray]:
        column = joint_column(plan, values, targets, feature)
        order = np.argsort(column)
        return column[order], order

    kernel = compiled(_build_walk, np.dtype(np.float64))
    sums = np.zeros((len(values if targets is None else targets), n_groups))
    first_target = 0 if targets is None else len(values)
    for column, order in plan.workers.map(sort, range(values.shape[1]), at_once=3):
        for direction in (1, -1):
            members = groups.ravel(), groups.shape[1], np.zeros(3 * n_groups)
            kernel(column, order, direction, *members, first_target, sums.ravel())
    return sums


def _build_walk() -> Kernel:
    def walk(
        column: Doubles,
        order: Int64s,
        direction: Int,
        groups: Int32s,
        n_labellings: Int,
        state: Doubles,
        first_target: Int,
        sums: Doubles,
    ) -> None:
        """Add each target's distances to the rows that come before it in this direction."""
        n_groups, n_rows = state.size // 3, groups.size // n_labellings
        # Per group: the rows passed, the last of them, and the others' distances to that one.
        counts = pointer(state)
        lasts, totals = at(counts, n_groups), at(counts, 2 * n_groups)
        for step in range(column.size):
            position = step if direction > 0 else column.size - 1 - step
            value, row = direction * pointer(column)[position], pointer(order)[position]
            if row >= first_target:
                own = at(pointer(sums), (row - first_target) * n_groups)
                for group in range(n_groups):
                    own[group] += totals[group] + counts[group] * (value - lasts[group])
            for labelling in range(n_labellings if row < n_rows else 0):
                group = pointer(groups)[row * n_labellings + labelling]
                totals[group] += counts[group] * (value - lasts[group])
                counts[group] += 1
                lasts[group] = value

    return walk
