"""The twins of `portable.distances`, by direct differences. All are built on `pair_costs`."""

from typing import Any

import numpy as np
import triton.language as tl

from kmeans_xp._kernels.portable.distances import PIECE
from kmeans_xp._kernels.triton.launch import Launch, Options, empty, jit, n_tiles, table, tile_width
from kmeans_xp._kernels.triton.points import FEATURES_PADDING, Points, lay_out
from kmeans_xp._kernels.triton.tiles import cost_terms, unit_scales
from kmeans_xp._runtime import cuda
from kmeans_xp._runtime.arrays import Array
from kmeans_xp._runtime.block import Block
from kmeans_xp._runtime.metric import Metric
from kmeans_xp._runtime.plan import Plan

# A thread keeps two rows of a tile, and so uses each point's value twice.
_OPTIONS = Options(warps=2, aligned=("columns", "width"))
_FEATURES_AT_ONCE = tl.constexpr(FEATURES_PADDING)
# Below this, a float32 sum of squares has lost digits to underflow.
_LEAST_SQUARE = tl.constexpr(2.0**-100)


def distances(plan: Plan, values: Array, metric: Metric, points: Array) -> Array:
    found = empty(plan, (values.shape[0], points.shape[0]), values.dtype)
    _over_rows(plan, _distances, values, metric, lay_out(plan, points, metric, values.dtype), found)
    return found


def two_nearest(
    plan: Plan, values: Array, metric: Metric, centers: Array
) -> tuple[Array, Array, Array]:
    labels = empty(plan, values.shape[0], plan.xp.int32)
    points = lay_out(plan, centers, metric, values.dtype)
    best, second = (empty(plan, values.shape[0], values.dtype) for _ in range(2))
    rank_centers(plan, values, metric, points, labels, best, second)
    return labels, best, second


def rank_centers(plan: Plan, values: Array, metric: Metric, points: Points, *found: Array) -> None:
    """Write what `two_nearest` returns to `found`."""
    _over_rows(plan, _two_nearest, values, metric, points, *found)


def trial_costs(
    plan: Plan, block: Block, metric: Metric, points: Array, closest: Array | None
) -> tuple[Array, Array]:
    values, n_rows = block.values, block.values.shape[0]
    updated = empty(plan, n_rows, values.dtype)
    sums = empty(plan, (points.shape[0], n_tiles(n_rows, PIECE)), plan.xp.float64)
    weights = None if block.weights is None else cuda.contiguous(block.weights)
    earlier = updated if closest is None else cuda.contiguous(closest)
    laid = lay_out(plan, points, metric, values.dtype)
    arguments = weights, earlier, np.int32(closest is not None), updated, sums
    _over_rows(plan, _trial_costs, values, metric, laid, *arguments)
    return updated, sums


def _over_rows(
    plan: Plan, kernel: Any, values: Array, metric: Metric, points: Points, *arguments: Any
) -> None:
    n_points = points.wide.shape[0]
    most_points = 16 if values.dtype == plan.xp.float64 else 32  # What the registers hold.
    tile = tile_width(n_points, 8, most_points) if kernel is not _distances else 16
    Launch(
        plan,
        kernel,
        # Distances do not depend on each other, so each tile of them gets a program.
        n_tiles(values.shape[0], PIECE) * (n_tiles(n_points, tile) if kernel is _distances else 1),
        _OPTIONS,
        *table(values),
        points.columns,
        points.columns.shape[1],
        n_points,
        *arguments,
        SQUARED=metric.squared,
        UNIT=metric.unit,
        ROWS=PIECE,
        POINTS=tile,
    )()


@jit
def pair_costs(
    starts: tl.tensor,
    scales: tl.tensor,
    column_stride: tl.tensor,
    n_features: tl.tensor,
    columns: tl.tensor,
    width: tl.tensor,
    SQUARED: tl.constexpr,
    POINTS: tl.constexpr,
) -> tl.tensor:
    """The (points, rows) costs, in the type of `scales`. Each thread keeps whole rows.

    `columns` points to the first of the tile's points, in a matrix that `lay_out` has made.
    """
    costs = tl.zeros((POINTS, starts.shape[0]), scales.dtype)
    for first in range(0, n_features, _FEATURES_AT_ONCE):
        # Neighbouring values are asked for together, before the cache can drop their line.
        for step in tl.static_range(_FEATURES_AT_ONCE):
            feature = first + step
            cells = tl.load(starts + feature * column_stride, mask=feature < n_features, other=0.0)
            column = tl.load(columns + tl.arange(0, POINTS)).to(scales.dtype)
            embedded = cells.to(scales.dtype) * scales
            costs += cost_terms(embedded[None, :] - column[:, None], SQUARED)
            columns += width
    return costs


@jit
def _own_rows(
    number: tl.tensor,
    values: tl.tensor,
    row_stride: tl.tensor,
    column_stride: tl.tensor,
    n_rows: tl.tensor,
    n_features: tl.tensor,
    UNIT: tl.constexpr,
    ROWS: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """The rows of a tile, their starts and their scales. The last row fills the last tile."""
    rows = number.to(tl.int64) * ROWS + tl.arange(0, ROWS)
    starts = values + tl.minimum(rows, n_rows - 1) * row_stride
    scales = unit_scales(starts, rows < n_rows, column_stride, n_features, UNIT, 4)
    return rows, starts, scales.to(values.dtype.element_ty)


@jit
def _distances(
    values: tl.tensor,
    row_stride: tl.tensor,
    column_stride: tl.tensor,
    n_rows: tl.tensor,
    n_features: tl.tensor,
    columns: tl.tensor,
    width: tl.tensor,
    n_points: tl.tensor,
    found: tl.tensor,
    SQUARED: tl.constexpr,
    UNIT: tl.constexpr,
    ROWS: tl.constexpr,
    POINTS: tl.constexpr,
) -> None:
    n_point_tiles = tl.cdiv(n_points, POINTS)
    rows, starts, scales = _own_rows(
        tl.program_id(0) // n_point_tiles,
        values,
        row_stride,
        column_stride,
        n_rows,
        n_features,
        UNIT,
        ROWS,
    )
    first = tl.program_id(0) % n_point_tiles * POINTS
    points, tile = (first + tl.arange(0, POINTS))[:, None], columns + first
    exists = (points < n_points) & (rows < n_rows)[None, :]
    lengths = pair_costs(starts, scales, column_stride, n_features, tile, width, SQUARED, POINTS)
    if UNIT:
        lengths = lengths / 2
    elif SQUARED:
        is_single: tl.constexpr = scales.dtype == tl.float32
        underflows = tl.min(tl.where(exists, lengths, 1)) < _LEAST_SQUARE
        lengths = tl.sqrt(lengths)
        if is_single:  # noqa: SIM102, since only this one is compiled away.
            if underflows:
                wide = scales.to(tl.float64)
                costs = pair_costs(
                    starts, wide, column_stride, n_features, tile, width, True, POINTS
                )
                lengths = tl.sqrt(costs).to(tl.float32)
    tl.store(found + rows[None, :] * n_points + points, lengths, mask=exists)


@jit
def _two_nearest(
    values: tl.tensor,
    row_stride: tl.tensor,
    column_stride: tl.tensor,
    n_rows: tl.tensor,
    n_features: tl.tensor,
    columns: tl.tensor,
    width: tl.tensor,
    n_points: tl.tensor,
    labels: tl.tensor,
    best_costs: tl.tensor,
    second_costs: tl.tensor,
    SQUARED: tl.constexpr,
    UNIT: tl.constexpr,
    ROWS: tl.constexpr,
    POINTS: tl.constexpr,
) -> None:
    rows, starts, scales = _own_rows(
        tl.program_id(0), values, row_stride, column_stride, n_rows, n_features, UNIT, ROWS
    )
    label = tl.zeros((ROWS,), tl.int32)
    best = tl.full((ROWS,), float("inf"), scales.dtype)
    second = best
    for first in range(0, n_points, POINTS):
        points = (first + tl.arange(0, POINTS))[:, None]
        costs = pair_costs(
            starts, scales, column_stride, n_features, columns + first, width, SQUARED, POINTS
        )
        costs = tl.where(points < n_points, costs, float("inf"))
        least = tl.min(costs, axis=0)
        winner = tl.min(tl.where(costs == least[None, :], points, n_points - 1), axis=0)
        runner_up = tl.min(tl.where(points == winner[None, :], float("inf"), costs), axis=0)
        second = tl.minimum(tl.minimum(second, runner_up), tl.maximum(best, least))
        label, best = tl.where(least < best, winner, label), tl.minimum(best, least)
    tl.store(labels + rows, label, mask=rows < n_rows)
    tl.store(best_costs + rows, best, mask=rows < n_rows)
    tl.store(second_costs + rows, second, mask=rows < n_rows)


@jit
def _trial_costs(
    values: tl.tensor,
    row_stride: tl.tensor,
    column_stride: tl.tensor,
    n_rows: tl.tensor,
    n_features: tl.tensor,
    columns: tl.tensor,
    width: tl.tensor,
    n_points: tl.tensor,
    weights: tl.tensor,
    earlier: tl.tensor,
    has_earlier: tl.tensor,
    updated: tl.tensor,
    sums: tl.tensor,
    SQUARED: tl.constexpr,
    UNIT: tl.constexpr,
    ROWS: tl.constexpr,
    POINTS: tl.constexpr,
) -> None:
    """A program's rows are one piece."""
    rows, starts, scales = _own_rows(
        tl.program_id(0), values, row_stride, column_stride, n_rows, n_features, UNIT, ROWS
    )
    inside = rows < n_rows
    closest = tl.load(earlier + rows, mask=inside & (has_earlier > 0), other=float("inf"))
    shares = inside.to(tl.float64)
    if weights is not None:
        shares = tl.load(weights + rows, mask=inside, other=0.0)
    for first in range(0, n_points, POINTS):
        points = first + tl.arange(0, POINTS)
        costs = pair_costs(
            starts, scales, column_stride, n_features, columns + first, width, SQUARED, POINTS
        )
        at_accepted = tl.min(tl.where(points[:, None] == 0, costs, float("inf")), axis=0)
        closest = tl.minimum(closest, at_accepted)
        tried = tl.minimum(costs, closest[None, :]).to(tl.float64) * shares[None, :]
        cells = sums + points.to(tl.int64) * tl.num_programs(0) + tl.program_id(0)
        tl.store(cells, tl.sum(tried, axis=1), mask=points < n_points)
    tl.store(updated + rows, closest, mask=inside)
