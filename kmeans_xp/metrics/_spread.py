"""Scores of how near the rows lie to their centres, in time linear in the rows."""

from typing import Any

from kmeans_xp._blocks.checks import check_underflow, check_values, check_weights
from kmeans_xp._blocks.open import open_rows, plan_for
from kmeans_xp._blocks.options import BlockOptions
from kmeans_xp._blocks.rows import PerBlock, Rows
from kmeans_xp._io.inputs import as_table
from kmeans_xp._kernels.portable.assignment import nearest
from kmeans_xp._kernels.portable.sums import own_costs
from kmeans_xp._runtime.arrays import Array
from kmeans_xp._runtime.block import Block
from kmeans_xp._runtime.metric import EUCLIDEAN, Metric, find_metric
from kmeans_xp._runtime.plan import Plan
from kmeans_xp._solver.medians import cluster_medians
from kmeans_xp._solver.partition import sum_stats
from kmeans_xp.metrics._inputs import open_labelled
from kmeans_xp.metrics._scatter import Labelling, scatter_of


def inertia(X: Any, labels: Any, *, metric: str = "euclidean", sample_weight: Any = None) -> float:
    """The k-means objective of a labelling, with each centre where it is least.

    Parameters
    ----------
    X : table of shape (n_samples, n_features)
    labels : n_samples labels of any type
    metric : {"euclidean", "manhattan", "cosine"}
        Sums squared distances to means, distances to medians, or 1 - cos to unit means.
    sample_weight : array of shape (n_samples,), optional

    Examples
    --------
    >>> inertia([[0], [2], [10], [12]], ["a", "a", "b", "b"])
    4.0
    """
    chosen = find_metric(metric)
    with open_labelled(X, labels, chosen, sample_weight) as (rows, labelling):
        return least_inertia(rows, chosen, labelling)


def least_inertia(rows: Rows, metric: Metric, labelling: Labelling) -> float:
    """The inertia when each cluster has the centre that minimises it."""
    xp, device = rows.plan.xp, rows.plan.device
    scatter = scatter_of(rows, labelling, metric if metric.squared else EUCLIDEAN)
    if metric.center == "median":
        guesses = device.put(scatter.means, rows.dtype)
        medians = cluster_medians(rows, labelling.labels, guesses, device.put(labelling.sizes))
        return float(xp.sum(sum_stats(rows, metric, medians, labelling.labels).costs))
    if not metric.unit:
        return float(rows.plan.xp.sum(scatter.spreads))
    # With r the mean's length, this is weight * (1 - r), written so that nothing cancels.
    radii = xp.sqrt(xp.vecdot(scatter.means, scatter.means))
    return float(xp.sum(scatter.spreads / (1 + radii)))


def within_cluster_variation(X: Any, labels: Any, *, per_cluster: bool = False) -> Any:
    """The squared distances between all ordered pairs in a cluster, divided by its size.

    Summed over the clusters, this is twice the Euclidean inertia.

    Parameters
    ----------
    X : table of shape (n_samples, n_features)
    labels : n_samples labels of any type
    per_cluster : bool
        Return an array, in the order of the sorted labels, instead of its sum.

    Examples
    --------
    >>> within_cluster_variation([[0], [2], [10], [14]], [0, 0, 1, 1])
    20.0
    """
    with open_labelled(X, labels) as (rows, labelling):
        variations = 2 * scatter_of(rows, labelling).spreads
        plan = rows.plan
        return plan.home.put(variations) if per_cluster else float(plan.xp.sum(variations))


def distortion(
    X: Any, centers: Any, *, metric: str = "euclidean", sample_weight: Any = None
) -> float:
    """The mean plain (not squared) distance from a row to its nearest centre.

    Parameters
    ----------
    X : table of shape (n_samples, n_features)
    centers : table of shape (n_clusters, n_features)
    metric : {"euclidean", "manhattan", "cosine"}
    sample_weight : array of shape (n_samples,), optional

    Examples
    --------
    >>> distortion([[0], [4], [10]], [[1], [12]])
    2.0
    """
    chosen, table, given = find_metric(metric), as_table(X), as_table(centers, "centers")
    if given.shape[1] != table.shape[1]:
        raise ValueError(f"X has {table.shape[1]} features, but centers has {given.shape[1]}.")
    if None not in (given.names, table.names) and given.names != table.names:
        raise ValueError(f"centers has the columns {given.names}, but X has {table.names}.")
    weights = check_weights(sample_weight, table.shape[0])
    with plan_for(table, given.shape[0]) as plan:
        dtype = "float32" if table.dtype == given.dtype == "float32" else plan.device.wide_name
        reading = BlockOptions(dtype, directions=chosen.unit)
        points = reading.prepare(plan, given.read(0, given.shape[0]), by_rows=True)
        largest = check_values(plan, given, points, 0, dtype, chosen.unit)
        rows = open_rows(plan, table, reading, weights)
        found = mean_distance(rows, chosen, points)
        check_underflow(table, max(largest, rows.largest_magnitude()), dtype)
        return found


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
