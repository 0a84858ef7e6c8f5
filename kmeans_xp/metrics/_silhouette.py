"""Exact silhouettes of some rows or all, under several labellings at once."""

import math
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from kmeans_xp._blocks.rows import Rows
from kmeans_xp._runtime.arrays import Array, HostArray
from kmeans_xp._runtime.block import Block
from kmeans_xp._runtime.memory import batches, floats, how_many
from kmeans_xp._runtime.metric import Metric
from kmeans_xp._runtime.plan import Plan
from kmeans_xp.metrics._distance_sums import mutual_sums, needs_matrix, sums_finder
from kmeans_xp.metrics._inputs import Labelled, check_comparable, open_labelled
from kmeans_xp.metrics._scatter import Labelling


def silhouette_samples(
    X: Any,
    labels: Any,
    *,
    metric: str | None = None,
    sample_weight: Any = None,
    missing: str = "raise",
) -> Array:
    """Each row's exact silhouette, (b - a) / max(a, b), from -1 to 1.

    a is the row's mean distance to the other rows of its cluster, and b the least of its mean
    distances to the other clusters. A row that is alone in its cluster scores 0.

    Parameters
    ----------
    X : table of shape (n_samples, n_features)
    labels : n_samples labels with 2 to n_samples - 1 distinct values, or a fitted model
        A model labels the rows, and its metric, scaling and rule for missing cells apply.
    metric : {"euclidean", "manhattan", "cosine"}, default=None
        None is the model's, and otherwise Euclidean.
    sample_weight : array of shape (n_samples,), default=None
        A row of weight w counts as w copies of it. Weights that average under 1 are scaled up.
    missing : {"raise", "ignore"}, default="raise"
        "ignore" measures two rows on the columns that both have, scaled up to all columns.

    Returns
    -------
    array of shape (n_samples,), in the library and on the device of `X`
        NaN for a row that has no weight, no value, or under the cosine metric no direction.

    References
    ----------
    Rousseeuw, "Silhouettes: a graphical aid to the interpretation and validation of cluster
    analysis", 1987.

    Examples
    --------
    >>> silhouette_samples([[0], [2], [9]], [5, 5, 40]).round(3).tolist()
    [0.778, 0.714, 0.0]
    """
    with open_labelled(X, labels, metric, sample_weight, missing, pairs=True) as opened:
        return silhouette_of_each(opened)


def silhouette_of_each(opened: Labelled) -> Array:
    rows, xp, device = opened.rows, opened.rows.plan.xp, opened.rows.plan.device
    check_comparable(opened.labelling)
    pieces = (
        found[:, 0] if weights is None else xp.where(weights > 0, found[:, 0], math.nan)
        for found, weights in silhouettes(rows, opened.metric, [opened.labelling])
    )
    joined = device.join((device.put(piece, rows.dtype) for piece in pieces), rows.n_rows)
    return rows.join(rows.split(joined))


def silhouettes(
    rows: Rows, metric: Metric, labellings: Sequence[Labelling], numbers: HostArray | None = None
) -> Iterator[tuple[Array, Array | None]]:
    """Yield wide (rows, labellings) silhouettes and the rows' weights, batch by batch.

    They are those of the numbered rows, or of all.
    """
    plan, counts = rows.plan, [len(labelling.sizes) for labelling in labellings]
    n_targets = rows.n_rows if numbers is None else len(numbers)
    # A target has a few copies of its row and of its sums, and each block returns one more.
    row_bytes = floats(rows.values_per_row + sum(counts) + len(counts), copies=3) + floats(16)
    is_fused = not metric.unit and not needs_matrix(rows, metric)
    if is_fused and numbers is None and n_targets * row_bytes <= plan.budget * 3 // 4:
        # Each pair then serves both its rows.
        blocks = rows.map(_rows_and_labels, *(labelling.labels for labelling in labellings))
        values, *labels = (plan.device.join(part, n_targets) for part in zip(*blocks, strict=True))
        sums = mutual_sums(plan, metric, counts, values, labels)
        yield _from_sums(plan, sums, labellings, labels, None), None
        return
    find_sums = sums_finder(rows, metric, labellings)
    row_bytes += row_bytes if metric.unit else floats(sum(counts), copies=len(rows.edges))
    for some in batches(n_targets, how_many(plan.budget // 2, row_bytes)):
        chosen = np.arange(some.start, some.stop) if numbers is None else numbers[some]
        labels = [rows.pick(labelling.labels, chosen) for labelling in labellings]
        values, weights, *_ = rows.take(chosen)
        yield _from_sums(plan, find_sums(values), labellings, labels, weights), weights


def _rows_and_labels(plan: Plan, block: Block, *labels: Array) -> tuple[Array, ...]:
    return block.values, *labels


def _from_sums(
    plan: Plan,
    sums: Array,
    labellings: Sequence[Labelling],
    labels: Sequence[Array],
    weights: Array | None,
) -> Array:
    xp, device, n_rows = plan.xp, plan.device, sums.shape[0]

    def of_labelling(labelling: Labelling, own_labels: Array, first: int) -> Array:
        k = len(labelling.sizes)
        clusters, totals = device.arange(k, xp.int32), device.put(labelling.weights, device.wide)
        empty = totals == 0
        divisors = xp.where(empty, 1.0, totals)

        def of_chunk(rows: slice) -> Array:
            some, is_own = sums[rows, first : first + k], own_labels[rows][:, None] == clusters
            itself = 1.0 if weights is None else xp.clip(weights[rows], max=labelling.row_weight)
            fellows = xp.take(totals, own_labels[rows]) - itself
            own = xp.sum(xp.where(is_own, some, 0.0), axis=1) / xp.where(fellows > 0, fellows, 1.0)
            other = xp.min(xp.where(is_own | empty, math.inf, some / divisors), axis=1)
            larger = xp.maximum(own, other)
            return xp.where(fellows > 0, other - own, 0.0) / xp.where(larger > 0, larger, 1.0)

        return device.join(plan.chunks(of_chunk, n_rows, floats(k + 2, copies=4)), n_rows)

    firsts = accumulate((len(labelling.sizes) for labelling in labellings), initial=0)
    return xp.stack(list(map(of_labelling, labellings, labels, firsts)), axis=1)
