"""The fused twins of `primitives.assignment`."""

import math

import numpy as np

from kmeans_xp._backend.arrays import HOST, HostArray
from kmeans_xp._backend.block import Block
from kmeans_xp._backend.cpu.bounds import NOTHING_OWED, Bounds, charges, new_bounds, no_bounds
from kmeans_xp._backend.cpu.launch import compiled, part_length, run
from kmeans_xp._backend.cpu.lloyd_pass import build_pass
from kmeans_xp._backend.cpu.rounding import relative_error, rounded
from kmeans_xp._backend.cpu.sums import sum_parts, totals_per_part, weights_of
from kmeans_xp._backend.metric import Metric
from kmeans_xp._backend.plan import Plan
from kmeans_xp._backend.primitives.assignment import (
    Changes,
    State,
    Step,
    relabelled,
    require_measurable,
    settle,
)

_NOTHING = np.empty(0)


def advance(
    plan: Plan, block: Block, metric: Metric, step: Step, state: State | None
) -> tuple[State, Changes]:
    if state is None:
        bounds, owed = new_bounds(plan, block, step.centers, metric), NOTHING_OWED
        state = State(np.empty(len(block.values), np.int32), bounds)
    else:
        owed = charges(state.bounds, step.movement)
    part_rows, part_totals = totals_per_part(plan, block.values, len(step.centers))
    sums = step.anchors.ravel(), part_totals.ravel()
    unsure, n_changed = _pass(plan, block, metric, step.centers, state, owed, part_rows, sums)
    totals = sum_parts(part_totals)[:, -block.values.shape[1] - 3 :]
    batch = max(1, plan.budget // (64 * block.values.shape[1]))
    for first in range(0, len(unsure), batch):
        rows = unsure[first : first + batch]
        close_calls = block.take(HOST, rows)
        labels = settle(plan, close_calls.values, metric, step.centers)
        more = relabelled(plan, close_calls, metric, step.anchors, state.labels[rows], labels)
        state.labels[rows] = labels
        totals, n_changed = totals + more.totals, n_changed + more.n_changed
    return state, Changes(totals, n_changed)


def nearest(plan: Plan, values: HostArray, metric: Metric, centers: HostArray) -> HostArray:
    return check_and_label(plan, values, metric, centers, math.inf)


def check_and_label(
    plan: Plan, values: HostArray, metric: Metric, centers: HostArray, limit: float
) -> HostArray:
    block = Block(values)
    state = State(np.empty(len(values), np.int32), no_bounds(centers, metric))
    part_rows = part_length(len(values), max(128, 2**19 // (centers.size + 128)))
    no_sums = _NOTHING, _NOTHING
    unsure, _ = _pass(plan, block, metric, centers, state, NOTHING_OWED, part_rows, no_sums, limit)
    labels: HostArray = state.labels
    if len(unsure):
        # The kernel is unsure of every row that it cannot measure.
        require_measurable(plan, values, limit)
        labels[unsure] = settle(plan, values, metric, centers, unsure)
    return labels


def _pass(
    plan: Plan,
    block: Block,
    metric: Metric,
    centers: HostArray,
    state: State,
    owed: HostArray,
    part_rows: int,
    sums: tuple[HostArray, HostArray],
    limit: float = math.inf,
) -> tuple[HostArray, int]:
    """Run the kernel. Returns the rows that it left as they were, and how many others moved."""
    values = block.values
    bounds: Bounds = state.bounds
    exact = metric.embed(np, centers.astype(np.float64, copy=False))
    points, errors = rounded(centers, exact, bounds.origin, metric)
    if bounds.grouped:
        points = points[bounds.order]
    counters = np.zeros(2, np.int64)
    unsure = np.empty(len(values), np.int32)
    run(
        plan,
        compiled(build_pass, values.dtype, metric.squared, metric.unit),
        values,
        part_rows,
        centers.size + 4 * len(centers),
        weights_of(block),
        bounds.origin,
        points.ravel(),
        errors,
        relative_error(values.shape[1], metric.squared),
        exact.ravel(),
        limit / 2,
        state.labels,
        bounds.slack,
        owed,
        bounds.order,
        bounds.group_of,
        bounds.group_size,
        *sums,
        unsure,
        counters,
    )
    n_unsure, n_changed = counters.tolist()
    return np.sort(unsure[:n_unsure]) if n_unsure else unsure[:0], n_changed
