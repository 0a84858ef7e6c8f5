"""The fused twins of `portable.sums`."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from kmeans_xp._kernels.numba.arguments import Doubles, Int, Int32s, Int64s, Reals, Table
from kmeans_xp._kernels.numba.compiler import Kernel, compiled
from kmeans_xp._kernels.numba.launch import (
    NO_WEIGHTS,
    aligned_zeros,
    own_tile,
    part_length,
    run,
    run_parts,
    take_part,
)
from kmeans_xp._kernels.numba.one_row import (
    SPACING,
    TAIL,
    add_row,
    embedded,
    fetch_ahead,
    in_line,
    padded_width,
    row_cost,
    row_scale,
    totals_width,
    with_margin,
)
from kmeans_xp._kernels.numba.scalars import at, pointer, row_of
from kmeans_xp._kernels.numba.spin_pool import enter_kernel
from kmeans_xp._kernels.numba.tiles import layout
from kmeans_xp._kernels.portable.assignment import Changes
from kmeans_xp._kernels.portable.distances import PIECE
from kmeans_xp._kernels.portable.sums import ClusterStats
from kmeans_xp._runtime.arrays import HostArray
from kmeans_xp._runtime.block import Block
from kmeans_xp._runtime.memory import floats, how_many
from kmeans_xp._runtime.metric import Metric
from kmeans_xp._runtime.plan import Plan

# With so many cells, a table of totals for each part costs more than taking rows out of order.
_LARGE_TOTALS = 2**17


class _Moves(NamedTuple):
    rows: Int64s
    old: Int32s
    new: Int32s


def cluster_stats(
    plan: Plan, block: Block, metric: Metric, anchors: HostArray, labels: HostArray
) -> ClusterStats:
    if anchors.size >= _LARGE_TOTALS and metric.squared and not metric.missing:
        nowhere = np.full(len(labels), -1, np.int32)
        return move_rows(plan, block, metric, anchors, nowhere, _int32s(labels)).stats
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


def move_rows(
    plan: Plan, block: Block, metric: Metric, anchors: HostArray, old: HostArray, new: HostArray
) -> Changes:
    """The changes that come of new labels. Threads share out the clusters, and one table of totals.

    Each cluster takes its rows in order, so how they are shared out changes no bit.
    """
    values, n_clusters, moved = block.values, len(anchors), np.flatnonzero(old != new)
    totals = aligned_zeros((1, n_clusters + SPACING, totals_width(values.shape[1], False)))
    moves = _Moves(moved, old[moved], new[moved])
    part_clusters = -(-n_clusters // (4 * plan.n_threads))
    spare = np.empty((plan.n_threads, values.shape[1]), values.dtype)
    run_parts(
        plan,
        compiled(_build_moves, values.dtype, metric.unit),
        n_clusters,
        part_clusters,
        1 + 64 * len(moved) * values.shape[1] // n_clusters,
        values,
        spare,
        weights_of(block),
        moves,
        with_margin(anchors),
        totals.ravel(),
    )
    n_changed = len(moved) if block.weights is None else np.count_nonzero(block.weights[moved])
    return Changes(join_totals(totals, block, False), np.array([n_changed]))


def label_sums(plan: Plan, masses: HostArray, labels: HostArray, n_clusters: int) -> HostArray:
    return np.bincount(labels, masses, n_clusters)


def piece_sums(plan: Plan, masses: HostArray, piece: int = PIECE) -> HostArray:
    """On short pieces, `einsum` is several times as quick as `sum`."""
    *leading, length = masses.shape
    whole = length - length % piece
    pieces = masses[..., :whole].reshape(*leading, whole // piece, piece)
    sums: HostArray = np.einsum("...i->...", pieces, dtype=np.float64)
    if whole == length:
        return sums
    return np.concatenate([sums, masses[..., whole:].sum(-1, np.float64, keepdims=True)], axis=-1)


def own_costs(
    plan: Plan, values: HostArray, metric: Metric, centers: HostArray, labels: HostArray
) -> HostArray:
    costs = np.empty(len(values))
    points = with_margin(embedded(centers, metric))
    kernel = compiled(_build_costs, values.dtype, metric.squared, metric.unit, metric.missing)
    run(plan, kernel, values, part_length(len(values), 4096), 0, _int32s(labels), points, costs)
    return costs


def totals_per_part(
    plan: Plan, values: HostArray, n_clusters: int, missing: bool
) -> tuple[int, HostArray]:
    """Parts long enough to outweigh the table of totals that each fills, and those tables."""
    part_rows, shape = _split(plan.budget, values.shape, n_clusters, missing)
    return part_rows, aligned_zeros(shape)


@lru_cache(maxsize=32)
def _split(
    budget: int, shape: tuple[int, int], n_clusters: int, missing: bool
) -> tuple[int, tuple[int, ...]]:
    n_rows, n_features = shape
    width = totals_width(n_features, missing)
    most_parts = min(256, how_many(budget // 8, floats(n_clusters * width)))
    # Short tables are split all the same, so that threads can share them.
    least_rows = min(max(32 * n_clusters, 4096), max(n_rows // 8, 512, 2**15 // (n_features + 32)))
    part_rows = part_length(n_rows, least_rows, most_parts)
    return part_rows, (max(1, -(-n_rows // part_rows)), n_clusters + SPACING, width)


def join_totals(part_totals: HostArray, block: Block, missing: bool) -> ClusterStats:
    totals, n_features = sum_parts(part_totals)[:-SPACING], block.values.shape[1]
    observed = totals[:, : padded_width(n_features)][:, -n_features:] if missing else None
    return ClusterStats(totals[:, -n_features - TAIL : 3 - TAIL], observed)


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
                    fetch_ahead(values)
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


def _build_moves(unit: bool) -> Kernel:
    def move(
        queue: Int64s,
        table: Table,
        spares: Table,
        weights: Doubles,
        moves: _Moves,
        anchors: Doubles,
        totals: Doubles,
    ) -> None:
        spare = row_of(spares, enter_kernel(queue))
        rows, n_features = layout(table), table.shape[1]
        points, sums = pointer(anchors), pointer(totals)
        while True:
            part, first, stop = take_part(queue)
            if part < 0:
                return
            for turn in range(2 * moves.rows.size):
                label = pointer(moves.old if turn & 1 else moves.new)[turn >> 1]
                if first <= label < stop:
                    row, sign = pointer(moves.rows)[turn >> 1], -1.0 if turn & 1 else 1.0
                    weight = pointer(weights)[row] if weights.size else 1.0
                    values = in_line(rows, row, spare)
                    scale = row_scale(values, n_features, points, unit)
                    add_row(
                        values, n_features, scale, sign, weight, label, points, sums, True, False
                    )

    return move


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
                fetch_ahead(values)
                point = at(pointer(points), pointer(labels)[row] * n_features)
                scale = row_scale(values, n_features, point, unit)
                pointer(found)[row] = row_cost(values, n_features, scale, point, squared, missing)

    return costs
