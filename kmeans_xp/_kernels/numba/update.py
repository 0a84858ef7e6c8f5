"""The twin of `portable.update`. On a small table, NumPy's calls would outlast the assignment."""

import math
from typing import NamedTuple

import numpy as np

from kmeans_xp._kernels.numba.arguments import Doubles, DoubleTable, Float, Int64s, Table
from kmeans_xp._kernels.numba.compiler import Kernel, compiled
from kmeans_xp._kernels.numba.launch import run_parts, take_part
from kmeans_xp._kernels.numba.scalars import element, pointer, rolled, row_of
from kmeans_xp._kernels.numba.spin_pool import enter_kernel
from kmeans_xp._kernels.portable.assignment import Centers, Changes
from kmeans_xp._kernels.portable.sums import ClusterStats
from kmeans_xp._kernels.portable.update import (
    NO_DIRECTION,
    Momentum,
    RunningStats,
    Status,
    Update,
)
from kmeans_xp._runtime.metric import Metric
from kmeans_xp._runtime.plan import Plan

_EPS = 2.0**-52
# A sum that has shrunk to this share of its peak has lost a quarter of its digits.
_SHRUNK = _EPS**0.25
_NO_MOMENTUM = Momentum(0.0, 0.0)
_NO_TABLE = np.empty((0, 0))
# A cell takes about as long as this many multiply-adds of a pass, and a part has this many cells.
_CELL_WORK, _PART_CELLS = 256, 2**14


class _State(NamedTuple):
    """The arrays that an update reads, or their successors. The tables' rows are contiguous."""

    values: Table
    points: DoubleTable
    targets: DoubleTable
    stats: DoubleTable
    observed: DoubleTable
    peak_weights: Doubles
    peak_costs: Doubles


def update_centers(
    plan: Plan,
    metric: Metric,
    centers: Centers,
    running: RunningStats,
    changes: Changes,
    weighted: bool,
    momentum: Momentum | None,
) -> Update:
    packed, missing = np.ascontiguousarray, metric.missing
    values, stats = packed(centers.values), packed(running.stats.table)
    n_clusters, n_features = shape = values.shape
    old = _State(
        values,
        packed(centers.points),
        packed(running.targets),
        stats,
        packed(running.stats.observed) if missing else _NO_TABLE,
        running.peak_weights.ravel(),
        running.peak_costs.ravel(),
    )
    # Where two results are equal, the kernel writes one array twice.
    means, new_values = np.empty(shape), np.empty(shape, values.dtype)
    new = _State(
        new_values,
        np.empty(shape) if metric.unit or values.itemsize == 4 else new_values,
        np.empty(shape) if metric.unit else means,
        np.empty(stats.shape),
        np.empty(shape) if missing else _NO_TABLE,
        np.empty(old.peak_weights.size),
        np.empty(n_clusters),
    )
    costs, movement = np.empty(n_clusters), np.empty(n_clusters)
    part_rows = 1 + _PART_CELLS // n_features
    part_status = np.zeros((-(-n_clusters // part_rows), 5))
    run_parts(
        plan,
        compiled(_build, values.dtype, metric.squared, metric.unit, missing),
        n_clusters,
        part_rows,
        _CELL_WORK * n_features,
        old,
        new,
        packed(running.anchors),
        _with_packed_rows(changes.stats.table),
        _with_packed_rows(changes.stats.observed) if missing else _NO_TABLE,
        _SHRUNK if weighted else -1.0,
        *(momentum or _NO_MOMENTUM),
        means,
        costs,
        movement,
        part_status,
    )
    status = part_status[0] if len(part_status) == 1 else part_status.sum(axis=0)
    running = RunningStats(
        running.anchors,
        ClusterStats(new.stats, new.observed if missing else None),
        new.peak_weights.reshape(shape) if missing else new.peak_weights,
        new.peak_costs,
        new.targets,
    )
    following = Centers(new_values, new.points, movement)
    return Update(
        running, means, costs, following, Status(changes.n_changed.item(), *status.tolist())
    )


def _with_packed_rows(table: DoubleTable) -> DoubleTable:
    return table if table.strides[1] == table.itemsize else np.ascontiguousarray(table)


def _build(squared: bool, unit: bool, missing: bool) -> Kernel:
    def update(
        queue: Int64s,
        old: _State,
        new: _State,
        anchors: DoubleTable,
        changes: DoubleTable,
        observed_changes: DoubleTable,
        shrunk_weight: Float,
        carried: Float,
        overshoot: Float,
        means: DoubleTable,
        costs: Doubles,
        movement: Doubles,
        part_status: DoubleTable,
    ) -> None:
        """A part's status has the fields of `Status`, from the second on."""
        enter_kernel(queue)
        n_features = anchors.shape[1]
        while True:
            part, cluster, stop = take_part(queue)
            if part < 0:
                return
            status = row_of(part_status, part)
            while cluster < stop:
                stats, column = row_of(new.stats, cluster), 0
                before, change = row_of(old.stats, cluster), row_of(changes, cluster)
                while column < n_features + 3:
                    stats[column], column = before[column] + change[column], rolled(column + 1)
                weight, anchor_cost = stats[n_features + 1], stats[n_features + 2]
                anchor, point = row_of(anchors, cluster), row_of(old.points, cluster)
                mean, inaccurate = row_of(means, cluster), False
                column, explained, off_mean, anchor_square, mean_square = 0, 0.0, 0.0, 0.0, 0.0
                while column < n_features:
                    held = weight
                    if missing:
                        held = row_of(old.observed, cluster)[column]
                        held += row_of(observed_changes, cluster)[column]
                        row_of(new.observed, cluster)[column] = held
                    if missing or column == 0:
                        cell = cluster * n_features + column if missing else cluster
                        peak = pointer(old.peak_weights)[cell]
                        if shrunk_weight > 0:  # Whole counts are always exact.
                            peak = held if held > peak else peak
                            inaccurate |= peak * shrunk_weight > held
                        pointer(new.peak_weights)[cell] = peak
                    shift = stats[column] / (held if held > 0 else 1.0)
                    to_mean = anchor[column] - point[column] + shift
                    explained += shift * stats[column]
                    off_mean += held * to_mean * to_mean
                    anchor_square += anchor[column] * anchor[column]
                    mean[column] = anchor[column] + shift
                    if missing and not held > 0:
                        mean[column] = point[column]
                    if unit:
                        mean_square += mean[column] * mean[column]
                    column = rolled(column + 1)
                spread, peak = anchor_cost - explained, pointer(old.peak_costs)[cluster]
                if squared:
                    peak = anchor_cost if anchor_cost > peak else peak
                    inaccurate |= peak * _SHRUNK > spread + weight * (anchor_square * _EPS * _EPS)
                pointer(new.peak_costs)[cluster] = peak
                pointer(costs)[cluster] = spread + off_mean

                value, earlier = row_of(new.values, cluster), row_of(old.targets, cluster)
                column, square, length = 0, 0.0, math.sqrt(mean_square)
                while column < n_features:
                    target = mean[column]
                    if unit:
                        target = point[column] if mean_square < NO_DIRECTION else target / length
                        row_of(new.targets, cluster)[column] = target
                    ahead = target + carried * (target - earlier[column])
                    ahead += overshoot * (target - point[column])
                    stays = row_of(old.values, cluster)[column]
                    value[column] = stays if weight == 0 else element(value, ahead)
                    if unit:
                        square += (value[column] + 0.0) * value[column]
                    column = rolled(column + 1)
                moved, column, step = row_of(new.points, cluster), 0, 0.0
                length = math.sqrt(square) if square > 0 else 1.0
                while column < n_features:
                    moved[column] = value[column] / length if unit else value[column]
                    difference = moved[column] - point[column]
                    step += difference * difference if squared else math.fabs(difference)
                    column = rolled(column + 1)
                pointer(movement)[cluster] = math.sqrt(step) if squared else step

                status[0] += weight == 0
                status[1] += step > 0
                status[2] += inaccurate
                status[3] += spread + off_mean
                status[4] += spread
                cluster = rolled(cluster + 1)

    return update
