"""Mini-batch k-means: each centre is the running mean of all the rows that it has been given."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from operator import add
from typing import Literal, NamedTuple, TypeAlias

from kmeans_xp._blocks.rows import PerBlock, Rows
from kmeans_xp._kernels.portable.assignment import Assignment, Centers, assign_rows, weighted_sum
from kmeans_xp._kernels.portable.sums import own_costs
from kmeans_xp._runtime.arrays import Array
from kmeans_xp._runtime.block import Block
from kmeans_xp._runtime.metric import Metric
from kmeans_xp._runtime.plan import Plan
from kmeans_xp._solver.batches import Draws
from kmeans_xp._solver.partition import assign_to_nearest
from kmeans_xp._solver.reassign import reassign_starved

Stop: TypeAlias = Literal["tol", "max_no_improvement", "max_iter"]

# In the long run, starved centres are looked for once in this many steps. Where the centres have
# many cells, as with text, a look takes as long as twenty steps.
_PERIOD, _LONG_PERIOD, _MANY_CELLS = 32, 256, 2**19


class Running(NamedTuple):
    """All that mini-batch k-means remembers, in the widest type."""

    means: Array
    """Of the embedded rows."""
    weights: Array
    n_steps: int = 0


class Batch:
    """Some rows, at the nearest of the running means."""

    def __init__(self, rows: Rows, metric: Metric, running: Running) -> None:
        self.rows, self._metric, self._running = rows, metric, running
        self._anchors = metric.embed(rows.plan.xp, running.means)
        values = rows.plan.device.put(self._anchors, rows.dtype)
        self._centers = Centers.start(rows.plan, metric, values)
        self._assignments, changes = assign_to_nearest(
            rows, metric, self._centers, self._anchors, None
        )
        self.stats = changes.stats

    def cost(self) -> float:
        return float(self.rows.plan.xp.sum(self.stats.costs))

    def mean_cost(self) -> float:
        xp = self.rows.plan.xp
        return float(xp.sum(self.stats.costs) / xp.sum(self.stats.weights))

    def absorb(self, reassignment_ratio: float) -> Running:
        """The running means, with these rows added."""
        xp, metric = self.rows.plan.xp, self._metric
        means, weights, n_steps = self._running
        weights = weights + self.stats.weights
        means = self.stats.pooled_means(xp, means, weights, self._anchors)
        if metric.unit:
            # Where rows cancel out, every direction is as good as the one the centre has.
            least = float(xp.finfo(means.dtype).eps)
            lost = xp.vecdot(means, means) < least**2
            means = xp.where(lost[:, None], self._anchors * least, means)
        # Starved centres show early, so they are looked for ever more rarely.
        period = _PERIOD if math.prod(means.shape) < _MANY_CELLS else _LONG_PERIOD
        if reassignment_ratio and (n_steps.bit_count() <= 1 or n_steps % period == 0):
            means, weights = reassign_starved(
                self.rows, metric, means, weights, reassignment_ratio, n_steps
            )
        return Running(means, weights, n_steps + 1)

    def relabel(self, centers: Array) -> tuple[PerBlock[Array], Array, float]:
        """The labels, cluster sizes and inertia at centres near the old ones. Call it once."""
        rows, plan, metric = self.rows, self.rows.plan, self._metric
        if rows.is_sparse:  # No row could be skipped, and a fresh start takes fewer passes.
            at = Centers.start(plan, metric, centers)
            ((labels, _),), (stats, _) = assign_to_nearest(rows, metric, at, at.points, None)
            return [labels], stats.sizes, float(metric.objective(plan.xp.sum(stats.costs)))
        moved = self._centers.moved_to(plan, metric, centers)
        task = partial(_relabel, metric, moved, self._anchors)
        labels, found = rows.update(task, self._assignments)
        sizes = reduce(add, [change for change, _ in found], self.stats.sizes)
        return labels, sizes, float(metric.objective(sum(cost for _, cost in found)))


def _relabel(
    metric: Metric, centers: Centers, anchors: Array, plan: Plan, block: Block, before: Assignment
) -> tuple[Array, tuple[Array, float]]:
    (labels, _), changes = assign_rows(plan, block, metric, centers, anchors, before)
    costs = own_costs(plan, block.values, metric, centers.values, labels)
    return labels, (changes.stats.sizes, weighted_sum(plan, block, costs))


@dataclass(frozen=True)
class Schedule:
    batch_size: int
    most_steps: int
    tol: float
    max_no_improvement: int | None
    reassignment_ratio: float


def descend(
    draws: Draws,
    metric: Metric,
    running: Running,
    schedule: Schedule,
    observe: Callable[[float], None] | None = None,
) -> tuple[Running, float, Stop]:
    """Take in random batches. Also returns the recent batches' mean cost per unit of weight."""
    rows, xp = draws.rows, draws.rows.plan.xp
    smoothed, lowest, n_stalled = 0.0, math.inf, 0
    is_whole, patience = schedule.batch_size >= rows.n_rows, schedule.max_no_improvement
    if is_whole and patience:
        patience = 1  # With no noise, a step that gains nothing is the end.
    batches = draws.batches(schedule.batch_size)
    for step in range(1, schedule.most_steps + 1):
        if is_whole:
            # The same rows again replace their old assignment, which makes this a Lloyd step.
            running = running._replace(weights=running.weights * 0)
        batch = Batch(next(batches), metric, running)
        before, running = running, batch.absorb(schedule.reassignment_ratio)
        # A plain mean at first, and in the end one over about half an epoch.
        share = min(1, max(1 / step, 2 * schedule.batch_size / (rows.n_rows + 1)))
        smoothed += share * (batch.mean_cost() - smoothed)
        if observe:
            observe(smoothed)
        if schedule.tol:
            moves = metric.embed(xp, running.means) - metric.embed(xp, before.means)
            gain = xp.vecdot(moves, moves) @ running.weights / xp.sum(running.weights)
            if float(gain) <= schedule.tol * smoothed:
                return running, smoothed, "tol"
        n_stalled, lowest = (0, smoothed) if smoothed < lowest else (n_stalled + 1, lowest)
        if patience is not None and n_stalled >= patience:
            return running, smoothed, "max_no_improvement"
    return running, smoothed, "max_iter"
