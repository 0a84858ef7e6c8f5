"""Looks for a good optimum on one block of rows, by splitting clusters and merging others.

After Fritzke, "Breathing k-means: superior k-means solutions through dynamic k-values", 2020.
"""

from typing import NamedTuple

import numpy as np

from kmeans_xp._blocks.local import LocalRows
from kmeans_xp._blocks.rows import Rows
from kmeans_xp._kernels.portable.assignment import nearest
from kmeans_xp._kernels.portable.distances import two_nearest
from kmeans_xp._kernels.portable.sums import own_costs
from kmeans_xp._kernels.portable.update import Momentum
from kmeans_xp._runtime.arrays import Array, HostArray, to_host
from kmeans_xp._runtime.block import Block
from kmeans_xp._runtime.metric import Metric
from kmeans_xp._runtime.plan import Plan
from kmeans_xp._solver.centers import Objective
from kmeans_xp._solver.init import tuning
from kmeans_xp._solver.init.clusters import Clusters, Merger, wide_on_host
from kmeans_xp._solver.init.split import Splits, try_splits
from kmeans_xp._solver.init.tuning import CostModel
from kmeans_xp._solver.lloyd import Run, lloyd


def lloyd_with_momentum(
    rows: Rows, objective: Objective, centers: Array, steps: int, tol: float
) -> Run:
    """A Lloyd run whose middle steps carry momentum, which is quicker and skips shallow optima."""

    def momentum(turn: int) -> Momentum | None:
        return Momentum(turn / (turn + 1.5), tuning.OVERSHOOT) if 0 < turn < steps - 1 else None

    schedule = momentum if objective.descends else None
    return lloyd(rows, objective, centers, steps, tol, momentum=schedule)


def last_centers(run: Run, objective: Objective) -> Array:
    """A run's centres, after one more update where that takes no pass."""
    update = run.partition.update
    if not objective.takes_means or run.partition.n_empty:
        return run.partition.centers
    return run.partition.rows.plan.device.put(update.running.targets, run.partition.rows.dtype)


def nearest_costs(plan: Plan, values: Array, metric: Metric, centers: Array) -> tuple[Array, Array]:
    """Each row's nearest centre, and its cost there."""
    if centers.shape[0] * centers.shape[1] <= 2048:
        return two_nearest(plan, values, metric, centers)[:2]
    labels = nearest(plan, values, metric, centers)
    return labels, own_costs(plan, values, metric, centers, labels)


class Optimum(NamedTuple):
    """Where a short Lloyd run on the sample has ended."""

    clusters: Clusters
    labels: Array
    cost: float
    n_steps: int


class Breather:
    """The moves of the search, on one sample. It counts what they cost."""

    def __init__(
        self, plan: Plan, block: Block, objective: Objective, random: np.random.Generator
    ) -> None:
        self.rows, self._block = LocalRows.of_block(plan, block), block
        self._plan, self._objective, self._random = plan, objective, random
        self._metric = objective.metric
        self.spent = 0.0

    def seed(self, n_clusters: int) -> Clusters:
        """Draw too many rows by cost, in a few rounds, and merge the clusters that they gather."""
        plan, metric, block = self._plan, self._metric, self._block
        n_rows = self.rows.n_rows
        weights = np.ones(n_rows) if block.weights is None else wide_on_host(block.weights)
        wanted = int(tuning.SEEDS_PER_CENTER * n_clusters)
        batch = -(-wanted // tuning.SEEDING_ROUNDS)
        labels, costs = np.zeros(n_rows, np.int32), np.full(n_rows, np.inf)
        seeds, count, masses = [], 0, weights
        while count < wanted and masses.any():
            running = masses.cumsum()
            targets = self._random.random(batch) * running[-1]
            drawn = np.unique(running[:-1].searchsorted(targets, side="right"))
            seeds.append(metric.as_centers(plan.device, block.take(plan.device, drawn).values))
            new_labels, new_costs = map(
                to_host, nearest_costs(plan, block.values, metric, seeds[-1])
            )
            labels = np.where(new_costs < costs, new_labels + np.int32(count), labels)
            costs, count = np.minimum(new_costs, costs), count + len(drawn)
            masses = costs * weights
        # With too few distinct rows, some seeds come twice, and stay empty.
        anchors = np.concatenate([wide_on_host(each) for each in seeds])
        anchors = np.resize(anchors, (max(count, n_clusters), anchors.shape[1]))
        clusters = Clusters.at_means(plan, block, metric, anchors, plan.device.put(labels))
        return self.merged(clusters, n_clusters)

    def merged(self, clusters: Clusters, n_clusters: int) -> Clusters:
        if len(clusters.weights) == n_clusters:
            return clusters
        return Merger(self.rows, self._metric, clusters).reduce_to(n_clusters)

    def splits(self, optimum: Optimum) -> Splits:
        centers = optimum.clusters.centers
        self.spent += CostModel(self.rows, len(centers)).move(self.rows.n_rows)
        return try_splits(
            self._plan, self._block, self._metric, centers, optimum.labels, self._random
        )

    def settle(self, centers: HostArray, steps: int) -> Optimum:
        rows, objective = self.rows, self._objective
        start = self._plan.device.put(centers, rows.dtype)
        run = lloyd_with_momentum(rows, objective, start, steps, tuning.BREATH_TOL)
        self.spent += (run.n_iter + 2) * CostModel(rows, len(centers)).step(rows.n_rows)
        partition = run.partition
        weights, costs = map(wide_on_host, (partition.weights, partition.cluster_costs()))
        at_means = objective.takes_means and not partition.n_empty
        points = partition.update.running.targets if at_means else partition.points
        cost = partition.inertia_at_means() if at_means else partition.inertia()
        clusters = Clusters(
            wide_on_host(points), weights, costs / np.where(weights > 0, weights, 1)
        )
        return Optimum(
            clusters, self._plan.device.join(partition.labels, rows.n_rows), cost, run.n_iter
        )

    def repair(self, optimum: Optimum) -> Optimum:
        """Swap centres for as long as some splits gain clearly more than as many merges lose."""
        n_clusters = len(optimum.clusters.weights)
        while optimum.cost > 0 and n_clusters > 1:
            clusters, splits = optimum.clusters, self.splits(optimum)
            losses = Merger(self.rows, self._metric, clusters).cheapest().losses
            order = np.argsort(-splits.gains, stable=True)[: len(losses)]
            gains = splits.gains[order]
            promise = self._metric.objective(np.maximum(gains - losses, 0).sum())
            if promise < tuning.LEAST_PROMISE * optimum.cost:
                break
            # A group that is shared among clusters comes out in pieces, each of a smaller gain.
            chosen = order[: 2 * np.count_nonzero(gains > losses)]
            start = self.merged(splits.apply(clusters, chosen), n_clusters)
            trial = self.settle(start.centers, tuning.STEPS_OUT)
            if trial.cost > optimum.cost * (1 - tuning.LEAST_GAIN):
                return min(optimum, trial, key=lambda each: each.cost)
            optimum = trial
        return optimum

    def grown(self, optimum: Optimum, count: int) -> Clusters:
        """With the `count` clusters split that gain most by it."""
        splits = self.splits(optimum)
        return splits.apply(optimum.clusters, np.argsort(-splits.gains, stable=True)[:count])

    def explore(self, best: Optimum, effort: float) -> Optimum:
        """Breathe on the off chance, until that keeps failing or `effort` is spent in all."""
        n_clusters, current = len(best.clusters.weights), best
        patience = min(2 + n_clusters // 2, tuning.MOST_FAILURES)
        depth = min(n_clusters - 1, max(8, n_clusters // 5))
        while depth and patience > 0 and self.spent < effort and best.cost > 0:
            more = self.settle(self.grown(current, depth).centers, tuning.STEPS_IN)
            trial = self.settle(self.merged(more.clusters, n_clusters).centers, tuning.STEPS_OUT)
            patience -= abs(trial.cost - best.cost) <= tuning.SAME * best.cost
            if trial.cost > best.cost * (1 - tuning.LEAST_GAIN):
                if depth > tuning.SHALLOW:
                    depth = depth * 3 // 4
                else:
                    depth = 1 + int(self._random.integers(min(tuning.SHALLOW, n_clusters - 1)))
                    patience -= 1
            if trial.cost < best.cost * (1 + tuning.PLATEAU):
                current = trial
            if trial.cost < best.cost:
                best = trial
        return best
