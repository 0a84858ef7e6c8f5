"""Moves mini-batch centres that attract next to no rows to where they are of use."""

import math
from collections import deque
from dataclasses import dataclass

import numpy as np

from kmeans_xp._blocks.rows import Rows
from kmeans_xp._kernels.portable.distances import two_nearest
from kmeans_xp._runtime.arrays import Array, HostArray, to_host
from kmeans_xp._runtime.metric import EUCLIDEAN, Metric
from kmeans_xp._solver.partition import Partition
from kmeans_xp._solver.refill import farthest_rows

# A moved centre starts light, so that it soon finds the middle of its half.
_NEWCOMER_SHARE = 1 / 8


def reassign_starved(
    batch: Rows, metric: Metric, means: Array, weights: Array, ratio: float
) -> tuple[Array, Array]:
    """Split the clusters of the batch's worst-served rows, with centres that are cheap to lose.

    A centre is starved if it has under `ratio` of the heaviest one's weight. It moves only if that
    is expected to lower the inertia, so a small group that lies far away keeps its centre.
    """
    plan, held = batch.plan, to_host(weights).astype(np.float64)
    starved = np.flatnonzero(held < ratio * held.max())
    if not len(starved) or len(held) == 1:
        return means, weights
    xp, device = plan.xp, plan.device
    gaps = two_nearest(plan, device.take_rows(means, starved), EUCLIDEAN, means)[2]
    least_losses = held[starved] * to_host(gaps) / 2
    partition = Partition.around(batch, metric, device.put(metric.embed(xp, means), batch.dtype))
    gains = _split_gains(partition, held.sum())
    cheapest = starved[np.argsort(least_losses, stable=True)]
    cheapest = cheapest[: np.count_nonzero(least_losses < gains.max())]
    if not len(cheapest):
        return means, weights
    numbers = farthest_rows(partition, partition.centers, len(cheapest))
    if not len(numbers):
        return means, weights
    hosts = to_host(batch.pick(partition.labels, numbers))
    targets = to_host(metric.embed(xp, device.put(batch.take(numbers).values, device.wide)))
    clusters = _Clusters(to_host(means).astype(np.float64), held)
    waiting = deque(cheapest.tolist())
    for host, target in zip(hosts.tolist(), targets, strict=True):
        neighbour, loss = clusters.cheapest_merge(waiting[0])
        if host != waiting[0] and loss < gains[host]:
            cluster = waiting.popleft()
            clusters.merge(cluster, neighbour)
            clusters.split(host, cluster, target)
            gains[host], gains[cluster] = gains[host] / 2, 0
    return device.put(clusters.means, device.wide), device.put(clusters.weights, device.wide)


@dataclass(frozen=True)
class _Clusters:
    means: HostArray
    weights: HostArray

    def cheapest_merge(self, cluster: int) -> tuple[int, float]:
        """The nearest other cluster, and what joining it would add to the cost."""
        offsets = self.means - self.means[cluster]
        gaps = np.vecdot(offsets, offsets)
        gaps[cluster] = math.inf
        neighbour = int(gaps.argmin())
        own, other = self.weights[[cluster, neighbour]]
        return neighbour, own and gaps[neighbour] * own * (other / (own + other))

    def merge(self, cluster: int, into: int) -> None:
        if weight := self.weights[cluster]:
            self.weights[into] += weight
            self.means[into] += (
                (self.means[cluster] - self.means[into]) * weight / self.weights[into]
            )

    def split(self, host: int, cluster: int, target: HostArray) -> None:
        # With many columns, a centre that sits on a row is nearest to that row alone.
        stride = (target - self.means[host]) / math.sqrt(len(target))
        self.means[cluster] = self.means[host] + stride
        self.weights[cluster] = self.weights[host] * _NEWCOMER_SHARE
        self.weights[host] -= self.weights[cluster]


def _split_gains(partition: Partition, total_weight: float) -> HostArray:
    """What a second centre would save in each cluster, over all the rows so far.

    Halving a normal cloud saves 2 / pi of its cost along one axis.
    """
    costs, weights = (
        to_host(a).astype(float) for a in (partition.cluster_costs(), partition.weights)
    )
    return np.asarray(
        costs * (total_weight / weights.sum() * 2 / math.pi / partition.rows.n_features)
    )
