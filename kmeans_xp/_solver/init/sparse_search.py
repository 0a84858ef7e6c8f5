"""The default start for sparse tables.

It breathes as the dense search does, by adding clusters and merging the cheapest pairs. But here
noise makes up most of the inertia, and the centres can outweigh the rows. So it starts from a
random partition, whose first steps bring out the strongest themes; it assigns by Hartigan's rule;
and its moves work on labels rather than on centres.
"""

from typing import NamedTuple

import numpy as np

from kmeans_xp._blocks.local import LocalRows
from kmeans_xp._blocks.rows import Rows
from kmeans_xp._kernels.portable.assignment import nearest
from kmeans_xp._runtime.arrays import HostArray
from kmeans_xp._runtime.block import Block
from kmeans_xp._runtime.memory import batches, floats, how_many
from kmeans_xp._runtime.metric import Metric
from kmeans_xp._solver.batches import Draws
from kmeans_xp._solver.centers import Objective
from kmeans_xp._solver.hartigan import HartiganAssigner
from kmeans_xp._solver.init.breathing import last_centers
from kmeans_xp._solver.lloyd import Run, lloyd

# Up to this many cells, a table is searched in its dense form, so that a seed gives one result.
_SMALL_CELLS = 2**22
# Sparse rows share few columns, so it takes hundreds of them to show a theme.
_LEAST_SAMPLE, _ROWS_PER_CENTER = 40_000, 500
# Steps from the random partition, in a breath, and at the end. Later ones move few rows.
_FIRST_STEPS, _STEPS, _LAST_STEPS = 8, 4, 6
# A breath adds this share of k, or a few clusters more if that is less.
_DEPTH, _LEAST_DEPTH = 0.25, 6
# Breaths go on while they gain this share of the inertia, or of what the clusters explain if less.
_LEAST_GAIN, _MOST_BREATHS = 0.004, 24
# The search ends after so many failures in a row. It allows one more if the clusters explain this
# share of what they leave: they are then clear groups, and one that is missed costs much.
_PATIENCE, _CLEAR = 2, 0.25


class _Merged(NamedTuple):
    labels: HostArray
    inertia: float
    explained: float
    """What the clusters take off the inertia of a single one."""


def dense_if_small(rows: Rows) -> Rows:
    """The rows to search on. If they are still sparse, `sparse_search` is the one to use."""
    n_cells = rows.n_rows * rows.n_features
    if rows.sparse is None or n_cells > _SMALL_CELLS or floats(n_cells) > rows.plan.budget // 4:
        return rows
    return LocalRows.of_block(rows.plan, Block(rows.sparse.dense(), rows.whole().weights))


def sparse_search(
    rows: Rows, metric: Metric, n_clusters: int, random: np.random.Generator, quick: bool = False
) -> HostArray:
    """Centres from which a short Lloyd run on all rows reaches a good optimum.

    A `quick` search, for mini-batches, goes on breathing only among clear groups.
    """
    affordable = max(8 * n_clusters, how_many(rows.plan.budget, floats(rows.values_per_row, 8)))
    size = min(max(_LEAST_SAMPLE, _ROWS_PER_CENTER * n_clusters), affordable)
    sample = Draws(rows, random).sample(size) if rows.n_rows > 2 * size else rows
    labels = _breathe(sample, metric, n_clusters, random, quick)
    if sample is not rows:
        centers = _centers(sample, metric, labels, n_clusters, 1)
        labels = nearest(rows.plan, rows.sparse, metric, centers)
        del centers
    return _centers(rows, metric, labels, n_clusters, _LAST_STEPS)


def _centers(rows: Rows, metric: Metric, labels: HostArray, count: int, steps: int) -> HostArray:
    run = _settle(rows, metric, HartiganAssigner(labels), count, steps)
    centers: HostArray = last_centers(run, Objective(metric))
    # A cluster whose rows cancel out, or that has none, is still at the origin.
    if metric.unit and len(lost := np.flatnonzero(~centers.any(axis=1))):
        centers[lost, 0] = 1
    return centers


def _settle(rows: Rows, metric: Metric, assigner: HartiganAssigner, count: int, steps: int) -> Run:
    origin = np.zeros((rows.n_features, count), rows.dtype).T
    return lloyd(rows, Objective(metric, assign=assigner), origin, steps, tol=0)


def _breathe(
    rows: Rows, metric: Metric, n_clusters: int, random: np.random.Generator, quick: bool
) -> HostArray:
    weights = rows.whole().weights
    weights = np.ones(rows.n_rows) if weights is None else weights
    counted = np.flatnonzero(weights)
    n_all = n_clusters + max(_LEAST_DEPTH, int(_DEPTH * n_clusters))
    labels = np.zeros(rows.n_rows, np.int32)
    labels[counted] = random.permutation(len(counted)) % (
        n_all if len(counted) > n_all else n_clusters
    )
    if len(counted) <= n_all:
        return labels

    def breath(start: HostArray, steps: int) -> tuple[_Merged, HostArray]:
        assigner = HartiganAssigner(start)
        return _merge(_settle(rows, metric, assigner, n_all, steps), n_clusters), assigner.costs

    (best, costs), n_failures = breath(labels, _FIRST_STEPS), 0
    for _ in range(_MOST_BREATHS):
        is_clear = best.explained > _CLEAR * best.inertia
        if n_failures >= _PATIENCE + is_clear or (quick and not is_clear):
            break
        start = _with_more(best.labels, costs * weights, n_clusters, n_all, random)
        trial, trial_costs = breath(start, _STEPS)
        gain = best.inertia - trial.inertia
        if gain > 0:
            best, costs = trial, trial_costs
        succeeds = gain > _LEAST_GAIN * abs(min(best.inertia, best.explained))
        n_failures = 0 if succeeds else n_failures + 1
    return best.labels


def _with_more(
    labels: HostArray, costs: HostArray, n_clusters: int, n_all: int, random: np.random.Generator
) -> HostArray:
    """`labels`, with new clusters up to `n_all`.

    Most take a random half of a costly cluster, which may hold two themes. The rest are single
    rows drawn by cost, which find small tight groups.
    """
    labels, n_single = labels.copy(), (n_all - n_clusters) // 3
    # With some noise, so that one breath does not repeat another.
    urgency = np.bincount(labels, costs, n_all) * random.lognormal(0, 0.3, n_all)
    for new in range(n_clusters, n_all - n_single):
        fellows = np.flatnonzero(labels == (own := urgency.argmax()))
        labels[random.permutation(fellows)[: len(fellows) // 2]] = new
        urgency[own] = urgency[new] = urgency[own] / 3
    # A race with exponential times draws distinct rows.
    speeds = costs / random.standard_exponential(len(costs))
    labels[np.argpartition(speeds, -n_single)[-n_single:]] = np.arange(n_all - n_single, n_all)
    return labels


def _merge(run: Run, n_clusters: int) -> _Merged:
    """Join the pairs of clusters that lose least, as Ward does, until `n_clusters` are left."""
    partition, is_unit = run.partition, run.partition.metric.unit
    weights, products = partition.weights.copy(), _products_of_sums(run)

    def explained(squares: HostArray, totals: HostArray) -> HostArray:
        """What clusters take off the inertia, given their sums' squared lengths and weights."""
        lengths: HostArray = np.sqrt(squares.clip(0, None))
        return lengths if is_unit else squares / np.where(totals > 0, totals, 1)

    owners, alive = np.arange(len(weights)), np.ones(len(weights), bool)
    by_one = explained(products.sum(keepdims=True), weights.sum(keepdims=True)).item()
    by_all = explained(products.diagonal(), weights).sum()
    while (excess := np.count_nonzero(alive) - n_clusters) > 0:
        squares = products.diagonal()
        alone = np.where(alive, explained(squares, weights), np.inf)
        joint = explained(squares + squares[:, None] + 2 * products, weights + weights[:, None])
        losses = alone + alone[:, None] - joint
        np.fill_diagonal(losses, np.inf)
        partners, is_free = losses.argmin(axis=1), alive.copy()
        for one in losses.min(axis=1).argsort(stable=True)[:excess].tolist():
            if is_free[one] and is_free[other := partners[one]]:
                is_free[[one, other]] = alive[other] = False
                products[one] += products[other]
                products[:, one] += products[:, other]
                weights[one] += weights[other]
                owners[owners == other] = one
    by_merged = float(explained(products.diagonal(), weights)[alive].sum())
    before = weights[alive].sum() - by_all if is_unit else partition.inertia_at_means()
    numbers = (alive.cumsum() - 1)[owners].astype(np.int32)
    return _Merged(numbers[partition.labels[0]], before + by_all - by_merged, by_merged - by_one)


def _products_of_sums(run: Run) -> HostArray:
    """Between the clusters' sums of rows: about the table's mean, or on the sphere the origin."""
    partition, is_unit = run.partition, run.partition.metric.unit
    weights, targets = partition.weights, partition.update.running.targets
    products = np.zeros((len(weights), len(weights)))
    step = how_many(partition.rows.plan.block_bytes // 4, floats(len(weights)))
    for columns in batches(targets.shape[1], step):
        part = targets[:, columns].astype(np.float64)
        if not is_unit:
            part -= weights / weights.sum() @ part
        products += part @ part.T
    # On the sphere the targets have length 1, and the cost tells how long the sums are.
    lengths = weights - partition.cluster_costs() / 2 if is_unit else weights
    return np.asarray(products * np.outer(lengths, lengths))
