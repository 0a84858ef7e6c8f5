"""The skeleton that the distance kernels share.

A *tile* holds one row per vector lane, column after column. Four points at a time are held against
it by direct differences, so nothing cancels and the error of a cost is relative to that cost.
"""

import math
from typing import Any, TypeAlias

from kmeans_xp._backend.cpu import simd
from kmeans_xp._backend.cpu.launch import Pointer, inlined
from kmeans_xp._backend.cpu.simd import (
    add_cost,
    at,
    lanes,
    lesser,
    load,
    rolled,
    splat,
    store,
    subtract,
)

Layout: TypeAlias = tuple[Pointer, int, int, int]
"""A table's address, its steps between rows and between columns, and its width."""

# A list of rows needs this much room after its end: two of the widest vectors.
PADDING = 64


@inlined
def layout(table: Any) -> Layout:
    size = table.itemsize
    return simd.pointer(table), table.strides[0] // size, table.strides[1] // size, table.shape[1]


@inlined
def list_rows(listed: Pointer, start: int, count: int) -> None:
    """List `count` consecutive rows, padded with the last."""
    for position in range(count + PADDING):
        listed[position] = start + lesser(position, count - 1)


@inlined
def gather(rows: Layout, listed: Pointer, tile: Pointer, unit: bool) -> None:
    """Fill the tile with the first rows of `listed`, and start fetching the next ones."""
    values, row_step, column_step, n_features = rows
    width = lanes(tile)
    side = width * 16 // simd.VECTOR_BYTES
    addresses = simd.row_addresses(values, row_step, listed)
    if column_step == 1 and n_features >= side:
        upcoming, column = simd.row_addresses(values, row_step, at(listed, width)), 0
        while column < n_features:
            if column & (4 * side - 1) == 0:
                simd.prefetch_column(upcoming, column)
            column = lesser(column, n_features - side)
            simd.store_columns(at(tile, column * width), addresses, column)
            column = rolled(column + side)
        simd.prefetch_column(upcoming, n_features - 1)
    else:
        column = 0
        while column < n_features:
            store(at(tile, column * width), simd.load_column(addresses, column * column_step))
            column = rolled(column + 1)
    if unit:
        # Two sums, so that neither waits for its own last step.
        even, odd, column = splat(tile, 0), splat(tile, 0), 0
        while column < n_features:
            even, odd = odd, add_cost(even, load(at(tile, column * width)), True)
            column = rolled(column + 1)
        scale = simd.divide(splat(tile, 1), simd.sqrt(simd.add(even, odd)))
        while column:
            column = rolled(column - 1)
            store(at(tile, column * width), simd.multiply(load(at(tile, column * width)), scale))


@inlined
def four_costs(
    tile: Pointer, n_features: int, points: Pointer, first: int, stop: int, squared: bool
) -> tuple[Any, Any, Any, Any]:
    """The tile's costs at four points from `first`. Those from `stop` on repeat the last."""
    p0 = at(points, first * n_features)
    p1 = at(points, lesser(first + 1, stop - 1) * n_features)
    p2 = at(points, lesser(first + 2, stop - 1) * n_features)
    p3 = at(points, lesser(first + 3, stop - 1) * n_features)
    c0 = c1 = c2 = c3 = splat(tile, 0)
    column = 0
    while column < n_features:
        x = load(at(tile, column * lanes(tile)))
        c0 = add_cost(c0, subtract(x, splat(tile, p0[column])), squared)
        c1 = add_cost(c1, subtract(x, splat(tile, p1[column])), squared)
        c2 = add_cost(c2, subtract(x, splat(tile, p2[column])), squared)
        c3 = add_cost(c3, subtract(x, splat(tile, p3[column])), squared)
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
def rank_tile(
    tile: Pointer, n_features: int, points: Pointer, first: int, stop: int, squared: bool
) -> Any:
    """The least and second least cost among points `first` to `stop`, and the former's index."""
    ranking = splat(tile, math.inf), splat(tile, math.inf), splat(tile, first)
    number, one = ranking[2], splat(tile, 1)
    while first < stop:
        c0, c1, c2, c3 = four_costs(tile, n_features, points, first, stop, squared)
        ranking, number = _rank(ranking, c0, number), simd.add(number, one)
        if first + 1 < stop:
            ranking, number = _rank(ranking, c1, number), simd.add(number, one)
        if first + 2 < stop:
            ranking, number = _rank(ranking, c2, number), simd.add(number, one)
        if first + 3 < stop:
            ranking, number = _rank(ranking, c3, number), simd.add(number, one)
        first += 4
    return ranking
