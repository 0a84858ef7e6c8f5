"""The sums of distances behind silhouettes, between sparse rows."""

from importlib import import_module

import numpy as np

from kmeans_xp._kernels.sparse.costs import accurate_costs, row_batches
from kmeans_xp._kernels.sparse.points import Points
from kmeans_xp._runtime.arrays import HostArray
from kmeans_xp._runtime.memory import batches, floats, how_many
from kmeans_xp._runtime.metric import EUCLIDEAN
from kmeans_xp._runtime.plan import Plan
from kmeans_xp._runtime.sparse import SparseValues

# Targets made dense together. More would leave the cache, and fewer renumber columns too often.
_TARGETS = 128


def euclidean_sums(
    plan: Plan,
    values: SparseValues,
    groups: HostArray,
    n_groups: int,
    targets: SparseValues | None,
) -> HostArray:
    """A few targets at a time become dense points, in only the columns that they use."""
    is_mutual, targets = targets is None, values if targets is None else targets
    n_rows, sums = values.shape[0], np.zeros((targets.shape[0], n_groups))
    affordable = how_many(plan.block_bytes, floats(_TARGETS * targets.values_per_row))
    per_batch = min(_TARGETS, affordable)
    members = _members(groups, n_groups)
    for some in batches(targets.shape[0], per_batch):
        batch = targets[some, :]
        used = np.flatnonzero(batch.used_columns())
        # All other columns become one, in which every point is 0.
        numbers = np.full(values.n_features, len(used), np.int32)
        numbers[used] = np.arange(len(used))
        by_column = np.zeros((len(used) + 1, batch.shape[0]), batch.dtype)
        by_column[numbers[batch.columns[batch.stored]], batch.owners()] = batch.data[batch.stored]
        points = Points(plan, EUCLIDEAN, by_column.T, batch.squares)
        # Among the rows themselves, a distance to a later row serves that row too.
        first = some.start if is_mutual else 0
        for cut in row_batches(plan, n_rows - first, per_batch + values.values_per_row):
            rows = slice(first + cut.start, first + cut.stop)
            chunk = _renumbered(values[rows, :], numbers, len(used) + 1)
            costs = accurate_costs(plan, chunk, EUCLIDEAN, points)
            lengths = np.sqrt(costs, out=costs)
            sums[some] += (members[:, rows] @ lengths).T
            if is_mutual:
                later = max(rows.start, some.stop)
                sums[later : rows.stop] += lengths[later - rows.start :] @ members[:, some].T
    return sums


def _members(groups: HostArray, n_groups: int) -> HostArray:
    """The sparse (groups, rows) marks of who belongs where."""
    rows, labellings = np.nonzero(groups >= 0)
    cells, shape = (groups[rows, labellings], rows), (n_groups, len(groups))
    marks: HostArray = import_module("scipy.sparse").csc_array((np.ones(len(rows)), cells), shape)
    return marks


def _renumbered(values: SparseValues, numbers: HostArray, n_features: int) -> SparseValues:
    columns = numbers.take(values.columns[values.stored])
    return values.with_columns(columns, n_features)
