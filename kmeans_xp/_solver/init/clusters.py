"""A summary of clusters on the host, and the merging of those that are cheapest to join.

Ward, "Hierarchical grouping to optimize an objective function", 1963.
"""

import math
from typing import NamedTuple

import numpy as np

from kmeans_xp._blocks.rows import Rows
from kmeans_xp._kernels.portable.distances import distances
from kmeans_xp._kernels.portable.sums import ClusterStats, cluster_stats
from kmeans_xp._kernels.portable.update import directions
from kmeans_xp._runtime.arrays import Array, HostArray, to_host
from kmeans_xp._runtime.block import Block
from kmeans_xp._runtime.metric import Metric
from kmeans_xp._runtime.plan import Plan
from kmeans_xp._solver.init import tuning

# The most distances between centres that are held at once: on the host, what stays in cache.
_HOST_PAIRS, _DEVICE_PAIRS = 2**20, 2**24
# Up to this many, NumPy is done with them before a primitive has been called.
_FEW_DIFFERENCES = 2**14


class Clusters(NamedTuple):
    """All in float64."""

    centers: HostArray
    """Embedded."""
    weights: HostArray
    mean_costs: HostArray

    @staticmethod
    def at_means(
        plan: Plan, block: Block, metric: Metric, anchors: HostArray, labels: Array
    ) -> "Clusters":
        """The clusters with these labels. One without rows stays at its anchor."""
        wide_anchors = plan.device.put(anchors, plan.device.wide)
        stats = cluster_stats(plan, block, metric, wide_anchors, labels)
        observed = None if stats.observed is None else wide_on_host(stats.observed)
        stats = ClusterStats(wide_on_host(stats.table), observed)
        shifts = stats.shifts(np)
        mean_costs = stats.costs / np.where(stats.weights > 0, stats.weights, 1)
        means = anchors + shifts
        centers = directions(np, means, anchors) if metric.unit else means
        steps = _lengths(metric, shifts)
        return Clusters(centers, stats.weights, _at_offset(metric, mean_costs, steps, sign=-1))

    def take(self, numbers: HostArray) -> "Clusters":
        return Clusters(*(part[numbers] for part in self))

    def join(self, other: "Clusters") -> "Clusters":
        return Clusters(*map(np.concatenate, zip(self, other, strict=True)))


def wide_on_host(array: Array) -> HostArray:
    return to_host(array).astype(np.float64, copy=False)


class Merges(NamedTuple):
    """For pairs of clusters."""

    losses: HostArray
    """What joining them would add to the cost."""
    lighter: HostArray
    heavier: HostArray
    pulls: HostArray
    """The weight with which the lighter one draws the joint centre."""

    @staticmethod
    def of(
        clusters: Clusters, metric: Metric, ones: HostArray, others: HostArray, gaps: HostArray
    ) -> "Merges":
        """`gaps` holds the lengths between the two centres."""
        weights, costs = clusters.weights, clusters.mean_costs
        lighter = np.where(weights[ones] < weights[others], ones, others)
        heavier = ones + others - lighter
        pulls = weights[lighter]
        shares = pulls / np.maximum(pulls + weights[heavier], np.finfo(float).tiny)
        if metric.squared:
            return Merges(pulls * (1 - shares) * gaps * gaps, lighter, heavier, pulls)

        def loss(moved: HostArray, offsets: HostArray) -> HostArray:
            return np.asarray(weights[moved] * (np.hypot(costs[moved], offsets) - costs[moved]))

        # The joint median is near the mean if the two overlap, and stays with the heavier if not.
        at_mean = loss(lighter, (1 - shares) * gaps) + loss(heavier, shares * gaps)
        at_heavier = loss(lighter, gaps)
        pulls = pulls * (at_mean < at_heavier)
        return Merges(np.minimum(at_mean, at_heavier), lighter, heavier, pulls)

    @staticmethod
    def between(clusters: Clusters, metric: Metric, ones: HostArray, others: HostArray) -> "Merges":
        gaps = _lengths(metric, clusters.centers[ones] - clusters.centers[others])
        return Merges.of(clusters, metric, ones, others, gaps)


def _lengths(metric: Metric, differences: HostArray) -> HostArray:
    if metric.squared:
        return np.asarray(np.sqrt(np.vecdot(differences, differences)))
    return np.asarray(np.abs(differences).sum(axis=1))


def _at_offset(metric: Metric, mean_costs: HostArray, offsets: HostArray, sign: int) -> HostArray:
    """The mean cost of a cloud once its centre moves by these lengths, away from or to its mean.

    A cloud's radius and the offset add in quadrature. That is exact for squared costs.
    """
    radii = metric.length(np, mean_costs)
    squares = np.maximum(radii * radii + sign * offsets * offsets, 0)
    return np.asarray(squares if metric.squared else np.sqrt(squares))


class Merger:
    """Joins each time the pairs of neighbours that lose least, many pairs in a round."""

    def __init__(self, rows: Rows, metric: Metric, clusters: Clusters) -> None:
        self._rows, self._metric = rows, metric
        self.clusters = clusters
        self.neighbours = self._nearest_others(np.arange(len(clusters.weights)))

    def cheapest(self) -> Merges:
        """Each cluster with its nearest neighbour, by rising loss. No pair comes twice."""
        neighbours, numbers = self.neighbours, np.arange(len(self.neighbours))
        ones = numbers[(neighbours[neighbours] != numbers) | (numbers < neighbours)]
        merges = Merges.between(self.clusters, self._metric, ones, neighbours[ones])
        order = merges.losses.argsort(stable=True)
        return Merges(*(part[order] for part in merges))

    def reduce_to(self, n_clusters: int) -> Clusters:
        while (excess := len(self.clusters.weights) - n_clusters) > 0:
            merges = self.cheapest()
            chosen = self._choose(merges, excess)
            kept = self._join(Merges(*(part[chosen] for part in merges)))
            if len(chosen) < excess:
                self._renew_neighbours(kept, merges.heavier[chosen])
        return self.clusters

    def _choose(self, merges: Merges, excess: int) -> HostArray:
        """The merges of one round, none of which changes the loss of another by much."""
        # Surplus centres in one group form at least half as many pairs, so that many are safe.
        sure = merges.losses[min((excess - 1) // 2, len(merges.losses) - 1)]
        count = merges.losses.searchsorted(sure * tuning.MERGE_LEEWAY, side="right")
        weights = self.clusters.weights.tolist()
        pairs = zip(merges.lighter[:count].tolist(), merges.heavier[:count].tolist(), strict=True)
        taken_in: dict[int, float] = {}
        chosen: list[int] = []
        for turn, (lighter, heavier) in enumerate(pairs):
            held = taken_in.get(heavier, 0)
            if lighter not in taken_in and held <= tuning.ABSORBED_SHARE * weights[heavier]:
                taken_in[lighter], taken_in[heavier] = math.inf, held + weights[lighter]
                chosen.append(turn)
        return np.array(chosen[:excess])

    def _join(self, merges: Merges) -> HostArray:
        """Make the merges, and return which clusters remain."""
        (centers, weights, costs), metric = self.clusters, self._metric
        losses, lighter, heavier, pulls = merges
        kept = np.ones(len(weights), bool)
        kept[lighter] = False
        renumbered = kept.cumsum()[heavier] - 1

        def gathered(parts: HostArray, own: HostArray) -> HostArray:
            return np.asarray(own[kept] + np.bincount(renumbered, parts, len(own) - len(parts)))

        joint = gathered(weights[lighter], weights)
        divisors = np.where(joint > 0, joint, 1)
        totals = weights * costs
        steps = (centers[lighter] - centers[heavier]) * (pulls / divisors[renumbered])[:, None]
        moved = centers[kept]
        for target, step in zip(renumbered.tolist(), steps, strict=True):
            moved[target] += step
        if metric.unit:
            moved[renumbered] = directions(np, moved[renumbered], centers[heavier])
        self.clusters = Clusters(
            moved, joint, gathered(totals[lighter] + losses, totals) / divisors
        )
        return kept

    def _renew_neighbours(self, kept: HostArray, moved: HostArray) -> None:
        is_changed = ~kept
        is_changed[moved] = True
        stale = np.flatnonzero((is_changed | is_changed[self.neighbours])[kept])
        self.neighbours = kept.cumsum()[self.neighbours[kept]] - 1
        self.neighbours[stale] = self._nearest_others(stale)

    def _nearest_others(self, numbers: HostArray) -> HostArray:
        plan, points = self._rows.plan, self.clusters.centers
        if len(numbers) * points.size <= _FEW_DIFFERENCES:
            costs = self._metric.cost(np, points[numbers, None] - points)
            costs[np.arange(len(numbers)), numbers] = math.inf
            return np.asarray(costs.argmin(axis=1))
        xp, device = plan.xp, plan.device
        centers = device.put(points, self._rows.dtype)
        everyone = device.arange(centers.shape[0])
        most_pairs = min(_HOST_PAIRS if device.on_host else _DEVICE_PAIRS, plan.budget // 64)
        batch, found = max(1, most_pairs // centers.shape[0]), []
        for first in range(0, len(numbers), batch):
            some = device.put(numbers[first : first + batch])
            gaps = distances(plan, device.take_rows(centers, some), self._metric, centers)
            gaps = xp.where(some[:, None] == everyone, math.inf, gaps)
            found.append(to_host(xp.argmin(gaps, axis=1)))
        return np.concatenate(found)
