"""The assignment step for sparse rows, and the sums over their clusters."""

from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from typing import Any, NamedTuple, cast

import numpy as np

from kmeans_xp._kernels.portable.assignment import Assignment, Centers, Changes
from kmeans_xp._kernels.portable.sums import ClusterStats
from kmeans_xp._kernels.sparse.costs import direct_costs
from kmeans_xp._kernels.sparse.labels import nearest_points
from kmeans_xp._kernels.sparse.points import Points, scales_for
from kmeans_xp._runtime.arrays import HostArray
from kmeans_xp._runtime.block import Block
from kmeans_xp._runtime.dispatch import OfSparseRows, host_primitive
from kmeans_xp._runtime.memory import batches, floats, how_many
from kmeans_xp._runtime.metric import EUCLIDEAN, Metric
from kmeans_xp._runtime.plan import Plan
from kmeans_xp._runtime.sparse import SparseValues


class Moves(NamedTuple):
    """Rows that join clusters or leave them."""

    rows: HostArray
    clusters: HostArray
    signs: HostArray
    """1 for joining, and -1 for leaving."""
    shares: HostArray
    """The signs times the rows' weights."""

    @staticmethod
    def between(block: Block, before: HostArray | None, after: HostArray) -> "Moves":
        rows = np.flatnonzero(after >= 0 if before is None else before != after)
        clusters, signs = after[rows], np.ones(len(rows))
        if before is not None:
            clusters, signs = np.append(clusters, before[rows]), np.append(signs, -signs)
            rows = np.append(rows, rows)
        shares = signs if block.weights is None else signs * block.weights[rows]
        return Moves(rows, clusters, signs, shares)


class LateStats:
    """Passes for a `ClusterStats`, but fills that dense table only if someone asks for it."""

    dense: Any

    def __getattr__(self, name: str) -> Any:
        if name == "dense":
            raise AttributeError(name)
        return getattr(self.dense, name)

    def __add__(self, other: Any) -> Any:
        return self.dense + other

    def __sub__(self, other: Any) -> Any:
        return self.dense - other


@dataclass(frozen=True)
class MovedStats(LateStats):
    """What some moves add to the sums. The update's Numba twin reads the moves themselves."""

    plan: Plan
    values: SparseValues
    metric: Metric
    anchors: HostArray
    moves: Moves
    points: Points | None = None
    """The centres that caused the moves, if they are at hand."""

    @cached_property
    def sizes(self) -> HostArray:
        return self._by_cluster(self.moves.signs)

    @cached_property
    def weights(self) -> HostArray:
        return self._by_cluster(self.moves.shares)

    @cached_property
    def costs(self) -> HostArray:
        rows, clusters, _, shares = self.moves
        if len(rows) == 0:
            return self.weights
        anchors = self.points
        if self.metric.unit or anchors is None or anchors.values is not self.anchors:
            anchors = Points(self.plan, EUCLIDEAN, self.anchors)  # They count as they stand.
        costs = direct_costs(self.plan, self.values, self.metric, anchors, rows, clusters)
        return self._by_cluster(shares * costs)

    @cached_property
    def dense(self) -> ClusterStats:
        table = np.zeros((len(self.anchors), self.values.n_features + 3))
        if len(self.moves.rows):
            table[:, -3:] = np.transpose([self.sizes, self.weights, self.costs])
            sum_offsets(self.plan, self.values, self.metric, self.anchors, self.moves, table)
        return ClusterStats(table)

    def pooled_means(self, xp: Any, means: HostArray, weights: HostArray, _: object) -> HostArray:
        """The earlier means shrink, in one pass, and the stored values are added to them."""
        rows, clusters, _, shares = self.moves
        divisors, values = np.where(weights > 0, weights, 1.0), self.values.take(rows)
        pooled: HostArray = np.multiply(means, (1 - self.weights / divisors)[:, None], order="C")
        pulls = shares * scales_for(self.metric, values.squares) / divisors[clusters]
        owners, starts = values.owners(), clusters.astype(np.int64) * values.n_features
        np.add.at(pooled.ravel(), starts[owners] + values.columns, pulls[owners] * values.data)
        return pooled

    def _by_cluster(self, terms: HostArray) -> HostArray:
        return np.bincount(self.moves.clusters, terms, len(self.anchors))


class SparseChanges(Changes, OfSparseRows):
    """Its `stats` are `MovedStats`."""


@host_primitive
def sum_offsets(
    plan: Plan,
    values: SparseValues,
    metric: Metric,
    anchors: HostArray,
    moves: Moves,
    table: HostArray,
) -> None:
    """Add each move's share of (row - anchor) to the first columns of its cluster in `table`.

    Stored values are measured from the anchor, so that an offset costs no digits. The anchor is
    then taken off once for all the rows that lack the column.
    """
    sparse, sums = import_module("scipy.sparse"), table[:, : values.n_features]
    batch = how_many(plan.budget // 2, floats(values.values_per_row, copies=8))
    for some in batches(len(moves.rows), batch):
        chunk, clusters = values.take(moves.rows[some]), moves.clusters[some]
        owners, cells = chunk.owners(), (clusters, np.arange(len(clusters)))
        members = sparse.csr_array((moves.shares[some], cells), (len(anchors), len(clusters)))
        offsets = chunk.data * scales_for(metric, chunk.squares)[owners]
        offsets -= anchors[clusters[owners], chunk.columns]
        lacking = (members @ chunk.matrix(np.ones(len(owners)))).toarray()
        lacking -= (members @ np.ones(len(clusters)))[:, None]
        lacking *= anchors
        sums += lacking
        sums += (members @ chunk.matrix(offsets)).toarray(out=lacking)


def cluster_stats(
    plan: Plan, block: Block, metric: Metric, anchors: HostArray, labels: HostArray
) -> ClusterStats:
    moves = Moves.between(block, None, labels)
    return MovedStats(plan, block.values, metric, anchors, moves).dense


def relabelled(
    plan: Plan,
    block: Block,
    metric: Metric,
    anchors: HostArray,
    before: HostArray | None,
    after: HostArray,
    points: Points | None = None,
) -> Changes:
    moves = Moves.between(block, before, after)
    stats = MovedStats(plan, block.values, metric, anchors, moves, points)
    return SparseChanges(cast(ClusterStats, stats), np.array([np.count_nonzero(moves.shares > 0)]))


def assign_rows(
    plan: Plan,
    block: Block,
    metric: Metric,
    centers: Centers,
    anchors: HostArray,
    before: Assignment | None,
) -> tuple[Assignment, Changes]:
    """Every row is measured: among so many columns, bounds would skip hardly any."""
    points = Points(plan, metric, centers.values, getattr(centers, "squares", None))
    labels = nearest_points(plan, block.values, metric, points)
    earlier = None if before is None else before.labels
    return Assignment(labels), relabelled(plan, block, metric, anchors, earlier, labels, points)
