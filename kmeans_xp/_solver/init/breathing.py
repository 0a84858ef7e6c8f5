"""The moves of the search, on one sample: seeding, settling, splitting, merging and repair."""

from functools import cached_property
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
from kmeans_xp._solver.sampling import first_past, spread_rows


def lloyd_with_momentum(
    rows: Rows, objective: Objective, centers: Array | Partition, steps: int, tol: float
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
    if centers.shape[0] * centers.shape[1] <= tuning.FEW_CELLS:
        return two_nearest(plan, values, metric, centers)[:2]
    labels = nearest(plan, values, metric, centers)
    return labels, own_costs(plan, values, metric, centers, labels)


def weighted_costs(plan: Plan, block: Block, metric: Metric, centers: Array) -> Array:
    """Each row's cost at its nearest centre, times its weight."""
    costs = nearest_costs(plan, block.values, metric, centers)[1]
    if block.weights is None:
        return costs
    return plan.device.put(costs, block.weights.dtype) * block.weights


class Optimum(NamedTuple):
    """Where a short Lloyd run on the sample has ended."""

    clusters: Clusters
    labels: Array
    cost: float
    is_crisp: bool
    """Whether it ended at once, with no row changing cluster, as among separate groups."""
    partition: Partition | None
    is_firm: bool = False
    """Whether it is crisp, and any merge would lose more than a whole cluster costs."""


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
        if table is None or not (plan.device.on_host and is_one_block(table)):
            table = LocalRows.of_block(plan, block)
        self.rows = table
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
        """Draw too many rows by cost, in a few rounds, and merge the clusters that they gather.

        After Bahmani et al., "Scalable k-means++", 2012.
        """
        plan, metric, block = self._plan, self._metric, self._block
        n_rows, weights = self.rows.n_rows, self._weights
        wanted = tuning.SEEDS_PER_CENTER * n_clusters
        batch = -(-wanted // tuning.SEEDING_ROUNDS)
        labels, costs = np.zeros(n_rows, np.int32), np.full(n_rows, np.inf)
        seeds, count, masses = [], 0, weights
        while count < wanted and masses.any():
            seeds.append(self._draw_seeds(masses, batch))
            found = nearest_costs(plan, block.values, metric, seeds[-1])
            new_labels, new_costs = map(to_host, found)
            labels = np.where(new_costs < costs, new_labels + np.int32(count), labels)
            costs, count = np.minimum(new_costs, costs), count + seeds[-1].shape[0]
            masses = costs * weights
        model = CostModel(self.rows, wanted)
        self.spent += model.move(n_rows) + model.run(n_rows, 0)
        # With too few distinct rows, some seeds come twice, and stay empty.
        anchors = np.concatenate([wide_on_host(each) for each in seeds])
        anchors = np.resize(anchors, (max(count, n_clusters), anchors.shape[1]))
        clusters = Clusters.at_means(plan, block, metric, anchors, plan.device.put(labels))
        return self.merged(clusters, n_clusters)

    def _draw_seeds(self, masses: HostArray, count: int) -> Array:
        """Centres on up to `count` different rows, drawn by mass."""
        device, drawn = self._plan.device, first_past(masses.cumsum(), self._random.random(count))
        return self._metric.as_centers(device, self._block.take(device, np.unique(drawn)).values)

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
        mean_costs = costs / np.where(weights > 0, weights, 1)
        clusters = Clusters(wide_on_host(points), weights, mean_costs)
        labels = self._plan.device.join(partition.labels, rows.n_rows)
        return Optimum(clusters, labels, cost, is_crisp, partition)

    def repaired(self, start: Clusters) -> Optimum:
        return self.repair(self.settle(start.centers, tuning.REPAIR_STEPS))

    def repair(self, optimum: Optimum) -> Optimum:
        """Swap centres for as long as some splits gain more than as many merges lose."""
        n_clusters = len(optimum.clusters.weights)
        while optimum.cost > 0 and n_clusters > 1:
            clusters = optimum.clusters
            losses = Merger(self.rows, self._metric, clusters).cheapest().losses
            if losses[0] > (clusters.weights * clusters.mean_costs).max():
                return optimum._replace(is_firm=optimum.is_crisp)
            splits = self._splits(optimum, self.rows.n_rows)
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
        model = CostModel(self.rows, len(optimum.clusters.weights))
        splits = self._splits(optimum, model.seeding_size())
        chances = splits.gains * self._random.lognormal(0, tuning.GAIN_NOISE, len(splits.gains))
        return splits.apply(optimum.clusters, np.argsort(-chances, stable=True)[:count])

    def without_least_useful(self, clusters: Clusters, n_clusters: int) -> HostArray:
        """Drop the centres whose rows lose least. Unlike a merge, that shares them among many."""
        self.spent += CostModel(self.rows, n_clusters).move(self.rows.n_rows) / 2
        centers = self._plan.device.put(clusters.centers, self.rows.dtype)
        ranks = two_nearest(self._plan, self._block.values, self._metric, centers)
        labels, best, second = map(to_host, ranks)
        losses = np.bincount(labels, (second - best) * self._weights, len(clusters.weights))
        neighbours = Merger(self.rows, self._metric, clusters).neighbours.tolist()
        dropped: list[int] = []
        spared: set[int] = set()
        for center in losses.argsort(stable=True).tolist():
            # Once its neighbour is gone, a centre is more useful than it looked.
            if center not in spared and len(losses) - len(dropped) > n_clusters:
                dropped.append(center)
                spared.add(neighbours[center])
        return np.delete(clusters.centers, dropped, axis=0)

    def shaken(self, clusters: Clusters) -> HostArray:
        """Every centre moved at random, which lets evenly packed clusters pack better."""
        noise, metric = self._random.standard_normal(clusters.centers.shape), self._metric
        scales = metric.length(np, clusters.mean_costs / metric.cost(np, noise))
        scales *= self._random.uniform(*tuning.SHAKES)
        return np.asarray(metric.embed(np, clusters.centers + scales[:, None] * noise))
