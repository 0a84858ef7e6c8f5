"""Scores that set the spread within clusters against the gaps between them."""

import math
from typing import Any

import numpy as np

from kmeans_xp._blocks.rows import Rows
from kmeans_xp._kernels.portable.anchors import Scatter
from kmeans_xp._kernels.portable.distances import distances
from kmeans_xp._kernels.portable.sums import label_sums, own_costs
from kmeans_xp._runtime.arrays import Array, HostArray, to_host
from kmeans_xp._runtime.block import Block
from kmeans_xp._runtime.memory import batches, floats, how_many
from kmeans_xp._runtime.metric import EUCLIDEAN, Metric
from kmeans_xp._runtime.plan import Plan
from kmeans_xp.metrics._inputs import check_comparable, open_labelled
from kmeans_xp.metrics._scatter import Labelling, as_euclidean, scatter_of


def calinski_harabasz_score(
    X: Any, labels: Any, *, sample_weight: Any = None, missing: str = "raise"
) -> float:
    """The variance between clusters over that within them. Higher is better.

    It is infinite where clusters differ and have no spread, and NaN where all rows are equal.

    Parameters
    ----------
    X : table of shape (n_samples, n_features)
    labels : n_samples labels with 2 to n_samples - 1 distinct values, or a fitted model
        A model labels the rows, and its scaling and rule for missing cells apply.
    sample_weight : array of shape (n_samples,), default=None
        A row of weight w counts as w copies of it. Weights that average under 1 are scaled up.
    missing : {"raise", "ignore"}, default="raise"
        "ignore" leaves out NaN cells, and rows that have no value.

    References
    ----------
    Calinski and Harabasz, "A dendrite method for cluster analysis", 1974.

    Examples
    --------
    >>> calinski_harabasz_score([[0], [2], [10], [12]], [0, 0, 1, 1])
    50.0
    """
    with open_labelled(X, labels, None, sample_weight, missing) as (rows, metric, labelling):
        check_comparable(labelling)
        return calinski_harabasz(labelling, scatter_of(rows, as_euclidean(metric), labelling))


def calinski_harabasz(labelling: Labelling, scatter: Scatter) -> float:
    means, weights, k = (
        _means_about_heaviest(scatter),
        scatter.stats.column_weights,
        labelling.n_filled,
    )
    totals = weights.sum(axis=0)
    overall = (weights * means).sum(axis=0) / np.where(totals > 0, totals, 1)
    between, within = float(np.sum(weights * (means - overall) ** 2)), float(scatter.spreads.sum())
    if within == 0:
        return math.inf if between else math.nan
    return between / within * (labelling.n_samples - k) / (k - 1)


def davies_bouldin_score(
    X: Any, labels: Any, *, sample_weight: Any = None, missing: str = "raise"
) -> float:
    """The mean over clusters of the worst ratio of two radii to the gap between their means.

    Lower is better. It is infinite where two clusters have the same mean.

    Parameters
    ----------
    X : table of shape (n_samples, n_features)
    labels : n_samples labels of any type, or a fitted model
    sample_weight : array of shape (n_samples,), default=None
    missing : {"raise", "ignore"}, default="raise"
        These are as in `calinski_harabasz_score`.

    References
    ----------
    Davies and Bouldin, "A cluster separation measure", 1979.

    Examples
    --------
    >>> davies_bouldin_score([[0], [2], [10], [12]], [0, 0, 1, 1])
    0.2
    """
    with open_labelled(X, labels, None, sample_weight, missing) as (rows, metric, labelling):
        check_comparable(labelling)
        metric = as_euclidean(metric)
        return davies_bouldin(rows, metric, labelling, scatter_of(rows, metric, labelling))


def davies_bouldin(rows: Rows, metric: Metric, labelling: Labelling, scatter: Scatter) -> float:
    plan, device, filled = rows.plan, rows.plan.device, labelling.sizes > 0
    centers = device.put(scatter.means, device.wide)

    def sum_distances(plan: Plan, block: Block, labels: Array) -> HostArray:
        found = plan.xp.sqrt(own_costs(plan, block.values, metric, centers, labels))
        found = found if block.weights is None else found * block.weights
        return to_host(label_sums(plan, found, labels, len(filled)))

    sums = np.sum(rows.map(sum_distances, labelling.labels), axis=0)
    radii = sums[filled] / labelling.weights[filled]
    means = device.put(_means_about_heaviest(scatter)[filled], device.wide)
    k, total = len(radii), 0.0
    for some in batches(k, how_many(plan.block_bytes, floats(k, copies=4))):
        gaps = to_host(distances(plan, means[some, :], EUCLIDEAN, means))
        ratios = np.full(gaps.shape, math.inf)
        np.divide(radii[some, None] + radii, gaps, out=ratios, where=gaps > 0)
        np.fill_diagonal(ratios[:, some], 0)
        total += float(ratios.max(axis=1).sum())
    return total / k


def bic(labelling: Labelling, scatter: Scatter) -> float:
    """Of spherical Gaussians with one variance, each holding its own rows. Lower is better.

    Pelleg and Moore, "X-means", 2000.
    """
    sizes = labelling.weights[labelling.sizes > 0] / labelling.row_weight
    n_rows, k, n_features = labelling.n_samples, len(sizes), scatter.anchors.shape[1]
    n_cells = n_rows * n_features * scatter.stats.column_weights.mean() / labelling.weights.mean()
    within, freedom = scatter.spreads.sum() / labelling.row_weight, n_cells - k * n_features
    if freedom < 0.5 or within == 0:
        return math.nan if freedom < 0.5 else -math.inf
    misfit = n_cells * math.log(2 * math.pi * within / freedom) + freedom
    mixing = -2 * sizes @ np.log(sizes / n_rows)
    return float(misfit + mixing + k * (n_features + 1) * math.log(n_rows))


def _means_about_heaviest(scatter: Scatter) -> HostArray:
    """In a column where a cluster has no value, it lies at that origin."""
    weights = np.broadcast_to(scatter.stats.column_weights, scatter.anchors.shape)
    heaviest = scatter.stats.column_weights.argmax(axis=0)[None, :]
    offsets = scatter.anchors - np.take_along_axis(scatter.anchors, heaviest, axis=0)
    shifts = scatter.shifts - np.take_along_axis(scatter.shifts, heaviest, axis=0)
    return np.where(weights > 0, offsets + shifts, 0)
