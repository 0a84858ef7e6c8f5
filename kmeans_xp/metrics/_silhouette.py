"""Exact silhouettes of some rows or all, under several labellings at once."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from itertools import pairwise
from operator import add, iadd
from typing import Any, TypeAlias

import numpy as np

from kmeans_xp._blocks.rows import Rows
from kmeans_xp._kernels.portable.distances import distances
from kmeans_xp._kernels.portable.silhouette import euclidean_sums, manhattan_sums
from kmeans_xp._runtime.arrays import Array, HostArray, to_host
from kmeans_xp._runtime.block import Block
from kmeans_xp._runtime.metric import EUCLIDEAN, Metric, find_metric
from kmeans_xp._runtime.plan import Plan
from kmeans_xp.metrics._inputs import check_comparable, open_labelled
from kmeans_xp.metrics._scatter import Labelling, scatter_of

_FindSums: TypeAlias = Callable[[Array, Sequence[Array]], Array]
"""From some rows, given with their labels, the sums of distances to every cluster."""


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


def silhouettes(
    rows: Rows, metric: Metric, labellings: Sequence[Labelling], numbers: HostArray | None = None
) -> Iterator[Array]:
    """Yield wide (rows, labellings) silhouettes, for batches of the numbered rows or of all."""
    plan = rows.plan
    edges = [0, *np.cumsum([len(labelling.sizes) for labelling in labellings]).tolist()]
    n_targets = rows.n_rows if numbers is None else len(numbers)
    # A target has a few copies of its row and of its sums, and each block returns one more.
    row_bytes = 24 * (rows.n_features + edges[-1] + len(labellings)) + 128
    find_sums: _FindSums
    if numbers is None and not metric.unit and n_targets * row_bytes <= plan.budget * 3 // 4:
        batch, find_sums = n_targets, partial(_mutual_sums, metric, edges, plan)
    elif metric.unit:
        batch, find_sums = plan.budget // 4 // row_bytes, _cosine_sums(rows, metric, labellings)
    else:
        batch = plan.budget // 2 // (row_bytes + 8 * edges[-1] * len(rows.edges))
        find_sums = partial(_sums_over_blocks, metric, edges, rows, labellings)
    for first in range(0, n_targets, batch := max(batch, 1)):
        stop = min(first + batch, n_targets)
        chosen = np.arange(first, stop) if numbers is None else numbers[first:stop]
        labels = [rows.pick(labelling.labels, chosen) for labelling in labellings]
        sums = find_sums(rows.take(chosen).values, labels)
        columns = [
            _from_sums(plan, sums[:, start:end], own, labelling.sizes)
            for (start, end), own, labelling in zip(
                pairwise(edges), labels, labellings, strict=True
            )
        ]
        del sums
        yield plan.xp.stack(columns, axis=1)


def mean_silhouettes(rows: Rows, metric: Metric, labellings: Sequence[Labelling]) -> HostArray:
    batches = silhouettes(rows, metric, labellings)
    sums = [to_host(rows.plan.xp.sum(batch, axis=0)) for batch in batches]
    return np.asarray(np.sum(sums, axis=0, dtype=np.float64) / rows.n_rows)


def _from_sums(plan: Plan, sums: Array, labels: Array, host_sizes: HostArray) -> Array:
    xp, device = plan.xp, plan.device
    clusters = device.arange(len(host_sizes), labels.dtype)
    sizes = device.put(host_sizes.astype(np.float64), device.wide)
    empty, divisors = sizes == 0, xp.clip(sizes, min=1.0)

    def of_chunk(rows: slice) -> Array:
        is_own, fellows = labels[rows][:, None] == clusters, xp.take(sizes, labels[rows]) - 1
        own = xp.sum(xp.where(is_own, sums[rows, :], 0.0), axis=1) / xp.clip(fellows, min=1.0)
        other = xp.min(xp.where(is_own | empty, math.inf, sums[rows, :] / divisors), axis=1)
        larger = xp.maximum(own, other)
        return xp.where(fellows > 0, other - own, 0.0) / xp.where(larger > 0, larger, 1.0)

    n_rows = labels.shape[0]
    return device.join(plan.chunks(of_chunk, n_rows, 32 * len(host_sizes) + 64), n_rows)


def _mutual_sums(
    metric: Metric,
    edges: list[int],
    plan: Plan,
    values: Array,
    labels: Sequence[Array],
    targets: Array | None = None,
) -> Array:
    """From `targets`, or from the rows themselves, to each cluster of each labelling."""
    groups = plan.xp.stack([own + first for own, first in zip(labels, edges, strict=False)], axis=1)
    add_up = euclidean_sums if metric.squared else manhattan_sums
    return add_up(plan, values, groups, edges[-1], targets)


def _sums_over_blocks(
    metric: Metric,
    edges: list[int],
    rows: Rows,
    labellings: Sequence[Labelling],
    targets: Array,
    _: Sequence[Array],
) -> Array:
    def of_block(plan: Plan, block: Block, *labels: Array) -> Array:
        n_rows, n_features = block.values.shape
        step = max(1, plan.budget // 4 // (16 * n_features + 24 * len(labels) + 128))
        cuts = (slice(first, min(first + step, n_rows)) for first in range(0, n_rows, step))
        parts = ((block.values[cut, :], [own[cut] for own in labels]) for cut in cuts)
        return reduce(iadd, (_mutual_sums(metric, edges, plan, *part, targets) for part in parts))

    return reduce(add, rows.map(of_block, *(labelling.labels for labelling in labellings)))


def _cosine_sums(rows: Rows, metric: Metric, labellings: Sequence[Labelling]) -> _FindSums:
    """With no pairs: 1 - cos is half a squared distance, and those add up about a mean."""
    plan, xp, device = rows.plan, rows.plan.xp, rows.plan.device
    scatters = [scatter_of(rows, labelling, metric) for labelling in labellings]
    means = xp.concat([scatter.means for scatter in scatters])
    sizes = xp.concat([scatter.weights for scatter in scatters])
    spreads = xp.concat([scatter.spreads for scatter in scatters])
    # Directions that differ by rounding alone are one direction.
    negligible = sizes * (8 * float(xp.finfo(device.wide).eps)) ** 2

    def find_sums(targets: Array, _: Sequence[Array]) -> Array:
        directions = metric.embed(xp, device.put(targets, device.wide))
        sums = distances(plan, directions, EUCLIDEAN, means) ** 2 * sizes + spreads
        return xp.where(sums > negligible, metric.objective(sums), 0.0)

    return find_sums
