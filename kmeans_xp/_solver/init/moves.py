"""Adds centres where the error is highest, and removes the least useful, on one block of rows."""

import numpy as np

from kmeans_xp._kernels.portable.distances import map_costs, two_nearest
from kmeans_xp._kernels.portable.sums import label_sums
from kmeans_xp._runtime.arrays import Array, HostArray, to_host
from kmeans_xp._runtime.block import Block
from kmeans_xp._runtime.metric import Metric
from kmeans_xp._runtime.plan import Plan

_FEW_FEATURES = 8
# A row that costs this many times the mean may belong to a group of its own.
_FAR = 3


class Moves:
    def __init__(
        self, plan: Plan, block: Block, metric: Metric, random: np.random.Generator
    ) -> None:
        self._plan, self._block, self._metric, self._random = plan, block, metric, random

    def seed(self, n_clusters: int) -> Array:
        """Like k-means++, but adding half as many again in each pass."""
        xp, (values, weights, *_) = self._plan.xp, self._block
        masses = np.ones(values.shape[0]) if weights is None else weights
        centers = self._points(self._draw(masses, 1))
        labels, costs, _ = self._measure(centers)
        while (count := centers.shape[0]) < n_clusters:
            wanted = min(n_clusters - count, count // 2 + 1)
            added = self._points(self._spread(labels, self._weigh(costs), wanted))
            centers = xp.concat([centers, added])
            if centers.shape[0] < n_clusters:
                new_labels, new_costs, _ = self._measure(added)
                labels = xp.where(new_costs < costs, new_labels + count, labels)
                costs = xp.minimum(new_costs, costs)
        return centers

    def add_centers(self, centers: Array, count: int) -> Array:
        """Add `count` centres, most likely at far rows of the clusters that cost the most."""
        xp = self._plan.xp
        labels, costs, _ = self._measure(centers)
        masses = self._weigh(costs)
        errors = self._per_cluster(masses, labels, centers)
        urgency = (errors / (float(xp.max(errors)) or 1.0)) ** 3
        drawn = self._spread(labels, masses * xp.take(urgency, labels), count)
        added = self._points(drawn)
        if (n_features := centers.shape[1]) > _FEW_FEATURES:
            # With many columns, a centre on an ordinary row would win that row alone, since its
            # fellows are nearer their mean. One just beside that mean splits the cluster.
            take, weights = self._plan.device.take_rows, self._block.weights
            total = masses.shape[0] if weights is None else xp.sum(weights)
            ordinary = take(costs, drawn) < _FAR * float(xp.sum(masses) / total)
            own = take(centers, take(labels, drawn))
            beside = own + (added - own) * (_FEW_FEATURES / n_features)
            added = xp.where(ordinary[:, None], beside, added)
        return xp.concat([centers, added])

    def remove_centers(self, centers: Array, count: int) -> Array:
        """Remove the `count` centres whose rows would lose least, but not two neighbours."""
        xp, device = self._plan.xp, self._plan.device

        def two_least(_: slice, costs: Array) -> Array:
            return xp.argsort(costs.T, axis=1, stable=False)[:, :2]

        labels, best, second = self._measure(centers)
        losses = self._per_cluster(self._weigh(second - best), labels, centers)
        order = xp.argsort(losses, stable=True)
        # Once its neighbour is gone, a centre is more useful than it looked.
        candidates = xp.take(centers, order[: min(2 * count, centers.shape[0])], axis=0)
        chunks = map_costs(self._plan, candidates, self._metric, centers, two_least)
        nearest_two = [pair for chunk in chunks for pair in to_host(chunk).tolist()]
        removed: list[int] = []
        spared: set[int] = set()
        for center, pair in zip(to_host(order).tolist(), nearest_two, strict=False):
            if center not in spared and len(removed) < count:
                removed.append(center)
                spared.add(pair[pair[0] == center])
        return device.take_rows(centers, np.delete(np.arange(centers.shape[0]), removed))

    def _measure(self, centers: Array) -> tuple[Array, Array, Array]:
        return two_nearest(self._plan, self._block.values, self._metric, centers)

    def _weigh(self, costs: Array) -> Array:
        costs = self._plan.device.put(costs, self._plan.device.wide)
        return costs if self._block.weights is None else costs * self._block.weights

    def _per_cluster(self, masses: Array, labels: Array, centers: Array) -> Array:
        """Sums of `masses`, relative to the largest of them so that nothing overflows."""
        shares = masses / (float(self._plan.xp.max(masses)) or 1)
        return label_sums(self._plan, shares, labels, centers.shape[0])

    def _spread(self, labels: Array, masses: Array, count: int) -> HostArray:
        """Rows drawn by mass, from different clusters as far as possible."""
        drawn = self._draw(masses, 3 * count)
        owners = to_host(self._plan.device.take_rows(labels, drawn)).tolist()
        firsts = {owner: turn for turn, owner in reversed(list(enumerate(owners)))}
        turns = sorted(range(len(owners)), key=lambda turn: firsts[owners[turn]] != turn)
        return drawn[turns[:count]]

    def _draw(self, masses: Array, count: int) -> HostArray:
        running = to_host(masses).cumsum(dtype=np.float64)
        if running[-1] == 0 and masses is not self._block.weights is not None:
            return self._draw(self._block.weights, count)
        targets = self._random.random(count) * running[-1]
        return np.asarray(running[:-1].searchsorted(targets, side="right"))

    def _points(self, numbers: HostArray) -> Array:
        rows = self._plan.device.take_rows(self._block.values, numbers)
        return self._metric.embed(self._plan.xp, rows)
