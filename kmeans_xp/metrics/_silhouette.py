"""The silhouette, exact or estimated."""

from typing import Any

from kmeans_xp._arguments import Seed, as_generator, check_integer
from kmeans_xp._runtime.arrays import Array
from kmeans_xp._runtime.metric import find_metric
from kmeans_xp.metrics._inputs import check_comparable, open_labelled
from kmeans_xp.metrics._silhouette_estimate import SilhouetteEstimate, estimate_silhouettes
from kmeans_xp.metrics._silhouette_sums import mean_silhouettes, silhouettes


def silhouette_samples(X: Any, labels: Any, *, metric: str = "euclidean") -> Array:
    """Each row's exact silhouette, (b - a) / max(a, b), from -1 to 1.

    a is the row's mean distance to the other rows of its cluster, and b the least of its mean
    distances to the other clusters. A row that is alone in its cluster scores 0.

    Parameters
    ----------
    X : table of shape (n_samples, n_features)
    labels : n_samples labels of any type, with 2 to n_samples - 1 distinct values
    metric : {"euclidean", "manhattan", "cosine"}
        Only the first has to measure every pair of rows.

    Returns
    -------
    array of shape (n_samples,), in the library and on the device of `X`

    Examples
    --------
    >>> silhouette_samples([[0], [2], [9]], [5, 5, 40]).round(3).tolist()
    [0.778, 0.714, 0.0]
    """
    chosen = find_metric(metric)
    with open_labelled(X, labels, chosen, pairs=True) as (rows, labelling):
        check_comparable(labelling)
        device, batches = rows.plan.device, silhouettes(rows, chosen, [labelling])
        found = device.join((device.put(batch[:, 0], rows.dtype) for batch in batches), rows.n_rows)
        return rows.join(rows.split(found))


def silhouette_score(X: Any, labels: Any, *, metric: str = "euclidean") -> float:
    """The exact mean of `silhouette_samples`, which takes the same arguments. Higher is better.

    Examples
    --------
    >>> round(silhouette_score([[0], [1], [2], [10], [11], [12]], [0, 0, 0, 1, 1, 1]), 6)
    0.865657
    """
    chosen = find_metric(metric)
    with open_labelled(X, labels, chosen, pairs=True) as (rows, labelling):
        check_comparable(labelling)
        return float(mean_silhouettes(rows, chosen, [labelling])[0])


def silhouette_estimate(
    X: Any,
    labels: Any,
    *,
    metric: str = "euclidean",
    sample_size: int = 4000,
    random_state: Seed = None,
) -> SilhouetteEstimate:
    """Estimate `silhouette_score` in time linear in the rows, with a 95% interval.

    Rows are drawn from every cluster, however small, and each is measured against all rows.

    Parameters
    ----------
    X : table of shape (n_samples, n_features)
    labels : n_samples labels of any type, with 2 to n_samples - 1 distinct values
    metric : {"euclidean", "manhattan", "cosine"}
    sample_size : int
        About how many rows to draw. Four times as many halve the interval. From half the rows
        on, the result is exact.
    random_state : int, Generator, RandomState or None

    Returns
    -------
    SilhouetteEstimate
        A named tuple of `value`, `low` and `high`.
    """
    chosen, random = find_metric(metric), as_generator(random_state)
    sample_size = check_integer("sample_size", sample_size)
    with open_labelled(X, labels, chosen, pairs=True) as (rows, labelling):
        check_comparable(labelling)
        return estimate_silhouettes(rows, chosen, [labelling], sample_size, random)[0]
