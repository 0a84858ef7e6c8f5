"""Costs from every row to every one of a few points, accurate at any offset."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, TypeVar

from kmeans_xp._runtime.arrays import Array
from kmeans_xp._runtime.block import Block
from kmeans_xp._runtime.dispatch import primitive
from kmeans_xp._runtime.memory import batches, floats, how_many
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

    def of_chunk(rows: slice, costs: Array) -> Array:
        return mend_tiny(plan, values[rows, :], metric, points, metric.distance(plan.xp, costs).T)

    return plan.device.join(map_costs(plan, values, metric, points, of_chunk), values.shape[0])


def mend_tiny(plan: Plan, values: Array, metric: Metric, points: Array, found: Array) -> Array:
    """The (rows, points) distances `found`, which the caller gives up, made right where tiny.

    A distance can be an ordinary float while its square has lost digits to underflow.
    """
    xp, limits = plan.xp, plan.xp.finfo(found.dtype)
    least = math.sqrt(float(limits.smallest_normal) / float(limits.eps))
    if metric.name != "euclidean" or not xp.min(found) < least:
        return found
    # A power of two, which brings the square of every such distance into range.
    boost = 2.0 ** round(-0.75 * math.log2(float(limits.smallest_normal)))

    def measure(differences: Array) -> Array:
        return xp.sqrt(metric.cost(xp, differences * boost)) / boost

    return _remeasure(plan, found, found < least, values, points, measure)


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
    """A step of k-means++: accept `points[0]` as a centre, and try each of `points`.

    `closest` holds each row's cost at its nearest centre so far, and may be overwritten.
    Returns its new value, and the weighted cost of each piece were each point a centre too.
    """
    xp, device = plan.xp, plan.device
    n_rows, row_bytes = block.values.shape[0], pair_bytes(plan, metric, points)

    def of_chunk(rows: slice) -> tuple[Array, Array]:
        rows = slice(rows.start * PIECE, min(rows.stop * PIECE, n_rows))
        values, weights, *_ = block.cut(rows)
        # Of very wide rows, even one piece may be too much at once.
        parts = [
            pair_costs(plan, values[some, :], metric, points)
            for some in batches(values.shape[0], how_many(plan.budget // 4, row_bytes))
        ]
        costs = parts[0] if len(parts) == 1 else xp.concat(parts, axis=1)
        updated = costs[0, :] if closest is None else xp.minimum(costs[0, :], closest[rows])
        tried = device.put(xp.minimum(costs, updated), device.wide)
        return updated, piece_sums(plan, tried if weights is None else tried * weights)

    chunks = plan.chunks(of_chunk, -(-n_rows // PIECE), PIECE * row_bytes)
    updated, sums = zip(*chunks, strict=True)
    return xp.concat(updated), xp.concat(sums, axis=1)


@primitive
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
    if _by_product(plan, metric, points):
        return floats(n_points, copies=6) + floats(n_features, copies=5 if metric.missing else 3)
    return direct_bytes(n_points, n_features)


def direct_bytes(n_points: int, n_features: int) -> int:
    """What a row takes when all its differences from the points, and their sizes, are held."""
    return floats((n_points + 2) * (n_features + 1), copies=2)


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
    costs = _remeasure(plan, costs, cancelled, points, rows, partial(metric.cost, xp))
    return device.put(costs, values.dtype)


def _remeasure(
    plan: Plan,
    matrix: Array,
    marked: Array,
    left: Array,
    right: Array,
    measure: Callable[[Array], Array],
) -> Array:
    """`matrix`, which the caller gives up, with `measure(left[i] - right[j])` at marked (i, j)."""
    xp, take = plan.xp, plan.device.take_rows
    cells = xp.nonzero(xp.reshape(marked, (-1,)))[0]
    if cells.shape[0] == 0:
        return matrix
    i, j = cells // right.shape[0], cells % right.shape[0]
    # A batch of differences is no larger than the arrays that are held already.
    size = max(left.shape[0], right.shape[0], math.prod(matrix.shape) // left.shape[1])
    parts = [measure(take(left, i[s]) - take(right, j[s])) for s in batches(cells.shape[0], size)]
    flat = plan.device.scatter(xp.reshape(matrix, (-1,)), cells, xp.concat(parts))
    return xp.reshape(flat, matrix.shape)


def split_missing(xp: Any, values: Array) -> tuple[Array, Array]:
    """`values` with 0 for NaN, and an array of their type with 1 in every other cell."""
    is_observed = ~xp.isnan(values)
    return xp.where(is_observed, values, 0.0), xp.astype(is_observed, values.dtype)


def direct_costs(xp: Any, metric: Metric, rows: Array, points: Array) -> Array:
    """The (points, rows) matrix of costs between embedded arrays, by direct differences."""
    if rows.shape[1] > rows.shape[0]:
        return metric.cost(xp, rows[None, :, :] - points[:, None, :])
    # Flattening copies the columns out, so that the inner loops run along rows.
    columns = xp.reshape(xp.reshape(rows.T, (-1,)), (rows.shape[1], rows.shape[0]))
    return metric.cost(xp, columns[None, :, :] - points[:, :, None], axis=1)


def _by_product(plan: Plan, metric: Metric, points: Array) -> bool:
    return metric.squared and points.shape[1] > 4 and plan.device.wide_name == "float64"
