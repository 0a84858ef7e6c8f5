"""The fused twins of `primitives.silhouette`."""

import math

import numpy as np

from kmeans_xp._backend.arrays import HostArray
from kmeans_xp._backend.cpu.arguments import Doubles, Int, Int32s, Int64s
from kmeans_xp._backend.cpu.launch import Kernel, compiled, part_length, run
from kmeans_xp._backend.cpu.pairs import build_pairs
from kmeans_xp._backend.cpu.simd import VECTOR_BYTES, at, pointer
from kmeans_xp._backend.plan import Plan
from kmeans_xp._backend.primitives.silhouette import joint_column

_NO_MIRROR = np.empty(0)
# With fewer features, square roots take most of the time and near pairs are common.
_LEAST_FEATURES_FOR_PRODUCTS = 6


def euclidean_sums(
    plan: Plan, values: HostArray, groups: HostArray, n_groups: int, targets: HostArray | None
) -> HostArray:
    order, groups, run_ends = _runs(groups)
    points = np.ascontiguousarray(plan.place.take_rows(values, order))
    table = points if targets is None else targets
    part_rows = part_length(len(table), 512 if targets is None else 128)
    starts = np.arange(0, len(table), part_rows)
    kernel = compiled(build_pairs, values.dtype)
    width = VECTOR_BYTES // values.itemsize
    sums = np.zeros((-(-len(table) // width), n_groups, width))
    fixed = points.ravel(), *_products(points, targets), groups.ravel(), groups.shape[1], n_groups

    def measure(firsts: HostArray, length: int, mirrored: HostArray = _NO_MIRROR) -> None:
        arguments = *fixed, run_ends, firsts, length, sums.ravel(), mirrored.ravel()
        run(plan, kernel, table, part_rows, length * (values.shape[1] + 8), *arguments)

    def by_row() -> HostArray:
        return sums.transpose(0, 2, 1).reshape(-1, n_groups)[: len(table)]

    if targets is not None:
        measure(np.zeros_like(starts), len(points))
        return by_row()
    # In each round every part meets another, so that no two threads add to the same sums.
    mirrored = np.zeros_like(sums)
    for shift in range(len(starts) // 2 + 1):
        meet_twice = 2 * shift % len(starts) == 0
        measure(np.roll(starts, -shift), part_rows, _NO_MIRROR if meet_twice else mirrored)
    sums += mirrored
    del mirrored
    found = np.empty((len(points), n_groups))
    found[order] = by_row()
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


def _products(points: HostArray, targets: HostArray | None) -> tuple[HostArray, HostArray, float]:
    """The kernel's `table_offsets`, `point_offsets` and `limit`."""
    if points.shape[1] < _LEAST_FEATURES_FOR_PRODUCTS:
        return points[0, :0], points[0, :0], 0.0
    origin = np.median(points[:: 1 + len(points) // 256], axis=0)
    offsets = _offset_tiles(points, origin)
    # At most a fifth of the digits may cancel.
    limit = float(np.finfo(points.dtype).eps) ** 0.2
    return offsets if targets is None else _offset_tiles(targets, origin), offsets, limit


def _offset_tiles(values: HostArray, origin: HostArray) -> HostArray:
    n_rows, n_features = values.shape
    width = VECTOR_BYTES // values.itemsize
    whole = n_rows // width
    shape = -(-n_rows // width), n_features + 1, width
    room = np.zeros(math.prod(shape) + width, values.dtype)
    # No vector may straddle a cache line.
    tiles = room[-room.ctypes.data % VECTOR_BYTES // room.itemsize :][: math.prod(shape)]
    tiles = tiles.reshape(shape)
    offsets = tiles[:, 1:].mT
    offsets[:whole] = values[: whole * width].reshape(whole, width, n_features)
    offsets[whole:] = values[np.minimum(whole * width + np.arange(width), n_rows - 1)]
    offsets -= origin
    tiles[:, 0] = np.einsum("ijk,ijk->ij", offsets, offsets) / 2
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
