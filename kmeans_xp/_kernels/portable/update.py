"""The update step of Lloyd's algorithm: from the changes in the sums to the next centres."""

from typing import Any, NamedTuple

from kmeans_xp._kernels.portable.assignment import Centers, Changes
from kmeans_xp._kernels.portable.sums import ClusterStats
from kmeans_xp._runtime.arrays import HOST, Array, to_host
from kmeans_xp._runtime.dispatch import primitive
from kmeans_xp._runtime.metric import Metric
from kmeans_xp._runtime.plan import Plan

# A mean of a shorter squared length could not be normalised in float32.
NO_DIRECTION = 1e-32
# From here, as with sparse text, a table of zeros is worth not allocating.
_MANY_FEATURES = 4096


class RunningStats(NamedTuple):
    """What carries over from one update to the next. All arrays are wide."""

    anchors: Array
    """(clusters, features): the embedded points from which `stats` are measured."""
    stats: ClusterStats
    peak_weights: Array
    peak_costs: Array
    """The most that each cluster has held since it was last counted afresh.

    Under `Metric.missing`, the weights are by column.
    """
    targets: Array
    """The centres that minimise the clusters' squared costs."""

    @staticmethod
    def empty(plan: Plan, anchors: Array, missing: bool = False) -> "RunningStats":
        zeros = plan.device.full(anchors.shape[0], 0, plan.device.wide)
        n_clusters, n_features = anchors.shape
        if plan.device is HOST and not missing and n_features > _MANY_FEATURES:
            stats = ClusterStats(plan.xp.broadcast_to(zeros[:, None], (n_clusters, n_features + 3)))
        else:
            stats = ClusterStats.zeros(plan, n_clusters, n_features, missing)
        return RunningStats(anchors, stats, stats.observed if missing else zeros, zeros, anchors)


class Momentum(NamedTuple):
    """How far past its target a centre is moved."""

    carried: float
    """As a share of the target's own last move."""
    overshoot: float
    """As a share of the step from the centre to the target."""

    def apply(self, targets: Array, earlier_targets: Array, points: Array) -> Array:
        carried = self.carried * (targets - earlier_targets)
        return targets + carried + self.overshoot * (targets - points)


class Status(NamedTuple):
    """All that the host reads of a step. The costs hold only under a squared metric."""

    n_changed: float
    n_empty: float
    """Clusters with no weight."""
    n_moving: float
    """Clusters whose next centre differs from their present one."""
    n_inaccurate: float
    """Clusters whose sums have lost over a quarter of their digits, and need a recount."""
    cost: float
    cost_at_means: float


class Update(NamedTuple):
    running: RunningStats
    means: Array
    """Of the embedded rows."""
    costs: Array
    """Under a squared metric, each cluster's weighted cost at its present centre."""
    next_centers: Centers
    """At the targets, or past them. An empty cluster's centre stays."""
    status: Status


@primitive
def update_centers(
    plan: Plan,
    metric: Metric,
    centers: Centers,
    running: RunningStats,
    changes: Changes,
    weighted: bool,
    momentum: Momentum | None,
) -> Update:
    """Add `changes` to the running sums, and work out all that follows from them."""
    xp, wide = plan.xp, plan.device.wide
    eps = float(xp.finfo(wide).eps)
    anchors, stats = running.anchors, running.stats + changes.stats
    sums, weights = stats.sums, stats.weights
    is_empty = weights == 0
    shifts = stats.shifts(xp)
    means = anchors + shifts
    spreads = stats.costs - xp.vecdot(shifts, sums)
    to_mean = anchors - centers.points + shifts
    if stats.observed is None:
        costs = spreads + weights * xp.vecdot(to_mean, to_mean)
    else:
        costs = spreads + xp.vecdot(stats.observed * to_mean, to_mean)
        # Where a cluster has no value in a column, its centre keeps that coordinate.
        means = xp.where(stats.observed > 0, means, centers.points)

    peak_weights, peak_costs = running.peak_weights, running.peak_costs
    is_inaccurate = xp.zeros_like(is_empty)
    if metric.squared:
        peak_costs = xp.maximum(peak_costs, stats.costs)
        # No recount can bring a row's cost below the rounding of its anchor.
        held = spreads + weights * (xp.vecdot(anchors, anchors) * eps**2)
        is_inaccurate = peak_costs * eps**0.25 > held
    if weighted:  # Whole counts are always exact.
        present = weights if stats.observed is None else stats.observed
        peak_weights = xp.maximum(peak_weights, present)
        has_shrunk = peak_weights * eps**0.25 > present
        is_inaccurate = is_inaccurate | (
            xp.any(has_shrunk, axis=1) if metric.missing else has_shrunk
        )

    targets = directions(xp, means, centers.points) if metric.unit else means
    ahead = momentum.apply(targets, running.targets, centers.points) if momentum else targets
    values = plan.device.put(ahead, centers.values.dtype)
    following = centers.moved_to(plan, metric, xp.where(is_empty[:, None], centers.values, values))

    flags = xp.astype(xp.concat([is_empty, following.movement > 0, is_inaccurate]), wide)
    totals = xp.sum(xp.reshape(xp.concat([flags, costs, spreads]), (5, -1)), axis=1)
    status = xp.concat([xp.astype(changes.n_changed, wide), totals])
    running = RunningStats(anchors, stats, peak_weights, peak_costs, targets)
    return Update(running, means, costs, following, Status(*to_host(status).tolist()))


def directions(xp: Any, means: Array, points: Array) -> Array:
    """The means at length 1. Where a cluster's rows cancel out, its one of `points` stands in."""
    squares = xp.vecdot(means, means)[:, None]
    cancelled = squares < NO_DIRECTION
    return xp.where(cancelled, points, means / xp.sqrt(xp.where(cancelled, 1.0, squares)))
