"""The twins of `sum_squares`, `direct_costs` and `sum_offsets`, which lose no digits."""

from typing import NamedTuple

import numpy as np

from kmeans_xp._kernels.numba import simd
from kmeans_xp._kernels.numba.arguments import (
    Doubles,
    DoubleTable,
    Int32s,
    Int64s,
    Table,
)
from kmeans_xp._kernels.numba.compiler import Kernel, Pointer, compiled, inlined
from kmeans_xp._kernels.numba.launch import run_parts, take_part
from kmeans_xp._kernels.numba.llvm import DOUBLES
from kmeans_xp._kernels.numba.one_row import fetch_ahead
from kmeans_xp._kernels.numba.scalars import at, lesser, pointer, row_of, scratch
from kmeans_xp._kernels.numba.sparse.rows import (
    VALUE_WORK,
    Compressed,
    compressed,
    row_scale,
    rows_per_part,
)
from kmeans_xp._kernels.numba.spin_pool import enter_kernel
from kmeans_xp._kernels.sparse.costs import NO_REST
from kmeans_xp._kernels.sparse.points import LongSums, Points
from kmeans_xp._kernels.sparse.sums import Moves
from kmeans_xp._runtime.arrays import HostArray
from kmeans_xp._runtime.metric import Metric
from kmeans_xp._runtime.plan import Plan
from kmeans_xp._runtime.sparse import SparseValues

# Points that lie by column are summed side by side over this many, which stay in cache.
_STRIP = 256


@inlined
def _add_long(high: float, low: float, term: float) -> tuple[float, float]:
    """Knuth's two-sum: what the addition rounds away goes to `low`."""
    total = high + term
    added = total - high
    return total, low + ((high - (total - added)) + (term - added))


def sum_squares(plan: Plan, points: HostArray) -> LongSums:
    high, low = np.zeros((2, len(points)))
    # Points that lie by column share cache lines.
    part_points = 1 if points.flags.c_contiguous else max(8, len(points) // 16 * 8)
    kernel = compiled(_build_squares, points.dtype)
    run_parts(plan, kernel, len(points), part_points, 8 * points.shape[1], points, high, low)
    total = high + low
    return LongSums(total, low - (total - high))


@inlined
def _squares_in_line(values: Pointer, count: int, lanes: Pointer) -> tuple[float, float]:
    """`_add_long` in every lane of a vector, and then across the lanes."""
    highs = lows = simd.splat(lanes, 0)
    for first in range(0, count, DOUBLES):
        cells = simd.load_doubles(at(values, first), 0, lesser(count - first, DOUBLES))
        fetch_ahead(at(values, first))
        terms = simd.multiply(cells, cells)
        totals = simd.add(highs, terms)
        added = simd.subtract(totals, highs)
        lost = simd.subtract(highs, simd.subtract(totals, added))
        highs, lows = totals, simd.add(lows, simd.add(lost, simd.subtract(terms, added)))
    simd.store(lanes, highs)
    high, low = 0.0, simd.sum_lanes(lows)
    for lane in range(DOUBLES):
        high, low = _add_long(high, low, lanes[lane])
    return high, low


def _build_squares() -> Kernel:
    def squares(queue: Int64s, points: Table, highs: Doubles, lows: Doubles) -> None:
        enter_kernel(queue)
        lanes = scratch(highs, DOUBLES)
        while True:
            part, start, stop = take_part(queue)
            if part < 0:
                return
            in_line = points.strides[1] == points.itemsize
            for point in range(start, stop if in_line else start):
                sums = _squares_in_line(row_of(points, point), points.shape[1], lanes)
                pointer(highs)[point], pointer(lows)[point] = sums
            for first in range(0, 0 if in_line else points.shape[1], _STRIP):
                for point in range(start, stop):
                    high, low = highs[point], lows[point]
                    for column in range(first, lesser(first + _STRIP, points.shape[1])):
                        value = np.float64(points[point, column])
                        high, low = _add_long(high, low, value * value)
                    pointer(highs)[point], pointer(lows)[point] = high, low

    return squares


class _Pairs(NamedTuple):
    rows: Int64s
    clusters: Int32s
    costs: Doubles


class _Lengths(NamedTuple):
    high: Doubles
    low: Doubles
    scales: Doubles


def direct_costs(
    plan: Plan,
    values: SparseValues,
    metric: Metric,
    points: Points,
    rows: HostArray,
    clusters: HostArray,
) -> HostArray:
    pairs = _Pairs(np.ascontiguousarray(rows), clusters.astype(np.int32), np.empty(len(rows)))
    lengths = _Lengths(*points.long_squares, points.exact_scales)
    is_wide = points.values.dtype == np.float64
    kernel = compiled(_build_wide_costs if is_wide else _build_costs, values.dtype)
    table = points.values if is_wide else points.values.astype(values.dtype, copy=False)
    work = 2 * VALUE_WORK * values.values_per_row
    arguments = compressed(values, metric.unit), table, lengths, pairs
    run_parts(plan, kernel, len(rows), rows_per_part(len(rows), work), work, *arguments)
    costs: HostArray = pairs.costs
    return costs


def _build_wide_costs() -> Kernel:
    """For float64 points, whatever the rows' type."""
    kernel = _build_costs()
    kernel.__name__, kernel.__annotations__["points"] = "wide_costs", DoubleTable
    return kernel


def _build_costs() -> Kernel:
    def costs(
        queue: Int64s, rows: Compressed, points: Table, lengths: _Lengths, pairs: _Pairs
    ) -> None:
        enter_kernel(queue)
        data, columns = pointer(rows.data), pointer(rows.columns)
        while True:
            part, start, stop = take_part(queue)
            if part < 0:
                return
            for pair in range(start, stop):
                row, point = pairs.rows[pair], pairs.clusters[pair]
                scale, point_scale = row_scale(rows, row), lengths.scales[point]
                cost = high = low = 0.0
                for place in range(rows.starts[row], rows.starts[row + 1]):
                    met = np.float64(points[point, np.uint32(columns[place])])
                    difference = data[place] * scale - met * point_scale
                    cost += difference * difference
                    high, low = _add_long(high, low, met * met)
                rest = (lengths.high[point] - high) + (lengths.low[point] - low)
                rest = rest if rest > NO_REST * lengths.high[point] else 0.0
                pointer(pairs.costs)[pair] = cost + rest * point_scale * point_scale

    return costs


class _Members(NamedTuple):
    """Moves, cluster after cluster."""

    firsts: Int64s
    rows: Int64s
    shares: Doubles


def sum_offsets(
    plan: Plan,
    values: SparseValues,
    metric: Metric,
    anchors: HostArray,
    moves: Moves,
    table: HostArray,
) -> None:
    n_clusters, n_features = anchors.shape
    # NumPy sorts short integers by radix.
    order = np.argsort(moves.clusters.astype(np.min_scalar_type(n_clusters)), stable=True)
    firsts = np.append(0, np.bincount(moves.clusters, minlength=n_clusters).cumsum())
    members = _Members(firsts, moves.rows[order], moves.shares[order])
    work = 32 * n_features + VALUE_WORK * values.values_per_row * len(order) // n_clusters
    room = np.zeros(plan.n_threads * n_features)
    arguments = compressed(values, metric.unit), members, anchors, table, room
    run_parts(plan, compiled(_build_offsets, values.dtype), n_clusters, 1, work, *arguments)


def _build_offsets() -> Kernel:
    def offsets(
        queue: Int64s,
        rows: Compressed,
        members: _Members,
        anchors: DoubleTable,
        table: DoubleTable,
        room: Doubles,
    ) -> None:
        having = at(pointer(room), enter_kernel(queue) * anchors.shape[1])
        data, columns = pointer(rows.data), pointer(rows.columns)
        while True:
            part, cluster, _ = take_part(queue)
            if part < 0:
                return
            sums, weight = row_of(table, cluster), 0.0
            for move in range(members.firsts[cluster], members.firsts[cluster + 1]):
                row, share = members.rows[move], members.shares[move]
                scale, weight = row_scale(rows, row), weight + share
                for place in range(rows.starts[row], rows.starts[row + 1]):
                    column = np.uint32(columns[place])
                    sums[column] += share * (data[place] * scale - anchors[cluster, column])
                    having[column] += share
            for each in range(anchors.shape[1]):
                sums[each] += (having[each] - weight) * anchors[cluster, each]
                having[each] = 0.0

    return offsets
