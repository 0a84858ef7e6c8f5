"""The state of a Lloyd run: which rows belong to which centre, and each cluster's sums."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from operator import add
from typing import TypeAlias

from kmeans_xp._blocks.rows import PerBlock, Rows
from kmeans_xp._kernels.portable.anchors import count_about_means
from kmeans_xp._kernels.portable.assignment import Assignment, Centers, Changes, assign_rows
from kmeans_xp._kernels.portable.sums import ClusterStats, cluster_stats
from kmeans_xp._kernels.portable.update import Momentum, RunningStats, Update, update_centers
from kmeans_xp._runtime.arrays import Array
from kmeans_xp._runtime.block import Block
from kmeans_xp._runtime.metric import Metric
from kmeans_xp._runtime.plan import Plan

Assigner: TypeAlias = Callable[
    [Rows, Metric, Centers, Array, "PerBlock[Assignment] | None"],
    tuple["PerBlock[Assignment]", Changes],
]
"""The assignment step, with the signature of `assign_to_nearest`."""


def assign_to_nearest(
    rows: Rows,
    metric: Metric,
    centers: Centers,
    anchors: Array,
    before: PerBlock[Assignment] | None,
) -> tuple[PerBlock[Assignment], Changes]:
    """Give each row its nearest centre. `before` may be overwritten."""
    task = partial(_assign_block, metric, centers, anchors)
    return rows.fold(task, Changes.join, *(() if before is None else (before,)))


def sum_stats(rows: Rows, metric: Metric, anchors: Array, labels: PerBlock[Array]) -> ClusterStats:
    """`cluster_stats` over all blocks."""

    def of_block(plan: Plan, block: Block, block_labels: Array) -> ClusterStats:
        return cluster_stats(plan, block, metric, anchors, block_labels)

    stats: ClusterStats = rows.total(of_block, add, labels)
    return stats


@dataclass(frozen=True)
class Partition:
    """The rows at some centres, and the update that follows. Its arrays stay on the device.

    Only rows that change cluster touch the sums. Those are counted afresh, about the clusters'
    means, whenever what has passed through them dwarfs what they hold.
    """

    rows: Rows
    metric: Metric
    assign: Assigner
    at: Centers
    assignments: PerBlock[Assignment]
    update: Update
    n_changed: int
    """Rows of positive weight that changed cluster on the way here."""
    _counted: list[Array] = field(default_factory=list, init=False, repr=False)
    """A memo. Unlike `cached_property` on Python 3.11, it takes no lock that all fits share."""

    @staticmethod
    def around(
        rows: Rows, metric: Metric, centers: Array, assign: Assigner = assign_to_nearest
    ) -> "Partition":
        """Assign every row, in one pass."""
        at = Centers.start(rows.plan, metric, centers)
        running = RunningStats.empty(rows.plan, at.points, metric.missing)
        return _step(rows, metric, assign, at, running, None, None)

    def reassigned(self, centers: Centers, momentum: Momentum | None = None) -> "Partition":
        """The partition at new centres. It takes over this one's labels, which must not be used."""
        running, before = self.update.running, self.assignments
        return _step(self.rows, self.metric, self.assign, centers, running, before, momentum)

    def moved_to(self, values: Array) -> "Partition":
        """Like `reassigned`, but with no pass if no centre moves."""
        centers = self.at.moved_to(self.rows.plan, self.metric, values)
        return self.reassigned(centers) if self.rows.plan.xp.any(centers.movement > 0) else self

    @property
    def centers(self) -> Array:
        return self.at.values

    @property
    def points(self) -> Array:
        return self.at.points

    @property
    def labels(self) -> PerBlock[Array]:
        return self.rows.derive(_labels_of, self.assignments)

    @property
    def sizes(self) -> Array:
        return self.update.running.stats.sizes

    @property
    def weights(self) -> Array:
        return self.update.running.stats.weights

    @property
    def n_empty(self) -> int:
        """Clusters with no weight."""
        return int(self.update.status.n_empty)

    def means(self, without: tuple[Block, Array] | None = None) -> Array:
        """The mean of each cluster's embedded rows, leaving out some rows with their labels."""
        if without is None:
            return self.update.means
        plan, running = self.rows.plan, self.update.running
        xp, (block, labels) = plan.xp, without
        rest = running.stats - cluster_stats(plan, block, self.metric, running.anchors, labels)
        least = running.stats.column_weights * float(xp.finfo(plan.device.wide).eps) ** 0.5
        means = running.anchors + rest.shifts(xp)
        return xp.where(rest.column_weights > least, means, self.update.means)

    def cluster_costs(self) -> Array:
        """The weighted cost of each cluster's rows at its centre."""
        return self.update.costs if self.metric.squared else self._counted_costs

    def inertia(self) -> float:
        if self.metric.squared:
            return max(0.0, float(self.metric.objective(self.update.status.cost)))
        return float(self.rows.plan.xp.sum(self._counted_costs))

    def inertia_at_means(self) -> float:
        """Under a squared metric, the inertia if each centre were its cluster's mean."""
        return max(0.0, float(self.metric.objective(self.update.status.cost_at_means)))

    @property
    def _counted_costs(self) -> Array:
        if not self._counted:
            self._counted.append(sum_stats(self.rows, self.metric, self.points, self.labels).costs)
        return self._counted[0]


def _step(
    rows: Rows,
    metric: Metric,
    assign: Assigner,
    centers: Centers,
    running: RunningStats,
    before: PerBlock[Assignment] | None,
    momentum: Momentum | None,
) -> Partition:
    """One assignment and one update."""
    plan, earlier_targets = rows.plan, running.targets
    assignments, changes = assign(rows, metric, centers, running.anchors, before)
    update = update_centers(plan, metric, centers, running, changes, rows.weighted, momentum)
    if update.status.n_inaccurate:
        count = partial(sum_stats, rows, metric, labels=rows.derive(_labels_of, assignments))
        if metric.squared:
            anchors, stats, *_ = count_about_means(plan, count, update.means)
        else:
            anchors, stats = update.means, count(update.means)
        running = RunningStats.empty(plan, anchors, metric.missing)._replace(
            targets=earlier_targets
        )
        changes = changes._replace(stats=stats)
        update = update_centers(plan, metric, centers, running, changes, rows.weighted, momentum)
    n_changed = int(update.status.n_changed)
    return Partition(rows, metric, assign, centers, assignments, update, n_changed)


def _assign_block(
    metric: Metric,
    centers: Centers,
    anchors: Array,
    plan: Plan,
    block: Block,
    before: Assignment | None = None,
) -> tuple[Assignment, Changes]:
    return assign_rows(plan, block, metric, centers, anchors, before)


def _labels_of(plan: Plan, assignment: Assignment) -> Array:
    return assignment.labels
