"""Float64 sums along one row.

They go a vector at a time and end with the row, so the first vector may begin before it.
A cluster's totals have padding in front for that reason.
"""

import math
from typing import Any

import numpy as np

from kmeans_xp._kernels.numba import simd
from kmeans_xp._kernels.numba.compiler import Pointer, inlined
from kmeans_xp._kernels.numba.llvm import DOUBLES
from kmeans_xp._kernels.numba.scalars import at, rolled
from kmeans_xp._kernels.numba.simd import add_cost, load_doubles, splat, where_observed
from kmeans_xp._kernels.numba.tiles import Layout
from kmeans_xp._kernels.numba.transpose import prefetch
from kmeans_xp._runtime.arrays import HostArray
from kmeans_xp._runtime.metric import Metric

# Clusters' worth of room after each part's totals, so that no two threads share a cache line.
SPACING = 2
# The size, weight and cost that follow the sums take a whole cache line, so that all stay aligned.
TAIL = 8
# In cells: about as many as are worked through during one wait for main memory.
_LEAD = 512
_MARGIN = np.zeros(DOUBLES)


def embedded(centers: HostArray, metric: Metric) -> HostArray:
    """`metric.embed` in float64, as `row_scale` does it: a product is quicker than a quotient."""
    points = centers.astype(np.float64, copy=metric.unit)
    if metric.unit:
        squares = np.vecdot(points, points)
        points *= (1 / np.sqrt(np.where(squares > 0, squares, 1)))[:, None]
    return points


def with_margin(points: HostArray) -> HostArray:
    """Flat, with memory before it. Masked lanes in an unmapped page slow a load tenfold."""
    if points.shape[-1] % DOUBLES == 0:  # No lane is masked.
        return points.ravel()
    return np.concatenate((_MARGIN, points.ravel()))[DOUBLES:]


@inlined
def padded_width(n_features: int) -> int:
    return n_features + (-n_features & (DOUBLES - 1))


@inlined
def totals_width(n_features: int, missing: bool) -> int:
    """The length of a cluster's totals in a kernel: padding, its sums and the `TAIL`.

    If cells are `missing`, the weight of each column comes first, with padding of its own.
    """
    return padded_width(n_features) * (2 if missing else 1) + TAIL


@inlined
def in_line(rows: Layout, row: int, spare: Pointer) -> Pointer:
    """The row's address, or that of a copy in `spare` if its columns lie apart."""
    return at(rows[0], row * rows[1]) if rows[2] == 1 else copy_row(rows, row, spare)


@inlined
def fetch_ahead(cells: Pointer) -> None:
    """For a walk by masked loads, which do not set off the CPU's own fetch of what follows."""
    prefetch(at(cells, _LEAD))
    prefetch(at(cells, _LEAD + 8))


@inlined
def copy_row(rows: Layout, row: int, spare: Pointer) -> Pointer:
    values, row_step, column_step, column = rows
    source = at(values, row * row_step)
    while column > 0:
        column = rolled(column - 1)
        spare[column] = source[column * column_step]
    return spare


@inlined
def row_scale(row: Pointer, n_features: int, like: Pointer, unit: bool) -> float:
    """What embeds a row when it multiplies it. `like` is any pointer to float64."""
    if not unit:
        return 1.0
    squares, column = splat(like, 0), -(-n_features & (DOUBLES - 1))
    while column < n_features:
        squares = add_cost(squares, load_doubles(at(row, column), -column, DOUBLES), True)
        column = rolled(column + DOUBLES)
    square = simd.sum_lanes(squares)
    return 1 / math.sqrt(square) if square > 0 else 0.0


@inlined
def row_offsets(row: Pointer, scale: float, point: Pointer, column: int) -> Any:
    row, point, scales = at(row, column), at(point, column), splat(point, scale)
    if column >= 0:  # The masks fold away.
        return simd.subtract(simd.multiply(load_doubles(row, 0, DOUBLES), scales), simd.load(point))
    values = simd.multiply(load_doubles(row, -column, DOUBLES), scales)
    return simd.subtract(values, load_doubles(point, -column, DOUBLES))


@inlined
def add_row_cost(
    total: Any,
    row: Pointer,
    n_features: int,
    scale: float,
    point: Pointer,
    weight: float,
    squared: bool,
    missing: bool,
) -> Any:
    """Add a row's weighted cost to the lanes of `total`."""
    costs, column = splat(point, 0), -(-n_features & (DOUBLES - 1))
    while column < n_features:
        offsets = row_offsets(row, scale, point, column)
        costs = add_cost(costs, where_observed(offsets, offsets, missing), squared)
        column = rolled(column + DOUBLES)
    return simd.multiply_add(costs, splat(point, weight), total)


@inlined
def row_cost(
    row: Pointer, n_features: int, scale: float, point: Pointer, squared: bool, missing: bool
) -> Any:
    none = splat(point, -0.0)  # Unlike 0, it folds away when it is added.
    return simd.sum_lanes(add_row_cost(none, row, n_features, scale, point, 1.0, squared, missing))


@inlined
def add_row(
    row: Pointer,
    n_features: int,
    scale: float,
    sign: float,
    weight: float,
    cluster: int,
    anchors: Pointer,
    totals: Pointer,
    squared: bool,
    missing: bool,
) -> None:
    """Add a row to its cluster's totals, or with a sign of -1 take it out."""
    anchor = at(anchors, cluster * n_features)
    total = at(totals, (cluster + 1) * totals_width(n_features, missing) - TAIL - n_features)
    weight *= sign
    costs, weights, column = splat(total, 0), splat(total, weight), -(-n_features & (DOUBLES - 1))
    while column < n_features:
        offsets, sums = row_offsets(row, scale, anchor, column), at(total, column)
        if missing:
            observed = at(sums, -padded_width(n_features))
            held = simd.add(simd.load(observed), where_observed(offsets, weights, True))
            simd.store(observed, held)
            offsets = where_observed(offsets, offsets, True)
        simd.store(sums, simd.add(simd.load(sums), simd.multiply(weights, offsets)))
        costs = add_cost(costs, offsets, squared)
        column = rolled(column + DOUBLES)
    total[n_features] += sign
    total[n_features + 1] += weight
    total[n_features + 2] += weight * simd.sum_lanes(costs)
