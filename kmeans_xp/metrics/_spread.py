"""Scores of how near the rows lie to their centres, in time linear in the rows."""

from typing import Any

import numpy as np

from kmeans_xp._blocks.checks import check_values, check_weights
from kmeans_xp._blocks.open import plan_for
from kmeans_xp._blocks.options import BlockOptions
from kmeans_xp._blocks.rows import PerBlock, Rows
from kmeans_xp._blocks.survey import open_surveyed, warn_of_blank_rows
from kmeans_xp._io.inputs import as_table
from kmeans_xp._kernels.portable.assignment import nearest
from kmeans_xp._kernels.portable.sums import own_costs
from kmeans_xp._runtime.arrays import Array
from kmeans_xp._runtime.block import Block
from kmeans_xp._runtime.metric import Metric, find_metric
from kmeans_xp._runtime.plan import Plan
from kmeans_xp._solver.medians import cluster_medians
from kmeans_xp._solver.partition import sum_stats
from kmeans_xp.metrics._inputs import is_estimator, open_labelled, skips_nan
from kmeans_xp.metrics._scatter import as_euclidean, scatter_of


def inertia(
    X: Any,
    labels: Any,
    *,
    metric: str | None = None,
    sample_weight: Any = None,
    missing: str = "raise",
) -> float:
    """The k-means objective of a labelling, with each centre where it is least.

    That is the sum of squared distances to means, of distances to medians, or of 1 - cos to unit
    means.

    Parameters
    ----------
    X : table of shape (n_samples, n_features)
    labels : n_samples labels of any type, or a fitted model
        A model labels the rows, and its metric, scaling and rule for missing cells apply.
    metric : {"euclidean", "manhattan", "cosine"}, default=None
        None is the model's, and otherwise Euclidean.
    sample_weight : array of shape (n_samples,), default=None
        A row of weight w counts as w copies of it.
    missing : {"raise", "ignore"}, default="raise"
        "ignore" leaves out NaN cells, and rows that have no value.

    Examples
    --------
    >>> inertia([[0], [2], [10], [12]], ["a", "a", "b", "b"])
    4.0
    """
    with open_labelled(X, labels, metric, sample_weight, missing) as (rows, chosen, labelling):
        scatter = scatter_of(rows, chosen if chosen.squared else as_euclidean(chosen), labelling)
        if chosen.center == "median":
            put = rows.plan.device.put
            guesses, sizes = put(scatter.means, rows.dtype), put(labelling.sizes)
            medians = cluster_medians(rows, labelling.labels, guesses, sizes, chosen.missing)
            return float(rows.plan.xp.sum(sum_stats(rows, chosen, medians, labelling.labels).costs))
        # With r the mean's length, the cosine cost is weight * (1 - r). This form does not cancel.
        divisors = 1 + np.linalg.norm(scatter.means, axis=1) if chosen.unit else 1
        return float(np.sum(scatter.spreads / divisors))


def within_cluster_variation(
    X: Any, labels: Any, *, per_cluster: bool = False, missing: str = "raise"
) -> Any:
    """The squared distances between all ordered pairs in a cluster, divided by its size.

    Summed over the clusters, this is twice the Euclidean inertia.

    Parameters
    ----------
    X : table of shape (n_samples, n_features)
    labels : n_samples labels of any type, or a fitted model
    missing : {"raise", "ignore"}, default="raise"
        These are as in `inertia`.
    per_cluster : bool, default=False
        Return an array, in the order of the sorted labels, instead of its sum.

    Examples
    --------
    >>> within_cluster_variation([[0], [2], [10], [14]], [0, 0, 1, 1])
    20.0
    """
    with open_labelled(X, labels, missing=missing) as (rows, metric, labelling):
        variations = 2 * scatter_of(rows, as_euclidean(metric), labelling).spreads
        return rows.plan.home.put(variations) if per_cluster else float(variations.sum())


def distortion(
    X: Any,
    centers: Any,
    *,
    metric: str | None = None,
    sample_weight: Any = None,
    missing: str = "raise",
) -> float:
    """The mean plain (not squared) distance from a row to its nearest centre.

    Parameters
    ----------
    X : table of shape (n_samples, n_features)
    metric : {"euclidean", "manhattan", "cosine"}, default=None
    sample_weight : array of shape (n_samples,), default=None
    missing : {"raise", "ignore"}, default="raise"
        These are as in `inertia`.
    centers : table of shape (n_clusters, n_features), or a fitted model

    Examples
    --------
    >>> distortion([[0], [4], [10]], [[1], [12]])
    2.0
    """
    if is_estimator(X) or is_estimator(centers):
        with open_labelled(X, centers, metric, sample_weight, missing) as opened:
            rows, chosen, labelling = opened
            points = centers._space().to_points(rows.plan, centers.cluster_centers_, rows.dtype)
            if centers._table_checksum is not None:  # Its own labels keep to size limits.
                return mean_distance(rows, chosen, points)
            return mean_distance(rows, chosen, points, labelling.labels)
    chosen = find_metric("euclidean" if metric is None else metric)
    table, given = as_table(X), as_table(centers, "centers")
    if given.shape[1] != table.shape[1]:
        raise ValueError(f"X has {table.shape[1]} features, but centers has {given.shape[1]}.")
    if None not in (given.names, table.names) and given.names != table.names:
        raise ValueError(f"centers has the columns {given.names}, but X has {table.names}.")
    weights = check_weights(sample_weight, table.shape[0])
    with plan_for(table, given.shape[0]) as plan:
        dtype = "float32" if table.dtype == given.dtype == "float32" else plan.device.wide_name
        options = BlockOptions(dtype, directions=chosen.unit)
        points = options.prepare(plan, given.read(0, given.shape[0]), by_rows=True)
        check_values(plan, given, points, 0, dtype, chosen.unit)
        seen = open_surveyed(plan, table, chosen, weights, missing=skips_nan(missing), dtype=dtype)
        warn_of_blank_rows(seen.n_blank, table, chosen)
        return mean_distance(seen.rows, seen.metric, points)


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
