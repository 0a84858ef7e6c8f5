"""Moves mini-batch centres that attract next to no rows to where they are of use."""

import math

import numpy as np

from kmeans_xp._backend.arrays import Array, HostArray, to_host
from kmeans_xp._backend.metric import Metric
from kmeans_xp._backend.primitives.distances import two_nearest
from kmeans_xp._data.rows import Rows
from kmeans_xp._solver.partition import Partition
from kmeans_xp._solver.refill import farthest_rows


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
    xp, place = plan.xp, plan.place
    points = metric.embed(xp, means)
    gaps = two_nearest(plan, place.take_rows(points, starved), metric, points)[2]
    losses = held[starved] * to_host(gaps)
    partition = Partition(batch, metric, place.put(points, batch.dtype))
    gains = _split_gains(partition, held.sum())
    if losses.min() >= gains.max():
        return means, weights
    numbers = farthest_rows(partition, partition.centers, len(starved))
    if not len(numbers):
        return means, weights
    donors = to_host(batch.pick(partition.labels, numbers))
    targets = to_host(metric.embed(xp, place.put(batch.take(numbers).values, place.wide)))
    moved, waiting = to_host(means).copy(), np.argsort(losses, stable=True).tolist()
    # With many columns, a centre that sits on a row is nearest to that row alone.
    stride = 1 / math.sqrt(batch.n_features)
    for donor, target in zip(donors.tolist(), targets, strict=True):
        cluster = starved[waiting[0]]
        if donor != cluster and losses[waiting[0]] < gains[donor]:
            moved[cluster] = moved[donor] + stride * (target - moved[donor])
            held[cluster] = min(2 * ratio * held.max(), held[donor] / 2)
            held[donor] -= held[cluster]
            gains[donor] /= 2
            gains[cluster] = 0
            waiting.pop(0)
    return place.put(moved, place.wide), place.put(held, place.wide)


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
