"""The fused twins of `portable.assignment`."""

import math

import numpy as np

from kmeans_xp._kernels.numba.bounds import Bounds, new_bounds, no_bounds
from kmeans_xp._kernels.numba.compiler import NoKernelError
from kmeans_xp._kernels.numba.launch import kernel_for, part_length, run
from kmeans_xp._kernels.numba.lloyd_pass import Outcome, Sums, build_pass
from kmeans_xp._kernels.numba.one_row import embedded, with_margin
from kmeans_xp._kernels.numba.prepare import PassCenters, build_prepare
from kmeans_xp._kernels.numba.screen.bounds import ScreenBounds
from kmeans_xp._kernels.numba.screen.kernel import Findings
from kmeans_xp._kernels.numba.screen.passes import follow_centers, open_screen, screen_rows
from kmeans_xp._kernels.numba.sums import (
    join_totals,
    move_rows,
    own_costs,
    totals_per_part,
    weights_of,
)
from kmeans_xp._kernels.portable.assignment import (
    Assignment,
    Centers,
    Changes,
    exact_labels,
    relabelled,
    require_measurable,
    weighted_sum,
)
from kmeans_xp._runtime.arrays import HOST, HostArray
from kmeans_xp._runtime.block import Block
from kmeans_xp._runtime.memory import batches, floats, how_many
from kmeans_xp._runtime.metric import Metric
from kmeans_xp._runtime.plan import Plan

_NOTHING = np.empty(0)
# For so few rows and so many centres, the portable product is done before the centres are prepared.
_FEW_ROWS, _MANY_CELLS = 16, 2**16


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
    elif before.bounds is None:  # The portable definition made the first pass.
        raise NoKernelError
    elif isinstance(before.bounds, ScreenBounds):
        screen = follow_centers(plan, before.bounds, centers.points, centers.movement)
    if screen:
        old = np.full(len(values), -1, np.int32) if before is None else before.labels
        found = screen_rows(plan, values, metric, screen, old.copy())
        state, unsure = Assignment(found.labels, screen.bounds), _listed(found)
        changes = move_rows(plan, block, metric, anchors, old, found.labels)
    else:
        state, changes, unsure = _assign_directly(plan, block, metric, centers, anchors, before)
    if len(unsure) == 0:
        return state, changes
    for some in batches(len(unsure), how_many(plan.budget, floats(values.shape[1], copies=8))):
        rows = unsure[some]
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
    sums = Sums(weights_of(block), with_margin(anchors), part_totals.ravel(), _NOTHING)
    outcome = _pass(plan, values, metric, centers.points, state, movement, part_rows, sums)
    changes = Changes(join_totals(part_totals, block, metric.missing), outcome.counters[1:])
    return state, changes, _listed(outcome)


def nearest(plan: Plan, values: HostArray, metric: Metric, centers: HostArray) -> HostArray:
    return check_and_label(plan, values, metric, centers, math.inf)


def check_and_label(
    plan: Plan, values: HostArray, metric: Metric, centers: HostArray, limit: float
) -> HostArray:
    return _label_once(plan, Block(values), metric, centers, limit, with_cost=False)[0]


def check_and_cost(
    plan: Plan, block: Block, metric: Metric, centers: HostArray, limit: float
) -> float:
    labels, cost = _label_once(plan, block, metric, centers, limit, with_cost=True)
    if cost is None:
        return weighted_sum(plan, block, own_costs(plan, block.values, metric, centers, labels))
    return cost


def _label_once(
    plan: Plan, block: Block, metric: Metric, centers: HostArray, limit: float, with_cost: bool
) -> tuple[HostArray, float | None]:
    """Labels for which no bounds are kept; and their cost, if the pass could add it up."""
    values, cost = block.values, None
    if metric.squared and len(values) <= _FEW_ROWS and centers.size >= _MANY_CELLS:
        raise NoKernelError
    points = embedded(centers, metric)
    found: Findings | Outcome
    if screen := open_screen(plan, values, metric, points):
        found = screen_rows(plan, values, metric, screen, limit=limit / 2)
    else:
        state = Assignment(np.empty(len(values), np.int32), no_bounds(centers, metric))
        part_rows = part_length(len(values), max(128, 2**19 // (centers.size + 128)))
        part_costs = np.empty(-(-len(values) // part_rows)) if with_cost else _NOTHING
        sums = Sums(weights_of(block), _NOTHING, _NOTHING, part_costs)
        found = _pass(plan, values, metric, points, state, _NOTHING, part_rows, sums, limit)
        cost = float(part_costs.sum()) if with_cost else None
    if len(unsure := _listed(found)):
        # The kernel is unsure of every row that it cannot measure.
        require_measurable(plan, values, limit)
        found.labels[unsure] = exact_labels(plan, values, metric, centers, unsure)
        return found.labels, None
    return found.labels, cost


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
    count = found.counters.item(0)
    return np.sort(found.unsure[:count]) if count else _NOTHING
