"""The fused twins of `primitives.sums`."""

import math

import numpy as np

from kmeans_xp._backend.arrays import HostArray
from kmeans_xp._backend.block import Block
from kmeans_xp._backend.cpu.arguments import Doubles, Int, Int32s, Int64s, Reals, Table
from kmeans_xp._backend.cpu.crew import take_seat
from kmeans_xp._backend.cpu.launch import (
    NO_WEIGHTS,
    Kernel,
    Pointer,
    compiled,
    part_length,
    reordered,
    run,
    take_part,
)
from kmeans_xp._backend.cpu.simd import at, pointer
from kmeans_xp._backend.cpu.tiles import Layout, layout
from kmeans_xp._backend.metric import Metric
from kmeans_xp._backend.plan import Plan


def cluster_totals(
    plan: Plan, block: Block, metric: Metric, anchors: HostArray, labels: HostArray
) -> HostArray:
    part_rows, totals = totals_per_part(plan, block.values, len(anchors))
    kernel = compiled(_build_totals, block.values.dtype, metric.squared, metric.unit)
    arguments = weights_of(block), _int32s(labels), anchors.ravel(), len(anchors), totals.ravel()
    run(plan, kernel, block.values, part_rows, 0, *arguments)
    return sum_parts(totals)


def own_costs(
    plan: Plan, values: HostArray, metric: Metric, centers: HostArray, labels: HostArray
) -> HostArray:
    costs = np.empty(len(values))
    points = metric.embed(np, centers.astype(np.float64)).ravel()
    kernel = compiled(_build_costs, values.dtype, metric.squared, metric.unit)
    run(plan, kernel, values, part_length(len(values), 4096), 0, _int32s(labels), points, costs)
    return costs


def totals_per_part(plan: Plan, values: HostArray, n_clusters: int) -> tuple[int, HostArray]:
    """Parts long enough to outweigh the table of totals that each fills, and those tables."""
    n_rows, n_features = values.shape
    most_parts = min(256, plan.budget // (64 * n_clusters * (n_features + 3)))
    least_rows = max(min(32 * n_clusters, n_rows // 8), 2 * n_clusters, 2**16 // (n_features + 32))
    part_rows = part_length(n_rows, least_rows, most_parts)
    return part_rows, np.zeros((max(1, -(-n_rows // part_rows)), n_clusters, n_features + 3))


def sum_parts(totals: HostArray) -> HostArray:
    summed: HostArray = totals[0] if len(totals) == 1 else np.add.reduce(totals)
    return summed


def weights_of(block: Block) -> HostArray:
    return NO_WEIGHTS if block.weights is None else np.ascontiguousarray(block.weights)


def _int32s(labels: HostArray) -> HostArray:
    return np.ascontiguousarray(labels, np.int32)


@reordered
def row_scale(rows: Layout, row: int, unit: bool) -> float:
    """What embeds a row when it multiplies it."""
    if not unit:
        return 1.0
    values, row_step, column_step, n_features = rows
    squares = 0.0
    for column in range(n_features):
        value = values[row * row_step + column * column_step] * 1.0
        squares += value * value
    return 1 / math.sqrt(squares)


@reordered
def row_cost(rows: Layout, row: int, scale: float, point: Pointer, squared: bool) -> float:
    values, row_step, column_step, n_features = rows
    cost = 0.0
    for column in range(n_features):
        offset = values[row * row_step + column * column_step] * scale - point[column]
        cost += offset * offset if squared else math.fabs(offset)
    return cost


@reordered
def add_row(
    rows: Layout,
    row: int,
    scale: float,
    sign: float,
    weight: float,
    cluster: int,
    anchors: Pointer,
    totals: Pointer,
    squared: bool,
) -> None:
    """Add a row to its cluster's totals, or with a sign of -1 take it out."""
    values, row_step, column_step, n_features = rows
    anchor, total = at(anchors, cluster * n_features), at(totals, cluster * (n_features + 3))
    weight *= sign
    cost = 0.0
    for column in range(n_features):
        offset = values[row * row_step + column * column_step] * scale - anchor[column]
        total[column] += weight * offset
        cost += offset * offset if squared else math.fabs(offset)
    total[n_features] += sign
    total[n_features + 1] += weight
    total[n_features + 2] += weight * cost


def _build_totals(squared: bool, unit: bool) -> Kernel:
    def totals(
        queue: Int64s,
        table: Table,
        _: Reals,
        weights: Doubles,
        labels: Int32s,
        anchors: Doubles,
        n_clusters: Int,
        part_totals: Doubles,
    ) -> None:
        take_seat(queue)
        rows = layout(table)
        while True:
            part, start, stop = take_part(queue)
            if part < 0:
                return
            sums = at(pointer(part_totals), part * n_clusters * (rows[3] + 3))
            for row in range(start, stop):
                label = pointer(labels)[row]
                if label >= 0:
                    weight = pointer(weights)[row] if weights.size else 1.0
                    scale = row_scale(rows, row, unit)
                    add_row(rows, row, scale, 1.0, weight, label, pointer(anchors), sums, squared)

    return totals


def _build_costs(squared: bool, unit: bool) -> Kernel:
    def costs(
        queue: Int64s, table: Table, _: Reals, labels: Int32s, points: Doubles, found: Doubles
    ) -> None:
        take_seat(queue)
        rows = layout(table)
        while True:
            part, start, stop = take_part(queue)
            if part < 0:
                return
            for row in range(start, stop):
                point = at(pointer(points), pointer(labels)[row] * rows[3])
                pointer(found)[row] = row_cost(
                    rows, row, row_scale(rows, row, unit), point, squared
                )

    return costs
