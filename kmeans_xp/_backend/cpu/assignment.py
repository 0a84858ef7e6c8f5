"""The fused twins of `primitives.assignment`."""

import math
from functools import cache
from typing import Any

import numpy as np

from kmeans_xp._backend.arrays import HOST, HostArray
from kmeans_xp._backend.block import Block
from kmeans_xp._backend.cpu.bounds import Bounds, charges, new_bounds
from kmeans_xp._backend.cpu.launch import compiled, part_length, run
from kmeans_xp._backend.cpu.lloyd_pass import build_pass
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
        state, owed = _new_state(plan, block, step.centers, grouped=True), step.centers[:0, 0]
    else:
        owed = charges(state.bounds, step.movement)
    part_rows, part_totals = totals_per_part(plan, block.values, len(step.centers))
    sums = step.anchors.ravel(), part_totals.ravel()
    unsure, n_changed = _pass(plan, block, metric, step.centers, state, owed, part_rows, sums)
    totals = sum_parts(part_totals)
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
    state = _new_state(plan, block, centers, grouped=False)
    part_rows = part_length(len(values), max(128, 2**19 // (centers.size + 128)))
    no_sums = _NOTHING, _NOTHING
    unsure, _ = _pass(
        plan, block, metric, centers, state, centers[:0, 0], part_rows, no_sums, limit
    )
    labels: HostArray = state.labels
    if len(unsure):
        # The kernel is unsure of every row that it cannot measure.
        require_measurable(plan, values, limit)
        labels[unsure] = settle(plan, values, metric, centers, unsure)
    return labels


def _new_state(plan: Plan, block: Block, centers: HostArray, grouped: bool) -> State:
    return State(np.empty(len(block.values), np.int32), new_bounds(plan, block, centers, grouped))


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
    points = exact.astype(values.dtype) if metric.unit else centers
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
        points.ravel(),
        exact.ravel(),
        *_margins(values.dtype, values.shape[1], metric),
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


@cache
def _margins(dtype: np.dtype[Any], n_features: int, metric: Metric) -> tuple[float, float]:
    """Bounds on the relative error of a length, and on the absolute error of two together."""
    limits = np.finfo(dtype)
    relative = (n_features + 8) * float(limits.eps) / (2 if metric.squared else 1)
    underflow = math.sqrt(4 * n_features * float(limits.smallest_normal))
    return relative, 2 * relative if metric.unit else underflow
