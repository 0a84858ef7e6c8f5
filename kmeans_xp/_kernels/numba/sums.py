"""The fused twins of `portable.sums`."""

from functools import lru_cache

import numpy as np

from kmeans_xp._kernels.numba.arguments import Doubles, Int, Int32s, Int64s, Reals, Table
from kmeans_xp._kernels.numba.compiler import Kernel, compiled
from kmeans_xp._kernels.numba.launch import NO_WEIGHTS, own_tile, part_length, run, take_part
from kmeans_xp._kernels.numba.one_row import (
    SPACING,
    add_row,
    in_line,
    padded_width,
    row_cost,
    row_scale,
    totals_width,
    with_margin,
)
from kmeans_xp._kernels.numba.scalars import at, pointer
from kmeans_xp._kernels.numba.spin_pool import enter_kernel
from kmeans_xp._kernels.numba.tiles import layout
from kmeans_xp._kernels.portable.sums import ClusterStats
from kmeans_xp._runtime.arrays import HostArray
from kmeans_xp._runtime.block import Block
from kmeans_xp._runtime.metric import Metric
from kmeans_xp._runtime.plan import Plan


def cluster_stats(
    plan: Plan, block: Block, metric: Metric, anchors: HostArray, labels: HostArray
) -> ClusterStats:
    part_rows, totals = totals_per_part(plan, block.values, len(anchors), metric.missing)
    kernel = compiled(
        _build_totals, block.values.dtype, metric.squared, metric.unit, metric.missing
    )
    arguments = (
        weights_of(block),
        _int32s(labels),
        with_margin(anchors),
        len(anchors),
        totals.ravel(),
    )
    run(plan, kernel, block.values, part_rows, 0, *arguments)
    return join_totals(totals, block, metric.missing)


def label_sums(plan: Plan, masses: HostArray, labels: HostArray, n_clusters: int) -> HostArray:
    return np.bincount(labels, masses, n_clusters)


def own_costs(
    plan: Plan, values: HostArray, metric: Metric, centers: HostArray, labels: HostArray
) -> HostArray:
    costs = np.empty(len(values))
    points = with_margin(metric.embed(np, centers.astype(np.float64)))
    kernel = compiled(_build_costs, values.dtype, metric.squared, metric.unit, metric.missing)
    run(plan, kernel, values, part_length(len(values), 4096), 0, _int32s(labels), points, costs)
    return costs


def totals_per_part(
    plan: Plan, values: HostArray, n_clusters: int, missing: bool
) -> tuple[int, HostArray]:
    """Parts long enough to outweigh the table of totals that each fills, and those tables."""
    part_rows, shape = _split(plan.budget, values.shape, n_clusters, missing)
    return part_rows, np.zeros(shape)


@lru_cache(maxsize=32)
def _split(
    budget: int, shape: tuple[int, int], n_clusters: int, missing: bool
) -> tuple[int, tuple[int, ...]]:
    n_rows, n_features = shape
    width = totals_width(n_features, missing)
    most_parts = min(256, budget // (64 * n_clusters * width))
    # Short tables are split all the same, so that threads can share them.
    least_rows = min(max(32 * n_clusters, 4096), max(n_rows // 8, 512, 2**15 // (n_features + 32)))
    part_rows = part_length(n_rows, least_rows, most_parts)
    return part_rows, (max(1, -(-n_rows // part_rows)), n_clusters + SPACING, width)


def join_totals(part_totals: HostArray, block: Block, missing: bool) -> ClusterStats:
    totals, n_features = sum_parts(part_totals)[:-SPACING], block.values.shape[1]
    observed = totals[:, : padded_width(n_features)][:, -n_features:] if missing else None
    return ClusterStats(totals[:, -n_features - 3 :], observed)


def sum_parts(totals: HostArray) -> HostArray:
    summed: HostArray = totals[0] if len(totals) == 1 else np.add.reduce(totals)
    return summed


def weights_of(block: Block) -> HostArray:
    return NO_WEIGHTS if block.weights is None else np.ascontiguousarray(block.weights)


def _int32s(labels: HostArray) -> HostArray:
    return np.ascontiguousarray(labels, np.int32)


def _build_totals(squared: bool, unit: bool, missing: bool) -> Kernel:
    def totals(
        queue: Int64s,
        table: Table,
        room: Reals,
        weights: Doubles,
        labels: Int32s,
        anchors: Doubles,
        n_clusters: Int,
        part_totals: Doubles,
    ) -> None:
        spare = own_tile(queue, room, enter_kernel(queue))
        rows, n_features = layout(table), table.shape[1]
        while True:
            part, start, stop = take_part(queue)
            if part < 0:
                return
            sums = at(
                pointer(part_totals),
                part * (n_clusters + SPACING) * totals_width(n_features, missing),
            )
            for row in range(start, stop):
                label = pointer(labels)[row]
                if label >= 0:
                    weight = pointer(weights)[row] if weights.size else 1.0
                    values, points = in_line(rows, row, spare), pointer(anchors)
                    scale = row_scale(values, n_features, points, unit)
                    add_row(
                        values,
                        n_features,
                        scale,
                        1.0,
                        weight,
                        label,
                        points,
                        sums,
                        squared,
                        missing,
                    )

    return totals


def _build_costs(squared: bool, unit: bool, missing: bool) -> Kernel:
    def costs(
        queue: Int64s, table: Table, room: Reals, labels: Int32s, points: Doubles, found: Doubles
    ) -> None:
        spare = own_tile(queue, room, enter_kernel(queue))
        rows, n_features = layout(table), table.shape[1]
        while True:
            part, start, stop = take_part(queue)
            if part < 0:
                return
            for row in range(start, stop):
                values = in_line(rows, row, spare)
                point = at(pointer(points), pointer(labels)[row] * n_features)
                scale = row_scale(values, n_features, point, unit)
                pointer(found)[row] = row_cost(values, n_features, scale, point, squared, missing)

    return costs
