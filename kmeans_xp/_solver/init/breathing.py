"""Looks for a good optimum on one block of rows, by splitting clusters and merging others.

After Fritzke, "Breathing k-means: superior k-means solutions through dynamic k-values", 2020.
"""

from functools import cached_property
from itertools import cycle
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
from kmeans_xp._solver.partition import Partition
from kmeans_xp._solver.sampling import spread_rows


def lloyd_with_momentum(
    rows: Rows, objective: Objective, centers: Array, steps: int, tol: float
) -> Run:
    """A Lloyd run whose middle steps carry momentum, which is quicker and skips shallow optima."""

    def momentum(turn: int) -> Momentum | None:
        return Momentum(turn / (turn + 1), tuning.OVERSHOOT) if 0 < turn < steps - 1 else None

    schedule = momentum if objective.descends else None
    return lloyd(rows, objective, centers, steps, tol, momentum=schedule)


def last_centers(run: Run, objective: Objective) -> Array:
    return centers_of(run.partition, objective)


def centers_of(found: Array | Partition, objective: Objective) -> Array:
    """A partition's centres, after one more update where that takes no pass."""
    if not isinstance(found, Partition):
        return found
    if not objective.takes_means or found.n_empty:
        return found.centers
    return found.rows.plan.device.put(found.update.running.targets, found.rows.dtype)


def is_one_block(rows: Rows) -> bool:
    return isinstance(rows, LocalRows) and len(rows.edges) == 2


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
    is_crisp: bool
    """Whether it ended at once, with no row changing cluster, as among separate groups."""
    partition: Partition | None


class Breather:
    """The moves of the search, on one sample. It counts what they cost."""

    def __init__(
        self,
        plan: Plan,
        block: Block,
        objective: Objective,
        random: np.random.Generator,
        table: Rows | None = None,
    ) -> None:
        """If `block` is a whole `table`, the partitions may be the table's own."""
        is_shared = table and plan.device.on_host and is_one_block(table)
        self.rows = table if table and is_shared else LocalRows.of_block(plan, block)
        self._block = block
        self._plan, self._objective, self._random = plan, objective, random
        self._metric = objective.metric
        self.spent = 0.0

    def on(self, block: Block, table: Rows | None = None) -> "Breather":
        """The same search, going on with another sample."""
        other = Breather(self._plan, block, self._objective, self._random, table)
        other.spent = self.spent
        return other

    @cached_property
    def _weights(self) -> HostArray:
        weights = self._block.weights
        return np.ones(self.rows.n_rows) if weights is None else wide_on_host(weights)

    def seed(self, n_clusters: int) -> Clusters:
        """Draw too many rows by cost, in a few rounds, and merge the clusters that they gather."""
        plan, metric, block = self._plan, self._metric, self._block
        n_rows, weights = self.rows.n_rows, self._weights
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
        model = CostModel(self.rows, wanted)
        self.spent += model.move(n_rows) + model.run(n_rows, 0)
        # With too few distinct rows, some seeds come twice, and stay empty.
        anchors = np.concatenate([wide_on_host(each) for each in seeds])
        anchors = np.resize(anchors, (max(count, n_clusters), anchors.shape[1]))
        clusters = Clusters.at_means(plan, block, metric, anchors, plan.device.put(labels))
        return self.merged(clusters, n_clusters)

    def merged(self, clusters: Clusters, n_clusters: int) -> Clusters:
        if len(clusters.weights) == n_clusters:
            return clusters
        return Merger(self.rows, self._metric, clusters).reduce_to(n_clusters)

    def _splits(self, optimum: Optimum, size: int) -> Splits:
        """Found on `size` of the rows, and with gains in proportion."""
        block, labels, centers = self._block, optimum.labels, optimum.clusters.centers
        self.spent += CostModel(self.rows, len(centers)).move(size)
        if size < self.rows.n_rows:
            some = self._plan.device.put(spread_rows(self.rows.n_rows, size, self._random))
            block = block.take(self._plan.device, some)
            labels = self._plan.device.take_rows(labels, some)
        return try_splits(self._plan, block, self._metric, centers, labels, self._random)

    def settle(self, centers: HostArray, steps: int) -> Optimum:
        rows, objective = self.rows, self._objective
        start = self._plan.device.put(centers, rows.dtype)
        run = lloyd_with_momentum(rows, objective, start, steps, tuning.BREATH_TOL)
        self.spent += CostModel(rows, len(centers)).run(rows.n_rows, run.n_iter)
        partition = run.partition
        weights, costs = map(wide_on_host, (partition.weights, partition.cluster_costs()))
        is_crisp = partition.n_changed == 0 and run.n_iter <= tuning.REPAIR_STEPS + 1
        at_means = objective.takes_means and not partition.n_empty
        points = partition.update.running.targets if at_means else partition.points
        cost = partition.inertia_at_means() if at_means else partition.inertia()
        clusters = Clusters(
            wide_on_host(points), weights, costs / np.where(weights > 0, weights, 1)
        )
        return Optimum(
            clusters,
            self._plan.device.join(partition.labels, rows.n_rows),
            cost,
            is_crisp,
            partition,
        )

    def repaired(self, start: Clusters) -> Optimum:
        return self.repair(self.settle(start.centers, tuning.REPAIR_STEPS))

    def repair(self, optimum: Optimum) -> Optimum:
        """Swap centres for as long as some splits gain more than as many merges lose."""
        n_clusters = len(optimum.clusters.weights)
        while optimum.cost > 0 and n_clusters > 1:
            clusters, splits = optimum.clusters, self._splits(optimum, self.rows.n_rows)
            losses = Merger(self.rows, self._metric, clusters).cheapest().losses
            order = np.argsort(-splits.gains, stable=True)[: len(losses)]
            gains = splits.gains[order]
            shares = self._metric.objective(gains - losses) / optimum.cost
            promise = np.maximum(shares - tuning.CHANCE_ROWS / self.rows.n_rows, 0).sum()
            if promise < tuning.LEAST_PROMISE:
                break
            # A group that is shared among clusters comes out in pieces, each of a smaller gain.
            chosen = order[: 2 * np.count_nonzero(gains > losses)]
            start = self.merged(splits.apply(clusters, chosen), n_clusters)
            trial = self.settle(start.centers, tuning.REPAIR_STEPS)
            if trial.cost > optimum.cost * (1 - tuning.LEAST_GAIN):
                return min(optimum, trial, key=lambda each: each.cost)
            optimum = trial
        return optimum

    def grown(self, optimum: Optimum, count: int) -> Clusters:
        """With `count` clusters split, most likely those that gain most by it."""
        splits = self._splits(
            optimum, CostModel(self.rows, len(optimum.clusters.weights)).seeding_size()
        )
        chances = splits.gains * self._random.lognormal(0, tuning.GAIN_NOISE, len(splits.gains))
        return splits.apply(optimum.clusters, np.argsort(-chances, stable=True)[:count])

    def explore(self, best: Optimum, effort: float) -> Optimum:
        """Try moves on the off chance, until that keeps failing or `effort` is spent in all."""
        n_clusters, n_rows = len(best.clusters.weights), self.rows.n_rows
        model = CostModel(self.rows, n_clusters)
        price = model.move(0) + model.run(n_rows, tuning.STEPS_IN + tuning.STEPS_OUT)
        if n_clusters == 1 or self.spent + 2 * price > effort:
            return best
        if not best.is_crisp:
            best = self.settle(best.clusters.centers, tuning.FIRST_STEPS)
        patience = min(2 + n_clusters, tuning.MOST_FAILURES)
        current, depth = best, min(n_clusters - 1, max(tuning.SHALLOW, n_clusters // 6))
        for move in cycle([self._breathe_by_utility, self._breathe_by_merging, self._shake]):
            if patience <= 0 or self.spent + price / 2 > effort or best.cost == 0:
                break
            trial = self.settle(move(current, depth), tuning.STEPS_OUT)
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

    def _breathe_by_merging(self, optimum: Optimum, depth: int) -> HostArray:
        more = self.settle(self.grown(optimum, depth).centers, tuning.STEPS_IN)
        return self.merged(more.clusters, len(optimum.clusters.weights)).centers

    def _breathe_by_utility(self, optimum: Optimum, depth: int) -> HostArray:
        """Drop the centres whose rows lose least. Unlike a merge, that shares them among many."""
        more = self.settle(self.grown(optimum, depth).centers, tuning.STEPS_IN).clusters
        centers = self._plan.device.put(more.centers, self.rows.dtype)
        ranks = two_nearest(self._plan, self._block.values, self._metric, centers)
        labels, best, second = map(to_host, ranks)
        losses = np.bincount(labels, (second - best) * self._weights, len(more.weights))
        neighbours = Merger(self.rows, self._metric, more).neighbours.tolist()
        dropped: list[int] = []
        spared: set[int] = set()
        for center in losses.argsort(stable=True).tolist():
            # Once its neighbour is gone, a centre is more useful than it looked.
            if center not in spared and len(dropped) < depth:
                dropped.append(center)
                spared.add(neighbours[center])
        return np.delete(more.centers, dropped, axis=0)

    def _shake(self, optimum: Optimum, _: int) -> HostArray:
        """Move every centre at random, which lets evenly packed clusters find a better packing."""
        centers, _weights, mean_costs = optimum.clusters
        noise = self._random.standard_normal(centers.shape)
        scales = self._metric.length(np, mean_costs / self._metric.cost(np, noise))
        return np.asarray(self._metric.embed(np, centers + tuning.SHAKE * scales[:, None] * noise))
