"""Costs from every row to every one of a few points, accurate at any offset."""

import math
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from kmeans_xp._runtime.arrays import Array
from kmeans_xp._runtime.block import Block
from kmeans_xp._runtime.dispatch import primitive
from kmeans_xp._runtime.metric import Metric
from kmeans_xp._runtime.plan import Plan

R = TypeVar("R")

# Rows are drawn in two steps: a piece of this many rows, then a row of that piece.
PIECE = 128
# Up to this many differences, taking them all is quicker than any shortcut.
FEW_DIFFERENCES = 8192


@primitive
def distances(plan: Plan, values: Array, metric: Metric, points: Array) -> Array:
    """The (rows, points) matrix of distances."""
    chunks = map_costs(plan, values, metric, points, lambda _, c: metric.distance(plan.xp, c).T)
    return plan.device.join(chunks, values.shape[0])


@primitive
def two_nearest(
    plan: Plan, values: Array, metric: Metric, centers: Array
) -> tuple[Array, Array, Array]:
    """Each row's nearest centre, its cost, and the runner-up's. Close calls go either way."""
    xp = plan.xp
    clusters = plan.device.arange(centers.shape[0])[:, None]

    def rank(_: slice, costs: Array) -> tuple[Array, Array, Array]:
        labels = xp.argmin(costs, axis=0)
        others = xp.where(labels == clusters, math.inf, costs)
        return xp.astype(labels, xp.int32), xp.min(costs, axis=0), xp.min(others, axis=0)

    parts = zip(*map_costs(plan, values, metric, centers, rank), strict=True)
    labels, best, second = (xp.concat(part) for part in parts)
    return labels, best, second


@primitive
def trial_costs(
    plan: Plan, block: Block, metric: Metric, points: Array, closest: Array | None
) -> tuple[Array, Array]:
    """One pass of k-means++: accept `points[0]` as a centre, and try each of `points`.

    `closest` holds each row's cost at its nearest centre so far, and may be overwritten.
    Returns its new value, and the weighted cost of each piece were each point a centre too.
    """
    xp, device = plan.xp, plan.device
    n_rows = block.values.shape[0]

    def of_chunk(rows: slice) -> tuple[Array, Array]:
        rows = slice(rows.start * PIECE, min(rows.stop * PIECE, n_rows))
        values, weights, *_ = block.cut(rows)
        costs = pair_costs(plan, values, metric, points)
        updated = costs[0, :] if closest is None else xp.minimum(costs[0, :], closest[rows])
        tried = device.put(xp.minimum(costs, updated), device.wide)
        return updated, piece_sums(plan, tried if weights is None else tried * weights)

    row_bytes = PIECE * pair_bytes(plan, metric, points)
    updated, sums = zip(*plan.chunks(of_chunk, -(-n_rows // PIECE), row_bytes), strict=True)
    return xp.concat(updated), xp.concat(sums, axis=1)


def piece_sums(plan: Plan, masses: Array, piece: int = PIECE) -> Array:
    """Wide sums over each piece of the last axis."""
    xp, wide = plan.xp, plan.device.wide
    *leading, length = masses.shape
    whole = length - length % piece
    pieces = xp.reshape(masses[..., :whole], (*leading, whole // piece, piece))
    sums = [xp.sum(pieces, axis=-1, dtype=wide)]
    if whole < length:
        sums.append(xp.sum(masses[..., whole:], axis=-1, dtype=wide, keepdims=True))
    return xp.concat(sums, axis=-1)


def map_costs(
    plan: Plan, values: Array, metric: Metric, points: Array, task: Callable[[slice, Array], R]
) -> Iterator[R]:
    """Yield `task(rows, costs)` for chunks of rows; `costs` is (points, rows)."""

    def of_chunk(rows: slice) -> R:
        return task(rows, pair_costs(plan, values[rows, :], metric, points))

    return plan.chunks(of_chunk, values.shape[0], pair_bytes(plan, metric, points))


def pair_bytes(plan: Plan, metric: Metric, points: Array) -> int:
    """What `pair_costs` allocates per row."""
    n_points, n_features = points.shape
    per_pair = 48 if _by_product(plan, metric, points) else 16 * n_features + 16
    return int(n_points * per_pair + 24 * n_features)


def pair_costs(plan: Plan, values: Array, metric: Metric, points: Array) -> Array:
    """The (points, rows) matrix of costs for one chunk, in the type of `values`."""
    xp, device = plan.xp, plan.device
    is_small = values.shape[0] * math.prod(points.shape) <= FEW_DIFFERENCES
    if is_small or not _by_product(plan, metric, points):
        return direct_costs(xp, metric, metric.embed(xp, values), metric.embed(xp, points))
    rows, points = (metric.embed(xp, device.put(array, device.wide)) for array in (values, points))
    origin = xp.mean(points, axis=0)
    near_rows, near_points = rows - origin, points - origin
    if metric.missing:
        near_rows, observed = split_missing(xp, near_rows)
        point_norms = (near_points * near_points) @ observed.T
    else:
        point_norms = xp.vecdot(near_points, near_points)[:, None]
    norms = point_norms + xp.vecdot(near_rows, near_rows)
    costs = norms + (-2 * near_points) @ near_rows.T
    # Where the product has cancelled too many digits, take the differences themselves.
    cancelled = costs <= norms * (2.0**-10 if values.dtype == device.wide else 2.0**-26)
    cells = xp.nonzero(xp.reshape(cancelled, (-1,)))[0]
    which_point, which_row = cells // rows.shape[0], cells % rows.shape[0]
    count, batch = which_row.shape[0], max(rows.shape[0], math.prod(costs.shape) // rows.shape[1])
    mended = [
        metric.cost(
            xp, xp.take(rows, which_row[s], axis=0) - xp.take(points, which_point[s], axis=0)
        )
        for s in (slice(first, min(first + batch, count)) for first in range(0, count, batch))
    ]
    if mended:
        flat = device.scatter(xp.reshape(costs, (-1,)), cells, xp.concat(mended))
        costs = xp.reshape(flat, costs.shape)
    return device.put(costs, values.dtype)


def split_missing(xp: Any, values: Array) -> tuple[Array, Array]:
    """`values` with 0 for NaN, and an array of their type with 1 in every other cell."""
    is_observed = ~xp.isnan(values)
    return xp.where(is_observed, values, 0.0), xp.astype(is_observed, values.dtype)


def direct_costs(xp: Any, metric: Metric, rows: Array, points: Array) -> Array:
    """The (points, rows) matrix of costs between embedded arrays, by direct differences."""
    # Flattening copies the columns out, so that the inner loops run along rows.
    columns = xp.reshape(xp.reshape(rows.T, (-1,)), (rows.shape[1], rows.shape[0]))
    return metric.cost(xp, columns[None, :, :] - points[:, :, None], axis=1)


def _by_product(plan: Plan, metric: Metric, points: Array) -> bool:
    return metric.squared and points.shape[1] > 4 and plan.device.wide_name == "float64"
