"""The skeleton that the distance kernels share.

A *tile* holds one row per vector lane, column after column. Four points at a time are held against
it by direct differences, so nothing cancels and the error of a cost is relative to that cost.
"""

import math
from typing import Any, TypeAlias

from kmeans_xp._kernels.numba import simd, transpose
from kmeans_xp._kernels.numba.compiler import Pointer, inlined
from kmeans_xp._kernels.numba.llvm import VECTOR_BYTES
from kmeans_xp._kernels.numba.scalars import at, lesser, pointer, rolled
from kmeans_xp._kernels.numba.simd import add_cost, difference, lanes, load, splat, store

Layout: TypeAlias = tuple[Pointer, int, int, int]
"""A table's address, its steps between rows and between columns, and its width."""

# A list of rows needs this much room after its end: two of the widest vectors.
PADDING = 64
# The CPU fetches narrower rows well enough by itself.
_LEAST_PACED_WIDTH = 48


@inlined
def layout(table: Any) -> Layout:
    size = table.itemsize
    return pointer(table), table.strides[0] // size, table.strides[1] // size, table.shape[1]


@inlined
def readable_width(table: Any, stop: int) -> int:
    """For `gather`, of rows before `stop`. Narrow rows are quicker to read with their followers."""
    n_rows, n_features = table.shape
    packed = table.strides[0] == n_features * table.itemsize
    return 4 if n_features < 4 and packed and stop + 3 <= n_rows else n_features


@inlined
def list_rows(listed: Pointer, start: int, count: int) -> None:
    """List `count` consecutive rows, padded with the last."""
    for position in range(count + PADDING):
        listed[position] = start + lesser(position, count - 1)


@inlined
def gather(
    rows: Layout,
    listed: Pointer,
    tile: Pointer,
    origin: Pointer,
    n_readable: int,
    fetch: bool,
    scale: float = 1.0,
) -> None:
    """Fill the tile with the first of the rising rows `listed`, and perhaps `fetch` the next.

    Only if the tile is narrower than the table does it get (row - `origin`) * `scale`.
    `n_readable` is the table's width, or up to 4 if so many elements may be read from each row.
    """
    values, row_step, column_step, n_features = rows
    width, column = lanes(tile), 0
    side, line = width * 16 // VECTOR_BYTES, lanes(values) * 64 // VECTOR_BYTES
    last = listed[width - 1]
    if row_step == 1 and last - listed[0] == width - 1 and last != listed[width - 2]:
        while column < n_features:
            first = at(values, listed[0] + column * column_step)
            transpose.store_run(at(tile, column * width), first, at(origin, column), scale)
            column = rolled(column + 1)
    elif column_step == 1 and n_readable >= side:
        addresses = transpose.row_addresses(tile, values, row_step, listed)
        upcoming = transpose.row_addresses(tile, values, row_step, at(listed, width))
        while column < n_features:
            if fetch and column & (line - 1) == 0:
                transpose.prefetch_column(upcoming, column)
            column = lesser(column, n_readable - side)
            transpose.store_columns(
                at(tile, column * width), addresses, column, at(origin, column), scale
            )
            column = rolled(column + side)
        if fetch and n_features > side:
            transpose.prefetch_column(upcoming, n_features - 1)
    else:
        addresses = transpose.row_addresses(tile, values, row_step, listed)
        while column < n_features:
            target = at(tile, column * width)
            transpose.store_column(
                target, addresses, column * column_step, at(origin, column), scale
            )
            column = rolled(column + 1)


@inlined
def normalise(tile: Pointer, n_features: int, least_square: float) -> None:
    """Put the tile's rows on the unit sphere. Short ones become zeros, equally far from all."""
    # Two sums, so that neither waits for its own last step.
    zero = even = odd = splat(tile, 0)
    column = 0
    while column < n_features:
        even, odd = odd, add_cost(even, load(at(tile, column * lanes(tile))), True)
        column = rolled(column + 1)
    squares = simd.add(even, odd)
    scale = simd.divide(splat(tile, 1), simd.sqrt(squares))
    scale = simd.where_less(splat(tile, least_square), squares, scale, zero)
    while column:
        column = rolled(column - 1)
        cell = at(tile, column * lanes(tile))
        store(cell, simd.multiply(load(cell), scale))


@inlined
def four_costs(
    tile: Pointer,
    n_features: int,
    points: Pointer,
    first: int,
    stop: int,
    squared: bool,
    ahead: Pointer,
    stride: int,
    missing: bool = False,
    twice: bool = False,
) -> tuple[Any, Any, Any, Any]:
    """The tile's costs at four points from `first`. Those from `stop` on repeat the last.

    Meanwhile it fetches the memory from `ahead`, `stride` elements for each column. Doing so
    `twice` a column misses no cache line, even if the stride is a whole vector.
    """
    p0 = at(points, first * n_features)
    p1 = at(points, lesser(first + 1, stop - 1) * n_features)
    p2 = at(points, lesser(first + 2, stop - 1) * n_features)
    p3 = at(points, lesser(first + 3, stop - 1) * n_features)
    c0 = c1 = c2 = c3 = splat(tile, 0)
    column = 0
    while column < n_features:
        transpose.prefetch(at(ahead, column * stride))
        if twice:
            transpose.prefetch(at(ahead, column * stride + (stride >> 1)))
        x = load(at(tile, column * lanes(tile)))
        c0 = add_cost(c0, difference(x, splat(tile, p0[column]), missing), squared)
        c1 = add_cost(c1, difference(x, splat(tile, p1[column]), missing), squared)
        c2 = add_cost(c2, difference(x, splat(tile, p2[column]), missing), squared)
        c3 = add_cost(c3, difference(x, splat(tile, p3[column]), missing), squared)
        column = rolled(column + 1)
    return c0, c1, c2, c3


@inlined
def _rank(ranking: Any, cost: Any, number: Any) -> Any:
    best, second, index = ranking
    return (
        simd.minimum(cost, best),
        simd.minimum(simd.maximum(cost, best), second),
        simd.where_less(cost, best, number, index),
    )


@inlined
def pace_of_fetch(rows: Layout, upcoming: Pointer, n_lanes: int, n_points: int) -> int:
    """The `stride` at which `rank_tile` fetches the `upcoming` rows; 0 if they lie too far apart.

    Fetching in order while a tile is measured hides the wait. `gather` can only fetch in a burst.
    """
    span, n_fours = upcoming[n_lanes - 1] - upcoming[0] + 1, (n_points + 3) >> 2
    if rows[1] != rows[3] or rows[3] < _LEAST_PACED_WIDTH or 4 * span > 5 * n_lanes:
        return 0
    return int((span + n_fours - 1) // n_fours)


@inlined
def rank_tile(
    tile: Pointer,
    n_features: int,
    points: Pointer,
    first: int,
    stop: int,
    squared: bool,
    missing: bool,
    ahead: Pointer,
    stride: int,
) -> Any:
    """The least and second least cost among points `first` to `stop`, and the former's index."""
    ranking = splat(tile, math.inf), splat(tile, math.inf), splat(tile, first)
    while first < stop:
        c0, c1, c2, c3 = four_costs(
            tile, n_features, points, first, stop, squared, ahead, stride, missing
        )
        ahead = at(ahead, stride * n_features)
        ranking = _rank(ranking, c0, splat(tile, first))
        if first + 1 < stop:
            ranking = _rank(ranking, c1, splat(tile, first + 1))
        if first + 2 < stop:
            ranking = _rank(ranking, c2, splat(tile, first + 2))
        if first + 3 < stop:
            ranking = _rank(ranking, c3, splat(tile, first + 3))
        first = rolled(first + 4)
    return ranking
