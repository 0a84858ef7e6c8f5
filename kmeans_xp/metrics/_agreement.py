"""Scores that compare clusters with known classes."""

from typing import Any, NamedTuple

import numpy as np

from kmeans_xp._io.labels import Coded, encode
from kmeans_xp._runtime.arrays import HOST, ArrayDevice, HostArray, to_host


class _Crossing(NamedTuple):
    """The cells of the table of clusters against classes that are not empty."""

    truth: Coded
    labels: Coded
    classes: HostArray
    clusters: HostArray
    counts: HostArray

    def majorities(self) -> tuple[HostArray, HostArray]:
        """The count and class of each cluster's fullest cell; the first class on a tie."""
        n_classes = len(self.truth.counts)
        least = np.zeros(len(self.labels.counts), np.int64)
        np.minimum.at(least, self.clusters, self.classes - self.counts * n_classes)
        return -(least // n_classes), least % n_classes


def _cross(truth: Any, labels: Any) -> _Crossing:
    known, found = encode(truth, "truth"), encode(labels)
    n_known, n_found = known.codes.shape[0], found.codes.shape[0]
    if n_known != n_found:
        raise ValueError(f"truth has {n_known} labels, but labels has {n_found}.")
    device, n_classes = ArrayDevice.of(found.codes), len(known.counts)
    n_cells = n_classes * len(found.counts)
    if n_cells >= 2**31 or ArrayDevice.of(known.codes) != device:
        device = HOST
    dtype = device.xp.int32 if n_cells < 2**31 else device.xp.int64
    with device.active():
        numbers = device.put(found.codes, dtype) * n_classes + device.put(known.codes, dtype)
        cells, counts = map(to_host, device.xp.unique_counts(numbers))
    return _Crossing(known, found, cells % n_classes, cells // n_classes, counts.astype(np.int64))


def majority_labels(truth: Any, labels: Any) -> dict[Any, Any]:
    """Map each cluster to its most frequent class; the first in sorted order on a tie.

    Parameters
    ----------
    truth, labels : n_samples labels of any type
        Each row's known class, and its cluster.

    Examples
    --------
    >>> majority_labels(["cat", "cat", "dog", "dog"], [0, 0, 0, 1])
    {0: 'cat', 1: 'dog'}
    """
    crossing = _cross(truth, labels)
    classes = crossing.truth.distinct[crossing.majorities()[1]]
    return dict(zip(_items(crossing.labels.distinct), _items(classes), strict=True))


def _items(labels: HostArray) -> list[Any]:
    # `tolist` would turn times in nanoseconds into integers.
    return list(labels if labels.dtype.name.endswith("[ns]") else labels.tolist())


def purity(truth: Any, labels: Any) -> float:
    """The share of rows that are of their cluster's most frequent class.

    Parameters
    ----------
    truth, labels : n_samples labels of any type

    Examples
    --------
    >>> purity([-3, -3, 8, 8, 5], [0, 0, 0, 0, 1])
    0.6
    """
    crossing = _cross(truth, labels)
    return float(crossing.majorities()[0].sum() / crossing.counts.sum())


def clustering_error(truth: Any, labels: Any) -> float:
    """The share of rows that differ from their cluster's most frequent class: 1 - `purity`.

    Parameters
    ----------
    truth, labels : n_samples labels of any type
    """
    return 1 - purity(truth, labels)


def adjusted_rand_score(truth: Any, labels: Any) -> float:
    """How often two labellings agree on pairs of rows: 1 if always, and about 0 by chance.

    Parameters
    ----------
    truth, labels : n_samples labels of any type

    References
    ----------
    Hubert and Arabie, "Comparing partitions", 1985.

    Examples
    --------
    >>> adjusted_rand_score(["a", "a", "b", "b"], [7, 7, 3, 3])
    1.0
    """
    crossing = _cross(truth, labels)
    sizes = crossing.counts, crossing.truth.counts, crossing.labels.counts
    both, known, found = map(_count_pairs, sizes)
    if both == known == found:
        return 1.0
    pairs = _count_pairs(crossing.counts.sum(keepdims=True))
    return 2 * (both * pairs - known * found) / ((known + found) * pairs - 2 * known * found)


def _count_pairs(sizes: HostArray) -> int:
    """As a Python integer, whose products cannot overflow."""
    distinct, repeats = (part.tolist() for part in np.unique(sizes, return_counts=True))
    return int(sum(n * (n - 1) // 2 * times for n, times in zip(distinct, repeats, strict=True)))
