"""Scores that set the spread within clusters against the gaps between them."""

import math
from functools import reduce
from operator import add
from typing import Any

import numpy as np

from kmeans_xp._blocks.rows import Rows
from kmeans_xp._kernels.portable.distances import map_costs
from kmeans_xp._kernels.portable.sums import cluster_stats, own_costs
from kmeans_xp._runtime.arrays import Array
from kmeans_xp._runtime.block import Block
from kmeans_xp._runtime.metric import EUCLIDEAN
from kmeans_xp._runtime.plan import Plan
from kmeans_xp.metrics._inputs import check_comparable, open_labelled
from kmeans_xp.metrics._scatter import Labelling, Scatter, scatter_of


def calinski_harabasz_score(X: Any, labels: Any) -> float:
    """The variance between clusters over that within them. Higher is better.

    It is infinite where clusters differ and have no spread, and NaN where all rows are equal.

    Parameters
    ----------
    X : table of shape (n_samples, n_features)
    labels : n_samples labels of any type, with 2 to n_samples - 1 distinct values

    Examples
    --------
    >>> calinski_harabasz_score([[0], [2], [10], [12]], [0, 0, 1, 1])
    50.0
    """
    with open_labelled(X, labels) as (rows, labelling):
        check_comparable(labelling)
        return calinski_harabasz(rows.plan, labelling, scatter_of(rows, labelling))


def calinski_harabasz(plan: Plan, labelling: Labelling, scatter: Scatter) -> float:
    xp, n_rows, k = plan.xp, int(labelling.sizes.sum()), labelling.n_filled
    means = _means_about_heaviest(plan, scatter)
    offsets = means - scatter.weights @ means / n_rows
    between = float(scatter.weights @ xp.vecdot(offsets, offsets))
    within = float(plan.xp.sum(scatter.spreads))
    if within == 0:
        return math.inf if between else math.nan
    return between / within * (n_rows - k) / (k - 1)


def davies_bouldin_score(X: Any, labels: Any) -> float:
    """The mean over clusters of the worst ratio of two radii to the gap between their means.

    Lower is better. It is infinite where two clusters have the same mean.

    Parameters
    ----------
    X : table of shape (n_samples, n_features)
    labels : n_samples labels of any type, with 2 to n_samples - 1 distinct values

    Examples
    --------
    >>> davies_bouldin_score([[0], [2], [10], [12]], [0, 0, 1, 1])
    0.2
    """
    with open_labelled(X, labels) as (rows, labelling):
        check_comparable(labelling)
        found = scatter_of(rows, labelling)
        lengths = cluster_lengths(rows, labelling, found)
        return davies_bouldin(rows.plan, labelling, found, lengths)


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


def cluster_lengths(rows: Rows, labelling: Labelling, scatter: Scatter) -> Array:
    """Each cluster's sum of Euclidean distances to its mean."""
    means = scatter.means

    def of_block(plan: Plan, block: Block, labels: Array) -> Array:
        lengths = plan.xp.sqrt(own_costs(plan, block.values, EUCLIDEAN, means, labels))
        zeros = plan.device.full((means.shape[0], 1), 0, plan.device.wide)
        return cluster_stats(plan, Block(lengths[:, None]), EUCLIDEAN, zeros, labels).sums[:, 0]

    return reduce(add, rows.map(of_block, labelling.labels))


def bic(plan: Plan, labelling: Labelling, scatter: Scatter) -> float:
    """Of spherical Gaussians with one variance, each holding its own rows. Lower is better."""
    sizes = labelling.sizes[labelling.sizes > 0]
    n_rows, k, n_features = int(sizes.sum()), len(sizes), scatter.anchors.shape[1]
    within, freedom = float(plan.xp.sum(scatter.spreads)), n_features * (n_rows - k)
    if freedom == 0 or within == 0:
        return -math.inf if freedom else math.nan
    misfit = n_rows * n_features * math.log(2 * math.pi * within / freedom) + freedom
    mixing = -2 * float(sizes @ np.log(sizes / n_rows))
    return float(misfit + mixing + k * (n_features + 1) * math.log(n_rows))


def _means_about_heaviest(plan: Plan, scatter: Scatter) -> Array:
    return (
        scatter.anchors - scatter.anchors[int(plan.xp.argmax(scatter.weights)), :] + scatter.shifts
    )
