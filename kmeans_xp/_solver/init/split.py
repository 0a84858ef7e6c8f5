"""The one rule for splitting a cluster, tried on all clusters at once at the cost of a few sums.

A row is drawn from each cluster by cost. If it lies far out, the cut goes halfway to it, which
sets a small group free. Otherwise the cut goes through the middle, across the line to that row:
with many columns, a centre on an ordinary row would win that row alone.
"""

from typing import NamedTuple

import numpy as np

from kmeans_xp._kernels.portable.sums import own_costs
from kmeans_xp._runtime.arrays import Array, HostArray, to_host
from kmeans_xp._runtime.block import Block
from kmeans_xp._runtime.metric import Metric
from kmeans_xp._runtime.plan import Plan
from kmeans_xp._solver.init import tuning
from kmeans_xp._solver.init.clusters import Clusters, Merges, wide_on_host


class Splits(NamedTuple):
    halves: Clusters
    """Of k clusters, number i falls into the halves i and k + i. The second holds the drawn row."""
    gains: HostArray
    """What each split takes off the cost."""

    def apply(self, clusters: Clusters, chosen: HostArray) -> Clusters:
        """`clusters`, with the chosen ones split. The second halves come last."""
        count = len(self.gains)
        numbers = np.concatenate([np.arange(count) + 2 * count, chosen + count])
        numbers[chosen] = chosen
        return self.halves.join(clusters).take(numbers)


def try_splits(
    plan: Plan,
    block: Block,
    metric: Metric,
    centers: HostArray,
    labels: Array,
    random: np.random.Generator,
) -> Splits:
    """A split for each cluster of `block`. `centers` are embedded."""
    device, n_clusters = plan.device, len(centers)
    owners = to_host(labels).astype(np.intp)
    weights = np.ones(len(owners)) if block.weights is None else wide_on_host(block.weights)
    tiny = np.finfo(float).tiny
    shares = weights / np.maximum(np.bincount(owners, weights, n_clusters), tiny)[owners]

    def costs_at(points: Array) -> HostArray:
        return wide_on_host(own_costs(plan, block.values, metric, points, labels))

    def means_of(per_row: HostArray) -> HostArray:
        return np.bincount(owners, shares * per_row, n_clusters)

    costs = costs_at(device.put(centers, device.wide))
    farness = costs * (shares > 0) / np.maximum(tuning.FAR * means_of(costs), tiny)[owners]
    masses = shares * farness * farness.clip(1, tuning.FAR_BOOST)
    drawn = _one_of_each(owners, masses, n_clusters, random)
    rivals = metric.as_centers(device, block.take(device, drawn).values)
    leads = costs - costs_at(rivals)
    cuts = np.where(farness[drawn] > 1, 0, means_of(leads))
    sides = (owners + n_clusters * (leads > cuts[owners])).astype(np.int32)
    anchors = np.concatenate([centers, centers])
    halves = Clusters.at_means(plan, block, metric, anchors, device.put(sides))
    numbers = np.arange(n_clusters)
    return Splits(halves, Merges.between(halves, metric, numbers, numbers + n_clusters).losses)


def _one_of_each(
    owners: HostArray, masses: HostArray, n_clusters: int, random: np.random.Generator
) -> HostArray:
    """A row of each cluster, drawn by mass: the winner of a race with exponential times."""
    speeds = masses / (random.standard_exponential(len(masses)) + np.finfo(float).eps)
    fastest = np.zeros(n_clusters)
    np.maximum.at(fastest, owners, speeds)
    winners = np.flatnonzero(speeds == fastest[owners])
    drawn = np.zeros(n_clusters, np.int64)
    drawn[owners[winners]] = winners
    return drawn
