"""Hartigan's rule for assigning sparse rows, which takes each row's own pull into account.

A mean of sparse rows holds columns that only one of them has, so every row is nearest to the
centre that it is part of, and Lloyd's algorithm hardly leaves its start. Hartigan's rule asks
instead what the inertia would be once the centres had followed the row. Here all rows move at once.

Hartigan, "Clustering algorithms", 1975; Slonim, Aharoni and Crammer, "Hartigan's k-means versus
Lloyd's k-means: is it time for a change?", 2013.
"""

import numpy as np

from kmeans_xp._blocks.rows import PerBlock, Rows
from kmeans_xp._kernels.portable.assignment import Assignment, Centers, Changes
from kmeans_xp._kernels.sparse.costs import Members, direct_costs, least_rises
from kmeans_xp._kernels.sparse.points import Points
from kmeans_xp._kernels.sparse.sums import relabelled
from kmeans_xp._runtime.arrays import HostArray
from kmeans_xp._runtime.block import Block
from kmeans_xp._runtime.metric import Metric
from kmeans_xp._runtime.plan import Plan

# Each cluster counts as this many rows heavier, or else a tiny one would draw in all rows at once.
_BALLAST = 2


class HartiganAssigner:
    """An `Assigner` for one run, which starts from given labels whatever the first centres."""

    def __init__(self, labels: HostArray) -> None:
        self._start = labels
        self.costs = np.zeros(len(labels))
        """Each row's cost at the centre that it chose last."""

    def __call__(
        self,
        rows: Rows,
        metric: Metric,
        centers: Centers,
        anchors: HostArray,
        before: PerBlock[Assignment] | None,
    ) -> tuple[PerBlock[Assignment], Changes]:
        def of_block(plan: Plan, block: Block) -> tuple[Assignment, Changes]:
            points = Points(plan, metric, centers.values, getattr(centers, "squares", None))
            old = None if before is None else before[0].labels
            new = self._start if old is None else self._choose(plan, block, metric, points, old)
            return Assignment(new), relabelled(plan, block, metric, anchors, old, new, points)

        assignments, (changes,) = rows.update(of_block)
        return assignments, changes

    def _choose(
        self, plan: Plan, block: Block, metric: Metric, points: Points, old: HostArray
    ) -> HostArray:
        weights = (
            np.ones(len(old)) if block.weights is None else np.ascontiguousarray(block.weights)
        )
        values, n_clusters, counts = block.values, len(points.values), weights > 0
        pulls, joining = weights, 1.0
        if metric.unit:
            # On the sphere a centre is held by the length of its rows' sum. Any row would gain by
            # joining a small cluster, so that all would do so at once: only leaving is weighed.
            if not self.costs.any():
                self.costs = direct_costs(plan, values, metric, points, np.arange(len(old)), old)
            pulls, joining = weights * (1 - self.costs / 2).clip(0, None), 0.0
        masses = np.bincount(old, pulls, n_clusters) + _BALLAST * weights.mean()
        new, rises = least_rises(
            plan, values, metric, points, Members(old, weights, masses, joining)
        )
        changes = np.where(new == old, -1, joining) * weights
        self.costs = rises * (1 + changes / masses[new]).clip(0, None)
        # A cluster that all its rows would leave at once keeps one of them.
        for cluster in np.flatnonzero(np.bincount(new, counts, n_clusters) == 0):
            new[np.flatnonzero(counts & (old == cluster))[:1]] = cluster
        return new
