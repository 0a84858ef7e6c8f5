"""Sums of distances from some rows to every cluster, under several labellings at once."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import accumulate
from operator import add, iadd
from typing import TypeAlias

import numpy as np

from kmeans_xp._blocks.rows import Rows
from kmeans_xp._kernels.portable.distances import distances, split_missing
from kmeans_xp._kernels.portable.silhouette import euclidean_sums, manhattan_sums
from kmeans_xp._kernels.portable.sums import cluster_stats
from kmeans_xp._runtime.arrays import Array
from kmeans_xp._runtime.block import Block
from kmeans_xp._runtime.memory import batches, floats, how_many
from kmeans_xp._runtime.metric import EUCLIDEAN, Metric
from kmeans_xp._runtime.plan import Plan
from kmeans_xp._runtime.sparse import SparseValues
from kmeans_xp.metrics._scatter import Labelling, scatter_of

FindSums: TypeAlias = Callable[[Array], Array]
"""From some rows, the wide (rows, clusters) sums: one labelling's clusters after another's."""

# A matrix of distances has at most this many columns, so that a useful number of rows fits.
_MOST_TARGETS = 512


def needs_matrix(rows: Rows, metric: Metric) -> bool:
    """Whether distances must be written out, since the fused sums take no weights and no NaN."""
    return not metric.unit and (rows.weighted or metric.missing)


def sums_finder(rows: Rows, metric: Metric, labellings: Sequence[Labelling]) -> FindSums:
    if metric.unit:
        return _cosine_sums(rows, metric, labellings)
    counts = [len(labelling.sizes) for labelling in labellings]
    task = _sums_by_matrix if needs_matrix(rows, metric) else _fused_sums
    labels = [labelling.labels for labelling in labellings]
    return lambda targets: rows.total(partial(task, metric, counts, targets), add, *labels)


def mutual_sums(
    plan: Plan,
    metric: Metric,
    counts: list[int],
    values: Array,
    labels: Sequence[Array],
    targets: Array | None = None,
) -> Array:
    """From `targets`, or from the rows themselves, to labellings of these `counts` of clusters."""
    firsts = accumulate(counts, initial=0)
    groups = plan.xp.stack(
        [own + first for own, first in zip(labels, firsts, strict=False)], axis=1
    )
    add_up = euclidean_sums if metric.squared else manhattan_sums
    return add_up(plan, values, groups, sum(counts), targets)


def _fused_sums(
    metric: Metric, counts: list[int], targets: Array, plan: Plan, block: Block, *labels: Array
) -> Array:
    n_rows, width = block.values.shape[0], getattr(block.values, "values_per_row", targets.shape[1])
    row_bytes = floats(width, copies=2) + floats(len(labels), copies=3) + floats(16)
    cuts = batches(n_rows, how_many(plan.budget // 4, row_bytes))
    parts = ((block.values[cut, :], [own[cut] for own in labels]) for cut in cuts)
    return reduce(iadd, (mutual_sums(plan, metric, counts, *part, targets) for part in parts))


def _sums_by_matrix(
    metric: Metric, counts: list[int], targets: Array, plan: Plan, block: Block, *labels: Array
) -> Array:
    """A row's distances to the targets are its columns, which add up by cluster as any do."""
    xp, device = plan.xp, plan.device
    n_features, is_sparse = targets.shape[1], isinstance(targets, SparseValues)
    measure = _distances_with_gaps if metric.missing else distances

    def of_part(points: Array, cut: slice) -> Array:
        values, weights, *_ = block.cut(cut)
        found = Block(measure(plan, values, metric, points), weights)
        zeros = device.full((max(counts), points.shape[0]), 0, device.wide)
        return xp.concat(
            [
                cluster_stats(plan, found, EUCLIDEAN, zeros[:count, :], own[cut]).sums
                for count, own in zip(counts, labels, strict=True)
            ]
        )

    def of_targets(some: slice) -> Array:
        points = targets[some, :].dense() if is_sparse else targets[some, :]
        step = how_many(plan.block_bytes, floats(points.shape[0] + n_features * (not is_sparse)))
        cuts = batches(block.values.shape[0], step)
        return reduce(add, map(partial(of_part, points), cuts)).T

    most = min(_MOST_TARGETS, how_many(plan.budget // 8, floats(n_features)))
    return xp.concat([of_targets(some) for some in batches(targets.shape[0], most)])


def _distances_with_gaps(plan: Plan, values: Array, metric: Metric, targets: Array) -> Array:
    """Over the columns that both rows have, scaled up to all columns (Dixon, 1979).

    Rows with no column in common are measured as if their gaps held the columns' means.
    """
    xp, device = plan.xp, plan.device
    means = device.put(metric.column_means, device.wide)
    rows, points = (device.put(each, device.wide) - means for each in (values, targets))
    points, point_has = split_missing(xp, points)
    costs = distances(plan, rows, metric, points) ** (1 + metric.squared)
    rows, row_has = split_missing(xp, rows)
    # Take off what the rows' cells cost against the means that stood in for the targets' gaps.
    shared_costs = costs - (xp.abs(rows) ** (1 + metric.squared)) @ (1 - point_has).T
    shares = row_has @ (point_has.T / values.shape[1])
    if float(xp.min(shares)) == 0:
        shared_costs = xp.where(shares == 0, costs + metric.cost(xp, points), shared_costs)
        shares = xp.where(shares == 0, 1.0, shares)
    return metric.length(xp, xp.abs(shared_costs) / shares)


def _cosine_sums(rows: Rows, metric: Metric, labellings: Sequence[Labelling]) -> FindSums:
    """With no pairs: 1 - cos is linear in each direction, so a cluster's mean stands for it."""
    plan, xp, device = rows.plan, rows.plan.xp, rows.plan.device
    scatters = [scatter_of(rows, metric, labelling) for labelling in labellings]
    means = np.concatenate([scatter.means for scatter in scatters])
    weights = np.concatenate([labelling.weights for labelling in labellings])
    lengths = np.linalg.norm(means, axis=1)
    least = np.concatenate([scatter.spreads for scatter in scatters]) / (1 + lengths)
    # Directions that differ by rounding alone are one direction.
    negligible = weights * (8 * float(np.finfo(device.wide_name).eps)) ** 2
    points, slopes, least, negligible = (
        device.put(each, device.wide) for each in (means, weights * lengths, least, negligible)
    )

    def find_sums(targets: Array) -> Array:
        sums = distances(plan, device.put(targets, device.wide), metric, points) * slopes + least
        return xp.where(sums > negligible, sums, 0.0)

    return find_sums
