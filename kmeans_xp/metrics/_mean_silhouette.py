"""The mean silhouette: exact, or estimated from a sample within each cluster."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from kmeans_xp._arguments import Seed, as_generator, check_integer
from kmeans_xp._blocks.rows import Rows
from kmeans_xp._runtime.arrays import Array, HostArray, to_host
from kmeans_xp._runtime.block import Block
from kmeans_xp._runtime.metric import Metric, find_metric
from kmeans_xp._runtime.plan import Plan
from kmeans_xp.metrics._inputs import check_comparable, open_labelled
from kmeans_xp.metrics._scatter import Labelling
from kmeans_xp.metrics._silhouette import mean_silhouettes, silhouettes

_NORMAL_95 = 1.96
# The interval allows for this many extreme rows that the sample could have held, but missed.
_MISSED_ROWS = 3
_LEAST_PER_CLUSTER = 16


class SilhouetteEstimate(NamedTuple):
    """A mean silhouette and its 95% interval, which has no width if every row was measured."""

    value: float
    low: float
    high: float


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


def is_exact(rows: Rows, sample_size: int) -> bool:
    """Each pair serves both its rows in the exact score, so half the rows cost as much as all."""
    return 2 * sample_size >= rows.n_rows


def estimate_silhouettes(
    rows: Rows,
    metric: Metric,
    labellings: Sequence[Labelling],
    sample_size: int,
    random: np.random.Generator,
) -> list[SilhouetteEstimate]:
    """The labellings share one sample, apart from the clusters that it serves too thinly."""
    if is_exact(rows, sample_size):
        exact = mean_silhouettes(rows, metric, labellings).tolist()
        return [SilhouetteEstimate(value, value, value) for value in exact]
    shared = np.sort(random.choice(rows.n_rows, sample_size, replace=False))
    samples = [_cover_clusters(rows, labelling, shared, random) for labelling in labellings]
    measured = np.unique(np.concatenate([numbers for numbers, _ in samples]))
    batches = silhouettes(rows, metric, labellings, measured)
    found = np.concatenate([to_host(batch) for batch in batches], dtype=np.float64)
    return [
        _stratified_mean(values[np.searchsorted(measured, numbers)], labels, labelling.sizes)
        for values, (numbers, labels), labelling in zip(found.T, samples, labellings, strict=True)
    ]


def _cover_clusters(
    rows: Rows, labelling: Labelling, shared: HostArray, random: np.random.Generator
) -> tuple[HostArray, HostArray]:
    """The numbers and labels of `shared`, with each thinly sampled cluster drawn afresh."""
    sizes, labels = labelling.sizes, to_host(rows.pick(labelling.labels, shared))
    least = np.minimum(sizes, np.clip(len(shared) // (2 * len(sizes)), 2, _LEAST_PER_CLUSTER))
    is_thin = np.bincount(labels, minlength=len(sizes)) < least
    if not is_thin.any():
        return shared, labels
    found = zip(*rows.map(partial(_rows_of, is_thin), labelling.labels), strict=True)
    numbers, clusters = (np.concatenate(part) for part in found)
    order = np.lexsort((random.random(len(numbers)), clusters))
    ranks = np.arange(len(order)) - np.searchsorted(clusters[order], clusters[order])
    drawn, stays = order[ranks < least[clusters[order]]], ~is_thin[labels]
    return np.append(shared[stays], numbers[drawn]), np.append(labels[stays], clusters[drawn])


def _rows_of(
    wanted: HostArray, plan: Plan, block: Block, labels: Array
) -> tuple[HostArray, HostArray]:
    xp = plan.xp
    found = xp.nonzero(xp.take(plan.device.put(wanted), labels))[0]
    return block.start + to_host(found).astype(np.int64), to_host(xp.take(labels, found))


def _stratified_mean(values: HostArray, labels: HostArray, sizes: HostArray) -> SilhouetteEstimate:
    counts = np.maximum(np.bincount(labels, minlength=len(sizes)), 1)
    means = np.bincount(labels, values, len(sizes)) / counts
    squares = np.bincount(labels, (values - means[labels]) ** 2, len(sizes))
    shares, unseen = sizes / sizes.sum(), 1 - counts / np.maximum(sizes, 1)
    value = float(shares @ means)
    variance = float((shares**2 * unseen / counts) @ (squares / np.maximum(counts - 1, 1)))

    def reach(extreme: float) -> float:
        # A sample's own variance says nothing of rare rows, such as a few with the wrong label.
        missed = shares @ (unseen * (shares / counts * (extreme - means)) ** 2)
        return _NORMAL_95 * math.sqrt(variance + _MISSED_ROWS * missed)

    return SilhouetteEstimate(value, max(value - reach(-1), -1.0), min(value + reach(1), 1.0))
