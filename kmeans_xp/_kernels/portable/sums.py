"""Sums over rows whose labels are known, in the device's widest type."""

from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import Any

from kmeans_xp._runtime.arrays import Array
from kmeans_xp._runtime.block import Block
from kmeans_xp._runtime.dispatch import primitive
from kmeans_xp._runtime.memory import floats, one_hot
from kmeans_xp._runtime.metric import Metric
from kmeans_xp._runtime.plan import Plan


@dataclass(frozen=True, slots=True)
class ClusterStats:
    """Wide sums for each cluster, in one table so that they add up in one operation."""

    table: Array
    """(clusters, features + 3), with its columns in the order of the properties."""
    observed: Array | None = None
    """Under `Metric.missing`, (clusters, features): the weight of the rows that have each cell."""

    @staticmethod
    def zeros(
        plan: Plan, n_clusters: int, n_features: int, missing: bool = False
    ) -> "ClusterStats":
        full, wide = plan.device.full, plan.device.wide
        observed = full((n_clusters, n_features), 0, wide) if missing else None
        return ClusterStats(full((n_clusters, n_features + 3), 0, wide), observed)

    @property
    def sums(self) -> Array:
        """The weighted sums of (row - anchor)."""
        return self.table[:, :-3]

    @property
    def sizes(self) -> Array:
        """Rows, whatever their weights."""
        return self.table[:, -3]

    @property
    def weights(self) -> Array:
        return self.table[:, -2]

    @property
    def costs(self) -> Array:
        """The weighted cost of the rows at the anchor."""
        return self.table[:, -1]

    @property
    def column_weights(self) -> Array:
        """The weight behind each of `sums`, in a shape that broadcasts against them."""
        return self.table[:, -2:-1] if self.observed is None else self.observed

    def shifts(self, xp: Any) -> Array:
        """From each anchor to its cluster's mean; about 0 where no weight lies behind it."""
        weights = self.column_weights
        return self.sums / xp.where(weights > 0, weights, 1.0)

    def pooled_means(self, xp: Any, means: Array, weights: Array, anchors: Array) -> Array:
        """The means of these rows and of earlier ones at `means`, which together have `weights`."""
        sums = self.sums
        if anchors is not means:
            sums = sums + self.weights[:, None] * (anchors - means)
        return means + sums / xp.where(weights > 0, weights, 1.0)[:, None]

    def __add__(self, other: "ClusterStats") -> "ClusterStats":
        observed = None if self.observed is None else self.observed + other.observed
        return ClusterStats(self.table + other.table, observed)

    def __sub__(self, other: "ClusterStats") -> "ClusterStats":
        observed = None if self.observed is None else self.observed - other.observed
        return ClusterStats(self.table - other.table, observed)


@primitive
def cluster_stats(
    plan: Plan, block: Block, metric: Metric, anchors: Array, labels: Array
) -> ClusterStats:
    """The sums over each cluster's rows.

    Anchors are wide, embedded points, one near each cluster, so that an offset costs no digits.
    Rows labelled -1 belong to no cluster.
    """
    return net_stats(plan, block, metric, anchors, labels, labels.shape[0])


def net_stats(
    plan: Plan, block: Block, metric: Metric, anchors: Array, labels: Array, n_added: int
) -> ClusterStats:
    """The sums over the first `n_added` rows, less those over the rest."""
    xp = plan.xp
    n_clusters, n_features = anchors.shape
    clusters = plan.device.arange(n_clusters, labels.dtype)[:, None]

    def of_chunk(rows: slice) -> Array:
        values, weights, *_ = block.cut(rows)
        offsets = _offsets(plan, metric, values, anchors, labels[rows] % n_clusters)
        costs = metric.cost(xp, offsets)[:, None]
        if metric.missing:
            is_observed = ~xp.isnan(offsets)
            offsets = xp.where(is_observed, offsets, 0.0)
        signs = plan.device.full(costs.shape, 1, costs.dtype)
        if rows.stop > n_added:
            is_added = plan.device.arange(costs.shape[0])[:, None] < n_added - rows.start
            signs = xp.where(is_added, signs, -1.0)
        shares = signs if weights is None else signs * weights[:, None]
        if weights is None and rows.stop <= n_added:
            columns = [offsets, signs, signs, costs]
        else:
            columns = [offsets * shares, signs, shares, costs * shares]
        if metric.missing:
            columns.append(xp.where(is_observed, shares, 0.0))
        return sum_by_label(plan, labels[rows], clusters, xp.concat(columns, axis=1))

    row_bytes = one_hot(n_clusters) + floats(n_features, copies=7 if metric.missing else 4)
    table = reduce(add, plan.chunks(of_chunk, labels.shape[0], row_bytes))
    if metric.missing:
        return ClusterStats(table[:, :-n_features], table[:, -n_features:])
    return ClusterStats(table)


@primitive
def label_sums(plan: Plan, masses: Array, labels: Array, n_clusters: int) -> Array:
    """The sum of the wide `masses` of each cluster."""
    clusters = plan.device.arange(n_clusters, labels.dtype)[:, None]

    def of_chunk(rows: slice) -> Array:
        return sum_by_label(plan, labels[rows], clusters, masses[rows][:, None])[:, 0]

    return reduce(add, plan.chunks(of_chunk, labels.shape[0], one_hot(n_clusters)))


def sum_by_label(plan: Plan, labels: Array, clusters: Array, terms: Array) -> Array:
    """Sum rows of `terms` by a one-hot product. `clusters` is the column 0, 1, 2 and so on."""
    xp, (n_rows, n_terms) = plan.xp, terms.shape
    slab = plan.slab_rows(clusters.shape[0] * n_terms)
    n_slabs = n_rows // slab if slab > 1 else 0
    whole = n_slabs * slab
    if whole == 0:
        return xp.astype(labels == clusters, terms.dtype) @ terms
    members = xp.astype(xp.reshape(labels[:whole], (n_slabs, 1, slab)) == clusters, terms.dtype)
    sums = xp.sum(members @ xp.reshape(terms[:whole, :], (n_slabs, slab, n_terms)), axis=0)
    return sums + sum_by_label(plan, labels[whole:], clusters, terms[whole:, :])


@primitive
def own_costs(plan: Plan, values: Array, metric: Metric, centers: Array, labels: Array) -> Array:
    """Each row's cost at its own centre, by wide direct differences."""
    xp = plan.xp
    n_rows, n_features = values.shape
    anchors = metric.embed(xp, plan.device.put(centers, plan.device.wide))

    def of_chunk(rows: slice) -> Array:
        return metric.cost(xp, _offsets(plan, metric, values[rows, :], anchors, labels[rows]))

    return plan.device.join(plan.chunks(of_chunk, n_rows, floats(n_features, copies=4)), n_rows)


def _offsets(plan: Plan, metric: Metric, values: Array, anchors: Array, labels: Array) -> Array:
    points = metric.embed(plan.xp, plan.device.put(values, plan.device.wide))
    return points - plan.device.take_rows(anchors, labels)
