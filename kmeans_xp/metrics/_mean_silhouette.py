"""The mean silhouette: exact, or estimated from a sample within each cluster."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from kmeans_xp._arguments import Seed, as_generator, check_integer
from kmeans_xp._blocks.local import LocalRows
from kmeans_xp._blocks.rows import Rows
from kmeans_xp._runtime.arrays import Array, HostArray, to_host
from kmeans_xp._runtime.block import Block
from kmeans_xp._runtime.metric import Metric
from kmeans_xp.metrics._inputs import check_comparable, open_labelled
from kmeans_xp.metrics._sample import Sample, cover_clusters, draw_rows
from kmeans_xp.metrics._scatter import Labelling
from kmeans_xp.metrics._silhouette import silhouettes

_NORMAL_95 = 1.96
# The interval allows for this many extreme rows that the sample could have held, but missed.
_MISSED_ROWS = 3


class SilhouetteEstimate(NamedTuple):
    """A mean silhouette and its 95% interval, which has no width if every row was measured."""

    value: float
    low: float
    high: float


def silhouette_score(
    X: Any,
    labels: Any,
    *,
    metric: str | None = None,
    sample_size: int | None = None,
    random_state: Seed = None,
    sample_weight: Any = None,
    missing: str = "raise",
) -> float:
    """The mean of `silhouette_samples`. Higher is better.

    Parameters
    ----------
    X : table of shape (n_samples, n_features)
    labels : n_samples labels of any type, or a fitted model
    metric : {"euclidean", "manhattan", "cosine"}, default=None
    sample_weight : array of shape (n_samples,), default=None
    missing : {"raise", "ignore"}, default="raise"
        These are as in `silhouette_samples`.
    sample_size : int, default=None
        Measure only about this many rows, against each other. Every cluster is drawn from, however
        small. None is exact. `silhouette_estimate` is slower, and gives an interval.
    random_state : int, Generator, RandomState or None, default=None
        Seeds that sample.

    Examples
    --------
    >>> round(silhouette_score([[0], [1], [2], [10], [11], [12]], [0, 0, 0, 1, 1, 1]), 6)
    0.865657
    """
    size = math.inf if sample_size is None else check_integer("sample_size", sample_size)
    with open_labelled(X, labels, metric, sample_weight, missing, pairs=True) as opened:
        rows, chosen, labelling = opened
        check_comparable(labelling)
        if size >= rows.n_rows:
            return float(_exact_means(rows, chosen, [labelling])[0])
        random, plan = as_generator(random_state), rows.plan
        drawn = draw_rows(rows, int(size), random)
        sample = cover_clusters(rows, labelling, drawn, int(random.integers(2**62)))
        few = LocalRows.of_block(plan, Block(rows.take(sample.numbers).values))
        codes = few.split(plan.device.put(sample.labels))
        found = _on_host(silhouettes(few, chosen, [Labelling.of(few, codes, len(labelling.sizes))]))
        return _stratified_mean(found[:, 0], sample, labelling, rows.weighted).value


def silhouette_estimate(
    X: Any,
    labels: Any,
    *,
    metric: str | None = None,
    sample_size: int = 4000,
    random_state: Seed = None,
    sample_weight: Any = None,
    missing: str = "raise",
) -> SilhouetteEstimate:
    """Estimate `silhouette_score` in time linear in the rows, with a 95% interval.

    Rows are drawn from every cluster, however small, and each is measured against all rows.

    Parameters
    ----------
    X : table of shape (n_samples, n_features)
    labels : n_samples labels of any type, or a fitted model
    metric : {"euclidean", "manhattan", "cosine"}, default=None
    sample_weight : array of shape (n_samples,), default=None
    missing : {"raise", "ignore"}, default="raise"
        These are as in `silhouette_samples`.
    sample_size : int, default=4000
        About how many rows to draw. Four times as many halve the interval. From half the rows
        on, the result is exact.
    random_state : int, Generator, RandomState or None, default=None

    Returns
    -------
    SilhouetteEstimate
        A named tuple of `value`, `low` and `high`.
    """
    size, random = check_integer("sample_size", sample_size), as_generator(random_state)
    with open_labelled(X, labels, metric, sample_weight, missing, pairs=True) as opened:
        check_comparable(opened.labelling)
        return estimate_silhouettes(opened.rows, opened.metric, [opened.labelling], size, random)[0]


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
    """The labellings share one sample, so that their differences are surer than their values."""
    if is_exact(rows, sample_size):
        exact = _exact_means(rows, metric, labellings).tolist()
        return [SilhouetteEstimate(value, value, value) for value in exact]
    drawn, seed = draw_rows(rows, sample_size, random), int(random.integers(2**62))
    samples = [cover_clusters(rows, labelling, drawn, seed) for labelling in labellings]
    measured = np.unique(np.concatenate([sample.numbers for sample in samples]))
    found = _on_host(silhouettes(rows, metric, labellings, measured))
    return [
        _stratified_mean(values[measured.searchsorted(sample.numbers)], sample, each, rows.weighted)
        for values, sample, each in zip(found.T, samples, labellings, strict=True)
    ]


def _exact_means(rows: Rows, metric: Metric, labellings: Sequence[Labelling]) -> HostArray:
    sums = [
        to_host(rows.plan.xp.sum(found, axis=0) if weights is None else weights @ found)
        for found, weights in silhouettes(rows, metric, labellings)
    ]
    return np.asarray(np.sum(sums, axis=0, dtype=np.float64) / labellings[0].weights.sum())


def _on_host(batches: Iterable[tuple[Array, Array | None]]) -> HostArray:
    return np.concatenate([to_host(found) for found, _ in batches], dtype=np.float64)


def _stratified_mean(
    values: HostArray, sample: Sample, labelling: Labelling, has_repeats: bool
) -> SilhouetteEstimate:
    labels, k = sample.labels, len(labelling.sizes)
    counts = np.maximum(np.bincount(labels, minlength=k), 1)
    parts = sample.shares / np.bincount(labels, sample.shares)[labels]
    means = np.bincount(labels, parts * values, k)
    squares = np.bincount(labels, (parts * (values - means[labels])) ** 2, k)
    shares = labelling.weights / labelling.weights.sum()
    unseen = np.ones(k) if has_repeats else 1 - counts / np.maximum(labelling.sizes, 1)
    value = float(shares @ means)
    variance = float((shares**2 * unseen) @ (squares * counts / np.maximum(counts - 1, 1)))

    def reach(extreme: float) -> float:
        # A sample's own variance says nothing of rare rows, such as a few with the wrong label.
        missed = shares @ (unseen * (shares / counts * (extreme - means)) ** 2)
        return _NORMAL_95 * math.sqrt(variance + _MISSED_ROWS * missed)

    return SilhouetteEstimate(value, max(value - reach(-1), -1.0), min(value + reach(1), 1.0))
