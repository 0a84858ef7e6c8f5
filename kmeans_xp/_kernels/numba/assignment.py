"""The fused twins of `portable.assignment`."""

import math

import numpy as np

from kmeans_xp._kernels.numba.bounds import Bounds, new_bounds, no_bounds
from kmeans_xp._kernels.numba.launch import kernel_for, part_length, run
from kmeans_xp._kernels.numba.lloyd_pass import Outcome, Sums, build_pass
from kmeans_xp._kernels.numba.one_row import with_margin
from kmeans_xp._kernels.numba.prepare import PassCenters, build_prepare
from kmeans_xp._kernels.numba.screen import follow_centers, open_screen, screen_rows
from kmeans_xp._kernels.numba.screen_pass import Findings, ScreenBounds
from kmeans_xp._kernels.numba.sums import join_totals, move_rows, totals_per_part, weights_of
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
_NO_SUMS = Sums(_NOTHING, _NOTHING, _NOTHING)


def assign_rows(
    plan: Plan,
    block: Block,
    metric: Metric,
    centers: Centers,
    anchors: HostArray,
    before: Assignment | None,
) -> tuple[Assignment, Changes]:
    values, screen = block.values, None
    if before is None:
        table_rows = max(block.table_rows, len(values))
        screen = open_screen(plan, values, metric, centers.points, table_rows)
    elif isinstance(before.bounds, ScreenBounds):
        screen = follow_centers(plan, before.bounds, centers.points, centers.movement)
    if screen:
        old = np.full(len(values), -1, np.int32) if before is None else before.labels
        found = screen_rows(plan, values, metric, screen, old.copy())
        state, unsure = Assignment(found.labels, screen.bounds), _listed(found)
        changes = move_rows(plan, block, metric, anchors, old, found.labels)
    else:
        state, changes, unsure = _assign_directly(plan, block, metric, centers, anchors, before)
    batch = max(1, plan.budget // (64 * block.values.shape[1]))
    for first in range(0, len(unsure), batch):
        rows = unsure[first : first + batch]
        close_calls = block.take(HOST, rows)
        labels = exact_labels(plan, close_calls.values, metric, centers.values)
        more = relabelled(plan, close_calls, metric, anchors, state.labels[rows], labels)
        state.labels[rows] = labels
        changes = changes.join(more)
    return state, changes


def _assign_directly(
    plan: Plan,
    block: Block,
    metric: Metric,
    centers: Centers,
    anchors: HostArray,
    before: Assignment | None,
) -> tuple[Assignment, Changes, HostArray]:
    """Also returns the rows that the kernel was unsure of, and left as they were."""
    values = block.values
    movement = _NOTHING if before is None else np.ascontiguousarray(centers.movement, np.float64)
    state = before or Assignment(
        np.empty(len(values), np.int32), new_bounds(plan, block, centers.values, metric)
    )
    part_rows, part_totals = totals_per_part(plan, values, len(anchors), metric.missing)
    sums = Sums(weights_of(block), with_margin(anchors), part_totals.ravel())
    outcome = _pass(plan, values, metric, centers.points, state, movement, part_rows, sums)
    changes = Changes(join_totals(part_totals, block, metric.missing), outcome.counters[1:])
    return state, changes, _listed(outcome)


def nearest(plan: Plan, values: HostArray, metric: Metric, centers: HostArray) -> HostArray:
    return check_and_label(plan, values, metric, centers, math.inf)


def check_and_label(
    plan: Plan, values: HostArray, metric: Metric, centers: HostArray, limit: float
) -> HostArray:
    points = metric.embed(np, centers.astype(np.float64, copy=False))
    found: Findings | Outcome
    if screen := open_screen(plan, values, metric, points):
        found = screen_rows(plan, values, metric, screen, limit=limit / 2)
    else:
        state = Assignment(np.empty(len(values), np.int32), no_bounds(centers, metric))
        part_rows = part_length(len(values), max(128, 2**19 // (centers.size + 128)))
        found = _pass(plan, values, metric, points, state, _NOTHING, part_rows, _NO_SUMS, limit)
    labels: HostArray = found.labels
    unsure = _listed(found)
    if len(unsure):
        # The kernel is unsure of every row that it cannot measure.
        require_measurable(plan, values, limit)
        labels[unsure] = exact_labels(plan, values, metric, centers, unsure)
    return labels


def _pass(
    plan: Plan,
    values: HostArray,
    metric: Metric,
    points: HostArray,
    state: Assignment,
    movement: HostArray,
    part_rows: int,
    sums: Sums,
    limit: float = math.inf,
) -> Outcome:
    """Run the kernel of direct differences; with no `movement`, on every row."""
    bounds: Bounds = state.bounds
    n_clusters, n_groups = len(points), bounds.n_groups
    flags = metric.squared, metric.unit, metric.missing, n_groups > 1
    kernel = kernel_for(plan, build_pass, values.dtype, *flags)
    centers = PassCenters(
        points.ravel(),
        np.empty(points.size, np.float32),
        np.empty(n_clusters, np.float32),
        np.zeros(n_clusters + n_groups if len(movement) else 0, np.float32),
    )
    kernel_for(plan, build_prepare, points.dtype, metric.squared)(bounds, movement, centers)
    outcome = Outcome(state.labels, np.empty(len(values), np.int32), np.zeros(2, np.int64))
    row_work = points.size + 4 * n_clusters
    run(plan, kernel, values, part_rows, row_work, centers, bounds, sums, limit / 2, outcome)
    return outcome


def _listed(found: Findings | Outcome) -> HostArray:
    """The unsure rows, in an order that does not depend on the threads."""
    unsure: HostArray = found.unsure[: found.counters[0]]
    return np.sort(unsure) if len(unsure) else unsure
