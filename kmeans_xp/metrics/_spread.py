"""Scores from the rows' distances to centres, in time linear in the rows."""

from typing import Any

from kmeans_xp._blocks.checks import check_underflow, check_values, check_weights
from kmeans_xp._blocks.open import open_rows, plan_for
from kmeans_xp._blocks.options import BlockOptions
from kmeans_xp._io.inputs import as_table
from kmeans_xp._runtime.metric import find_metric
from kmeans_xp.metrics import _scatter as scatter
from kmeans_xp.metrics._inputs import check_comparable, open_labelled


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
        return scatter.least_inertia(rows, chosen, labelling)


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
        variations = 2 * scatter.scatter_of(rows, labelling).spreads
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
        found = scatter.mean_distance(rows, chosen, points)
        check_underflow(table, max(largest, rows.largest_magnitude()), dtype)
        return found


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
        return scatter.calinski_harabasz(rows.plan, labelling, scatter.scatter_of(rows, labelling))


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
        found = scatter.scatter_of(rows, labelling)
        lengths = scatter.cluster_lengths(rows, labelling, found)
        return scatter.davies_bouldin(rows.plan, labelling, found, lengths)
