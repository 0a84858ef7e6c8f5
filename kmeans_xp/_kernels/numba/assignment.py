"""The fused twins of `primitives.assignment`."""

import math

import numpy as np

from kmeans_xp._kernels.numba.bounds import Bounds, new_bounds, no_bounds
from kmeans_xp._kernels.numba.launch import compiled, part_length, run
from kmeans_xp._kernels.numba.lloyd_pass import build_pass
from kmeans_xp._kernels.numba.one_row import with_margin
from kmeans_xp._kernels.numba.prepare import build_prepare
from kmeans_xp._kernels.numba.sums import join_totals, totals_per_part, weights_of
from kmeans_xp._kernels.portable.assignment import (
    Assignment,
    Centers,
    Changes,
    exact_labels,
    relabelled,
    require_measurable,
)
from kmeans_xp._runtime.arrays import HOST, HostArray
from kmeans_xp._runtime.block import Block
from kmeans_xp._runtime.metric import Metric
from kmeans_xp._runtime.plan import Plan

_NOTHING = np.empty(0)


def assign_rows(
    plan: Plan,
    block: Block,
    metric: Metric,
    centers: Centers,
    anchors: HostArray,
    before: Assignment | None,
) -> tuple[Assignment, Changes]:
    movement = _NOTHING if before is None else np.ascontiguousarray(centers.movement, np.float64)
    state = before or Assignment(
        np.empty(len(block.values), np.int32), new_bounds(plan, block, centers.values, metric)
    )
    part_rows, part_totals = totals_per_part(plan, block.values, len(anchors))
    sums = with_margin(anchors), part_totals.ravel()
    unsure, n_changed = _pass(plan, block, metric, centers.values, state, movement, part_rows, sums)
    changes = Changes(join_totals(part_totals, block), np.array([n_changed]))
    batch = max(1, plan.budget // (64 * block.values.shape[1]))
    for first in range(0, len(unsure), batch):
        rows = unsure[first : first + batch]
        close_calls = block.take(HOST, rows)
        labels = exact_labels(plan, close_calls.values, metric, centers.values)
        more = relabelled(plan, close_calls, metric, anchors, state.labels[rows], labels)
        state.labels[rows] = labels
        changes = changes.join(more)
    return state, changes


def nearest(plan: Plan, values: HostArray, metric: Metric, centers: HostArray) -> HostArray:
    return check_and_label(plan, values, metric, centers, math.inf)


def check_and_label(
    plan: Plan, values: HostArray, metric: Metric, centers: HostArray, limit: float
) -> HostArray:
    block = Block(values)
    state = Assignment(np.empty(len(values), np.int32), no_bounds(centers, metric))
    part_rows = part_length(len(values), max(128, 2**19 // (centers.size + 128)))
    no_sums = _NOTHING, _NOTHING
    unsure, _ = _pass(plan, block, metric, centers, state, _NOTHING, part_rows, no_sums, limit)
    labels: HostArray = state.labels
    if len(unsure):
        # The kernel is unsure of every row that it cannot measure.
        require_measurable(plan, values, limit)
        labels[unsure] = exact_labels(plan, values, metric, centers, unsure)
    return labels


def _pass(
    plan: Plan,
    block: Block,
    metric: Metric,
    centers: HostArray,
    state: Assignment,
    movement: HostArray,
    part_rows: int,
    sums: tuple[HostArray, HostArray],
    limit: float = math.inf,
) -> tuple[HostArray, int]:
    """Run the kernel; with no `movement`, on every row.

    Returns the rows that it left as they were, and how many others moved.
    """
    values = block.values
    bounds: Bounds = state.bounds
    origin, scale, relative, absolute, per_radius = bounds.rounding
    n_clusters, n_groups = len(centers), bounds.n_groups
    exact = metric.embed(np, centers.astype(np.float64, copy=False)).ravel()
    points, errors = np.empty(centers.size, np.float32), np.empty(n_clusters, np.float32)
    owed = np.zeros(n_clusters + n_groups if len(movement) else 0, np.float32)
    order, size = bounds.order, bounds.group_size
    prepare = compiled(build_prepare, exact.dtype, metric.squared)
    prepare(exact, origin, scale, absolute, per_radius, order, size, movement, points, errors, owed)
    counters = np.zeros(2, np.int64)
    unsure = np.empty(len(values), np.int32)
    run(
        plan,
        compiled(build_pass, values.dtype, metric.squared, metric.unit, n_groups > 1),
        values,
        part_rows,
        centers.size + 4 * n_clusters,
        weights_of(block),
        origin,
        scale,
        points,
        errors,
        relative,
        exact,
        limit / 2,
        state.labels,
        bounds.slack,
        owed,
        order,
        bounds.group_of,
        size,
        *sums,
        unsure,
        counters,
    )
    n_unsure, n_changed = counters.tolist()
    return np.sort(unsure[:n_unsure]) if n_unsure else unsure[:0], n_changed
