"""Moves mini-batch centres that attract next to no rows to where they are of use."""

import math

import numpy as np

from kmeans_xp._blocks.rows import Rows
from kmeans_xp._kernels.portable.assignment import nearest
from kmeans_xp._kernels.portable.distances import two_nearest
from kmeans_xp._runtime.arrays import Array, HostArray
from kmeans_xp._runtime.metric import EUCLIDEAN, Metric
from kmeans_xp._solver.init.clusters import wide_on_host
from kmeans_xp._solver.init.split import Splits, try_splits
from kmeans_xp._solver.init.tuning import CostModel

# The halves of a split keep this share of their weight, so that they soon find their middles.
_KEPT_SHARE = 1 / 4


def reassign_starved(
    batch: Rows, metric: Metric, means: Array, weights: Array, ratio: float, seed: int
) -> tuple[Array, Array]:
    """Split the batch's clusters that gain most by it, with centres that are cheap to lose.

    A centre is starved if it has under `ratio` of the heaviest one's weight. It moves only if that
    is expected to lower the inertia, so a small group that lies far away keeps its centre.
    """
    plan, held = batch.plan, wide_on_host(weights).copy()
    starved = np.flatnonzero(held < ratio * held.max())
    if not len(starved) or len(held) == 1:
        return means, weights
    device, points = plan.device, wide_on_host(means).copy()
    gaps = two_nearest(plan, device.take_rows(means, starved), EUCLIDEAN, means)[2]
    cheapest = starved[np.argsort(held[starved] * wide_on_host(gaps), stable=True)]
    splits = _try_splits(batch, metric, metric.embed(np, points), np.random.default_rng(seed))
    halves, n_clusters = splits.halves, len(held)
    seen = halves.weights[:n_clusters] + halves.weights[n_clusters:]
    # The gains over all the rows so far.
    gains = splits.gains * (held / np.where(seen > 0, seen, 1))
    gains[starved] = 0
    hosts = iter(np.argsort(-gains, stable=True).tolist())
    host = next(hosts)
    for cluster in cheapest.tolist():
        weight = held[cluster]
        neighbour, loss = _cheapest_merge(points, held, cluster) if weight else (cluster, 0.0)
        if loss >= gains[host]:
            break
        if weight:
            held[neighbour] += weight
            points[neighbour] += (points[cluster] - points[neighbour]) * weight / held[neighbour]
        pair, sides = [host, cluster], [host, host + n_clusters]
        points[pair] = halves.centers[sides]
        held[pair] = halves.weights[sides] * (held[host] / seen[host] * _KEPT_SHARE)
        host = next(hosts)
    return device.put(points, device.wide), device.put(held, device.wide)


def _try_splits(
    batch: Rows, metric: Metric, centers: HostArray, random: np.random.Generator
) -> Splits:
    plan, size = batch.plan, CostModel(batch, len(centers)).first_size()
    block = batch.take(np.arange(size) * batch.n_rows // size)
    labels = nearest(plan, block.values, metric, plan.device.put(centers, batch.dtype))
    return try_splits(plan, block, metric, centers, labels, random)


def _cheapest_merge(means: HostArray, weights: HostArray, cluster: int) -> tuple[int, float]:
    """The nearest other cluster, and what joining it would add to the cost."""
    offsets = means - means[cluster]
    gaps = np.einsum("ij,ij->i", offsets, offsets)
    gaps[cluster] = math.inf
    neighbour = int(gaps.argmin())
    own, other = weights[[cluster, neighbour]]
    return neighbour, gaps[neighbour] * own * (other / (own + other))
