"""How rows with known labels scatter about their clusters' centres, and the scores from that."""

import math
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import NamedTuple

import numpy as np

from kmeans_xp._blocks.rows import PerBlock, Rows
from kmeans_xp._kernels.portable.assignment import nearest
from kmeans_xp._kernels.portable.distances import map_costs
from kmeans_xp._kernels.portable.sums import cluster_stats, own_costs
from kmeans_xp._runtime.arrays import Array, HostArray
from kmeans_xp._runtime.block import Block
from kmeans_xp._runtime.metric import EUCLIDEAN, Metric
from kmeans_xp._runtime.plan import Plan
from kmeans_xp._solver.medians import cluster_medians
from kmeans_xp._solver.partition import sum_stats

_MOST_COUNTS = 6


class Labelling(NamedTuple):
    labels: PerBlock[Array]
    """Each row's cluster, as int32 from 0."""
    sizes: HostArray
    """Rows per cluster. A cluster may have none."""

    @property
    def n_filled(self) -> int:
        return int(np.count_nonzero(self.sizes))

    @property
    def can_compare(self) -> bool:
        """Whether there are both other clusters and fellow rows to measure against."""
        return bool(1 < self.n_filled < self.sizes.sum())


@dataclass(frozen=True)
class Scatter:
    """Wide arrays with one entry per cluster."""

    weights: Array
    anchors: Array
    shifts: Array
    """From each anchor to the mean. Kept apart, they hold digits that an offset would take."""
    spreads: Array
    """The weighted sums of squares about the means."""

    @property
    def means(self) -> Array:
        return self.anchors + self.shifts


def scatter_of(
    rows: Rows, labelling: Labelling, metric: Metric = EUCLIDEAN, near: Array | None = None
) -> Scatter:
    """The scatter of the rows as a squared `metric` embeds them. Points `near` it save a pass."""
    xp, device = rows.plan.xp, rows.plan.device
    shape = len(labelling.sizes), rows.n_features
    anchors = device.full(shape, 0, device.wide) if near is None else device.put(near, device.wide)
    allowed = float(xp.finfo(device.wide).eps) ** 0.125
    for _ in range(_MOST_COUNTS):
        stats = sum_stats(rows, metric, anchors, labelling.labels)
        weights = stats.weights
        shifts = stats.sums / xp.where(weights > 0, weights, 1.0)[:, None]
        spreads = stats.costs - xp.vecdot(shifts, stats.sums)
        found = Scatter(weights, anchors, shifts, xp.clip(spreads, min=0.0))
        if xp.all(spreads >= allowed * stats.costs):
            break
        anchors = found.means
    return found


def within_squares(plan: Plan, scatter: Scatter) -> float:
    return float(plan.xp.sum(scatter.spreads))


def _means_about_heaviest(plan: Plan, scatter: Scatter) -> Array:
    return (
        scatter.anchors - scatter.anchors[int(plan.xp.argmax(scatter.weights)), :] + scatter.shifts
    )


def calinski_harabasz(plan: Plan, labelling: Labelling, scatter: Scatter) -> float:
    xp, n_rows, k = plan.xp, int(labelling.sizes.sum()), labelling.n_filled
    means = _means_about_heaviest(plan, scatter)
    offsets = means - scatter.weights @ means / n_rows
    between = float(scatter.weights @ xp.vecdot(offsets, offsets))
    within = within_squares(plan, scatter)
    if within == 0:
        return math.inf if between else math.nan
    return between / within * (n_rows - k) / (k - 1)


def davies_bouldin(plan: Plan, labelling: Labelling, scatter: Scatter, lengths: Array) -> float:
    """`lengths` holds each cluster's sum of distances to its mean."""
    xp, device = plan.xp, plan.device
    filled = np.flatnonzero(labelling.sizes)
    means = device.take_rows(_means_about_heaviest(plan, scatter), filled)
    radii = device.take_rows(lengths, filled) / device.take_rows(scatter.weights, filled)
    numbers = device.arange(len(filled))

    def worst_ratios(some: slice, costs: Array) -> float:
        gaps = xp.sqrt(xp.where(costs > 0, costs, 1.0))
        ratios = xp.where(costs > 0, (radii[:, None] + radii[some]) / gaps, math.inf)
        others = xp.where(numbers[:, None] == numbers[some], 0.0, ratios)
        return float(xp.sum(xp.max(others, axis=0)))

    return sum(map_costs(plan, means, EUCLIDEAN, means, worst_ratios)) / len(filled)


def bic(plan: Plan, labelling: Labelling, scatter: Scatter) -> float:
    """Of spherical Gaussians with one variance, each holding its own rows. Lower is better."""
    sizes = labelling.sizes[labelling.sizes > 0]
    n_rows, k, n_features = int(sizes.sum()), len(sizes), scatter.anchors.shape[1]
    within, freedom = within_squares(plan, scatter), n_features * (n_rows - k)
    if freedom == 0 or within == 0:
        return -math.inf if freedom else math.nan
    misfit = n_rows * n_features * math.log(2 * math.pi * within / freedom) + freedom
    mixing = -2 * float(sizes @ np.log(sizes / n_rows))
    return float(misfit + mixing + k * (n_features + 1) * math.log(n_rows))


def cluster_lengths(rows: Rows, labelling: Labelling, scatter: Scatter) -> Array:
    """Each cluster's sum of Euclidean distances to its mean."""
    means = scatter.means

    def of_block(plan: Plan, block: Block, labels: Array) -> Array:
        lengths = plan.xp.sqrt(own_costs(plan, block.values, EUCLIDEAN, means, labels))
        zeros = plan.device.full((means.shape[0], 1), 0, plan.device.wide)
        return cluster_stats(plan, Block(lengths[:, None]), EUCLIDEAN, zeros, labels).sums[:, 0]

    return reduce(add, rows.map(of_block, labelling.labels))


def mean_distance(rows: Rows, metric: Metric, centers: Array, *labels: PerBlock[Array]) -> float:
    """The weighted mean distance to the nearest centre. Known `labels` save finding it."""

    def of_block(plan: Plan, block: Block, known: Array | None = None) -> tuple[float, float]:
        xp, values, weights = plan.xp, block.values, block.weights
        own = nearest(plan, values, metric, centers) if known is None else known
        found = metric.distance(xp, own_costs(plan, values, metric, centers, own))
        if weights is None:
            return float(xp.sum(found)), values.shape[0]
        return float(found @ weights), float(xp.sum(weights))

    total, weight = map(sum, zip(*rows.map(of_block, *labels), strict=True))
    return float(total / weight)


def least_inertia(rows: Rows, metric: Metric, labelling: Labelling) -> float:
    """The inertia when each cluster has the centre that minimises it."""
    xp, device = rows.plan.xp, rows.plan.device
    scatter = scatter_of(rows, labelling, metric if metric.squared else EUCLIDEAN)
    if metric.center == "median":
        guesses = device.put(scatter.means, rows.dtype)
        medians = cluster_medians(rows, labelling.labels, guesses, device.put(labelling.sizes))
        return float(xp.sum(sum_stats(rows, metric, medians, labelling.labels).costs))
    if not metric.unit:
        return within_squares(rows.plan, scatter)
    # With r the mean's length, this is weight * (1 - r), written so that nothing cancels.
    radii = xp.sqrt(xp.vecdot(scatter.means, scatter.means))
    return float(xp.sum(scatter.spreads / (1 + radii)))
