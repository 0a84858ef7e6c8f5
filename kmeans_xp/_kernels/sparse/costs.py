"""Costs of sparse rows at dense points, in float64: by products, and directly where those fail."""

from typing import NamedTuple

import numpy as np

from kmeans_xp._kernels.portable.distances import PIECE, piece_sums
from kmeans_xp._kernels.sparse.points import Points, embedded_squares, long_sums, scales_for
from kmeans_xp._runtime.arrays import HostArray
from kmeans_xp._runtime.block import Block
from kmeans_xp._runtime.dispatch import host_primitive
from kmeans_xp._runtime.memory import batches, floats, how_many
from kmeans_xp._runtime.metric import Metric
from kmeans_xp._runtime.plan import Plan
from kmeans_xp._runtime.sparse import SparseValues

# A product has lost too many digits of a cost below this share of the row's squared length.
_CANCELLED = 2.0**-10
# What is left of a point's squared length below this share is the rounding of the long sums.
NO_REST = 2.0**-92
# The share of its mass that a cluster is taken to keep when its only row leaves.
LEAST_LEFT = 2.0**-20


class Ranks(NamedTuple):
    labels: HostArray
    best: HostArray
    second: HostArray


@host_primitive
def product_costs(plan: Plan, values: SparseValues, metric: Metric, points: Points) -> HostArray:
    """The (rows, points) costs, as |row|^2 + |point|^2 - 2 row . point."""
    values, by_column = points.facing(values)
    data = values.data[values.stored].astype(np.float64, copy=False)
    costs: HostArray = values.matrix(data) @ by_column
    costs *= -2 * points.scales
    costs *= scales_for(metric, values.squares)[:, None]
    costs += points.squares
    costs += embedded_squares(metric, values.squares)[:, None]
    return costs


@host_primitive
def product_ranks(plan: Plan, values: SparseValues, metric: Metric, points: Points) -> Ranks:
    """The two least `product_costs` of each row."""
    values, by_column = points.facing(values)
    wide = Points(plan, metric, by_column.astype(np.float64, copy=False).T, points.raw_squares)

    def of_chunk(rows: slice) -> Ranks:
        costs = product_costs(plan, values[rows, :], metric, wide)
        own = np.arange(len(costs)), costs.argmin(axis=1)
        best, costs[own] = costs[own], np.inf
        return Ranks(own[1].astype(np.int32), best, costs.min(axis=1))

    row_bytes = floats(len(points.values) + values.values_per_row)
    parts = zip(*plan.chunks(of_chunk, values.shape[0], row_bytes), strict=True)
    return Ranks(*map(np.concatenate, parts))


class Members(NamedTuple):
    labels: HostArray
    weights: HostArray
    masses: HostArray
    """For each cluster, the positive weight with which it holds its centre."""
    joining: float
    """The share of a row's weight that counts where it would join a cluster."""


@host_primitive
def least_rises(
    plan: Plan, values: SparseValues, metric: Metric, points: Points, members: Members
) -> tuple[HostArray, HostArray]:
    """The cluster to whose cost each row adds least, and that rise per unit of its weight.

    That is its cost times mass / (mass + weight), or in its own cluster mass / (mass - weight).
    """
    labels, least = np.empty(values.shape[0], np.int32), np.empty(values.shape[0])
    for rows in row_batches(plan, len(labels), 2 * len(members.masses)):
        is_own = members.labels[rows, None] == np.arange(len(members.masses))
        joint = members.masses + np.where(is_own, -1, members.joining) * members.weights[rows, None]
        rises = product_costs(plan, values[rows, :], metric, points)
        rises *= members.masses / np.maximum(joint, LEAST_LEFT * members.masses)
        labels[rows], least[rows] = rises.argmin(axis=1), rises.min(axis=1)
    return labels, least


@host_primitive
def direct_costs(
    plan: Plan,
    values: SparseValues,
    metric: Metric,
    points: Points,
    rows: HostArray,
    clusters: HostArray,
) -> HostArray:
    """The cost of each of `rows` at its one of `clusters`, right to the last few digits.

    Differences are taken where the row stores a value. The other columns add the rest of the
    point's squared length, which is found by subtracting long sums.
    """
    high, low = points.long_squares
    point_scales = points.exact_scales

    def of_chunk(pairs: slice) -> HostArray:
        chunk, own = values.take(rows[pairs]), clusters[pairs]
        owners, scales = chunk.owners(), point_scales[own]
        met = points.values[own[owners], chunk.columns].astype(np.float64)
        differences = chunk.data * scales_for(metric, chunk.squares)[owners] - met * scales[owners]
        covered = long_sums(met * met, owners, len(own))
        rest = (high[own] - covered.high) + (low[own] - covered.low)
        rest = np.where(rest > NO_REST * high[own], rest, 0) * scales * scales
        return np.asarray(rest + np.bincount(owners, differences * differences, len(own)))

    row_bytes = floats(values.values_per_row, copies=12)
    return np.concatenate(list(plan.chunks(of_chunk, len(rows), row_bytes)))


def accurate_costs(plan: Plan, values: SparseValues, metric: Metric, points: Points) -> HostArray:
    """The (rows, points) costs, for one batch of rows."""
    costs = product_costs(plan, values, metric, points)
    limits = _CANCELLED * embedded_squares(metric, values.squares)
    rows, clusters = np.divmod(np.flatnonzero(costs < limits[:, None]), costs.shape[1])
    if len(rows):
        costs[rows, clusters] = direct_costs(plan, values, metric, points, rows, clusters)
    return costs


def row_batches(plan: Plan, n_rows: int, n_points: int) -> list[slice]:
    """Whole pieces of rows whose costs, and what is made of those, fit the budget."""
    return batches(n_rows, PIECE * how_many(plan.block_bytes, floats(PIECE * n_points, copies=2)))


def distances(plan: Plan, values: SparseValues, metric: Metric, points: HostArray) -> HostArray:
    found, ready = (
        np.empty((values.shape[0], len(points)), values.dtype),
        Points(plan, metric, points),
    )
    for rows in row_batches(plan, *found.shape):
        found[rows] = metric.distance(np, accurate_costs(plan, values[rows, :], metric, ready))
    return found


def two_nearest(
    plan: Plan, values: SparseValues, metric: Metric, centers: HostArray
) -> tuple[HostArray, HostArray, HostArray]:
    points = Points(plan, metric, centers)
    labels, best, second = product_ranks(plan, values, metric, points)
    cancelled = np.flatnonzero(best < _CANCELLED * embedded_squares(metric, values.squares))
    for some in row_batches(plan, len(cancelled), len(centers) + values.values_per_row):
        rows = cancelled[some]
        costs = accurate_costs(plan, values.take(rows), metric, points)
        labels[rows] = costs.argmin(axis=1)
        own = np.arange(len(rows)), labels[rows]
        best[rows], costs[own] = costs[own], np.inf
        second[rows] = costs.min(axis=1)
    return labels, best.astype(values.dtype, copy=False), second.astype(values.dtype, copy=False)


def trial_costs(
    plan: Plan, block: Block, metric: Metric, points: HostArray, closest: HostArray | None
) -> tuple[HostArray, HostArray]:
    n_rows, ready = block.values.shape[0], Points(plan, metric, points)
    updated = np.full(n_rows, np.inf, block.values.dtype) if closest is None else closest.copy()
    sums = []
    for rows in row_batches(plan, n_rows, len(points)):
        values, weights, *_ = block.cut(rows)
        costs = np.ascontiguousarray(accurate_costs(plan, values, metric, ready).T)
        updated[rows] = np.minimum(updated[rows], costs[0])
        np.minimum(costs, updated[rows], out=costs)
        sums.append(piece_sums(plan, costs if weights is None else costs * weights))
    return updated, np.concatenate(sums, axis=1)


def own_costs(
    plan: Plan, values: SparseValues, metric: Metric, centers: HostArray, labels: HostArray
) -> HostArray:
    rows = np.arange(values.shape[0])
    return direct_costs(plan, values, metric, Points(plan, metric, centers), rows, labels)
