"""The fused twins of `portable.distances`."""

import math
from functools import cache
from typing import Any

import numpy as np

from kmeans_xp._kernels.numba import simd
from kmeans_xp._kernels.numba.arguments import Doubles, Float, Int, Int32s, Int64s, Reals, Table
from kmeans_xp._kernels.numba.compiler import Builder, Kernel, Pointer, compiled, inlined, reordered
from kmeans_xp._kernels.numba.launch import own_tile, part_length, run, take_part
from kmeans_xp._kernels.numba.one_row import embedded
from kmeans_xp._kernels.numba.scalars import at, lesser, lowest_bit, pointer, rolled, scratch
from kmeans_xp._kernels.numba.screen import passes
from kmeans_xp._kernels.numba.simd import lanes, store
from kmeans_xp._kernels.numba.spin_pool import enter_kernel
from kmeans_xp._kernels.numba.sums import weights_of
from kmeans_xp._kernels.numba.tiles import (
    PADDING,
    four_costs,
    gather,
    layout,
    list_rows,
    normalise,
    pace_of_fetch,
    rank_tile,
    readable_width,
)
from kmeans_xp._kernels.portable.distances import PIECE
from kmeans_xp._runtime.arrays import HostArray
from kmeans_xp._runtime.block import Block
from kmeans_xp._runtime.metric import Metric
from kmeans_xp._runtime.plan import Plan

_LIST = PIECE + 2 * PADDING
# How many points a piece of rows is measured against in one go, and the room that takes.
_BATCH = 32
_BATCH_COSTS = _BATCH * PIECE


def distances(plan: Plan, values: HostArray, metric: Metric, points: HostArray) -> HostArray:
    found = np.empty((len(values), len(points)), values.dtype)
    _launch(
        plan, _build_distances, values, metric, points, found.ravel(), *_underflow(values.dtype)
    )
    return found


@cache
def _underflow(dtype: np.dtype[Any]) -> tuple[float, float]:
    """The least cost with all its digits, and a power of two that brings any less into range."""
    limits = np.finfo(dtype)
    return float(limits.smallest_normal / limits.eps), 2.0 ** round(-0.75 * limits.minexp)


def two_nearest(
    plan: Plan, values: HostArray, metric: Metric, centers: HostArray
) -> tuple[HostArray, HostArray, HostArray]:
    if passes.may_gain(values, metric, len(centers), 2.0):
        points = embedded(centers, metric)
        if opened := passes.open_screen(plan, values, metric, points):
            found = passes.screen_rows(plan, values, metric, opened, with_costs=True)
            return found.labels, found.best, found.second
    n_rows = len(values)
    labels = np.empty(n_rows + PADDING, np.int32)
    best, second = np.empty((2, n_rows + PADDING), values.dtype)
    _launch(plan, _build_two_nearest, values, metric, centers, labels, best, second)
    return labels[:n_rows], best[:n_rows], second[:n_rows]


def trial_costs(
    plan: Plan, block: Block, metric: Metric, points: HostArray, closest: HostArray | None
) -> tuple[HostArray, HostArray]:
    values = block.values
    if closest is None:
        closest = np.full(len(values), np.inf, values.dtype)
    sums = np.empty((len(points), -(-len(values) // PIECE)))
    _launch(plan, _build_trials, values, metric, points, weights_of(block), closest, sums.ravel())
    return closest, sums


def _launch(
    plan: Plan,
    build: Builder,
    values: HostArray,
    metric: Metric,
    points: HostArray,
    *outputs: HostArray | float,
) -> None:
    kernel = compiled(build, values.dtype, metric.squared, metric.unit, metric.missing)
    part_rows = part_length(len(values), max(PIECE, 2**19 // (points.size + 128)))
    flat = metric.embed(np, points).ravel()
    run(plan, kernel, values, part_rows, points.size, flat, len(points), *outputs)


@inlined
def _measure_piece(
    table: Table,
    tile: Pointer,
    listed: Pointer,
    start: int,
    count: int,
    points: Pointer,
    n_points: int,
    costs: Pointer,
    squared: bool,
    unit: bool,
    missing: bool,
) -> None:
    """Fill `costs`, as (points, PIECE), for `count` rows from `start`.

    `listed` holds 0, 1, 2 and so on. Only the table's last piece, if short, changes it.
    Its padding is only prefetched, which is harmless past the end of the table.
    """
    values, row_step, column_step, n_features = layout(table)
    rows = at(values, start * row_step), row_step, column_step, n_features
    n_readable = readable_width(table, start + count)
    # While one tile is measured, a later one is fetched at an even pace.
    n_fours, lead = (n_points + 3) >> 2, lanes(tile) * (6 if n_features < 16 else 2)
    stride = (lanes(tile) + n_fours - 1) // n_fours if row_step == n_features else 0
    if count < PIECE:
        list_rows(listed, 0, count)
    for position in range(0, count, lanes(tile)):
        gather(rows, at(listed, position), tile, tile, n_readable, stride == 0)
        if unit:
            normalise(tile, n_features, 0.0)
        ahead = at(rows[0], (position + lead) * row_step)
        for first in range(0, n_points, 4):
            c0, c1, c2, c3 = four_costs(
                tile, n_features, points, first, n_points, squared, ahead, stride, missing, True
            )
            ahead = at(ahead, stride * n_features)
            target = at(costs, first * PIECE + position)
            store(target, c0)
            store(at(target, PIECE), c1)
            store(at(target, 2 * PIECE), c2)
            store(at(target, 3 * PIECE), c3)


@inlined
def _tiny_distance(table: Table, row: int, point: Pointer, boost: float) -> float:
    """A distance can be an ordinary float while its square has lost digits to underflow."""
    values, row_step, column_step, column = layout(table)
    cost = 0.0
    while column > 0:
        column = rolled(column - 1)
        step = (values[row * row_step + column * column_step] - point[column]) * boost
        cost += step * step if step == step else 0.0
    return math.sqrt(cost) / boost


def _build_distances(squared: bool, unit: bool, missing: bool) -> Kernel:
    def distances(
        queue: Int64s,
        table: Table,
        room: Reals,
        points: Reals,
        n_points: Int,
        found: Reals,
        least_cost: Float,
        boost: Float,
    ) -> None:
        tile = own_tile(queue, room, enter_kernel(queue))
        listed, costs = scratch(queue, _LIST), scratch(tile, _BATCH_COSTS)
        list_rows(listed, 0, PIECE + PADDING)
        while True:
            part, start, stop = take_part(queue)
            if part < 0:
                return
            for piece in range(start, stop, PIECE):
                count = lesser(PIECE, stop - piece)
                for first in range(0, n_points, _BATCH):
                    batch = lesser(_BATCH, n_points - first)
                    these = at(pointer(points), first * table.shape[1])
                    _measure_piece(
                        table,
                        tile,
                        listed,
                        piece,
                        count,
                        these,
                        batch,
                        costs,
                        squared,
                        unit,
                        missing,
                    )
                    for point in range(batch if squared else 0):
                        for position in range(0, count, lanes(tile)):
                            cell = at(costs, point * PIECE + position)
                            cost = simd.load(cell)
                            if unit:
                                store(cell, simd.multiply(cost, simd.splat(tile, 0.5)))
                            else:
                                store(cell, simd.sqrt(cost))
                                tiny = simd.less_bits(cost, simd.splat(tile, least_cost))
                                while tiny:
                                    lane, tiny = lowest_bit(tiny), tiny & (tiny - 1)
                                    row = piece + lesser(position + lane, count - 1)
                                    center = at(these, point * table.shape[1])
                                    cell[lane] = _tiny_distance(table, row, center, boost)
                    for row in range(count):
                        target = at(pointer(found), (piece + row) * n_points + first)
                        for point in range(batch):
                            target[point] = costs[point * PIECE + row]

    return distances


def _build_two_nearest(squared: bool, unit: bool, missing: bool) -> Kernel:
    def two_nearest(
        queue: Int64s,
        table: Table,
        room: Reals,
        centers: Reals,
        n_clusters: Int,
        labels: Int32s,
        best: Reals,
        second: Reals,
    ) -> None:
        tile = own_tile(queue, room, enter_kernel(queue))
        rows, listed = layout(table), scratch(queue, _LIST)
        while True:
            part, start, stop = take_part(queue)
            if part < 0:
                return
            for row in range(start, stop, lanes(tile)):
                if row % PIECE == 0:
                    list_rows(listed, row, lesser(PIECE + PADDING, stop - row))
                n_readable = readable_width(table, row + lanes(tile))
                these, upcoming = at(listed, row % PIECE), at(listed, row % PIECE + lanes(tile))
                stride = pace_of_fetch(rows, upcoming, lanes(tile), n_clusters)
                gather(rows, these, tile, tile, n_readable, stride == 0)
                if unit:
                    normalise(tile, rows[3], 0.0)
                ahead = at(rows[0], upcoming[0] * rows[1])
                ranking = rank_tile(
                    tile, rows[3], pointer(centers), 0, n_clusters, squared, missing, ahead, stride
                )
                store(at(pointer(best), row), ranking[0])
                store(at(pointer(second), row), ranking[1])
                simd.store_int32(at(pointer(labels), row), ranking[2])

    return two_nearest


@inlined
def _accept(costs: Pointer, closest: Pointer, count: int) -> None:
    row = 0
    while row + lanes(costs) <= count:
        store(
            at(closest, row), simd.minimum(simd.load(at(costs, row)), simd.load(at(closest, row)))
        )
        row += lanes(costs)
    while row < count:
        closest[row] = costs[row] if costs[row] < closest[row] else closest[row]
        row = rolled(row + 1)


@reordered
def _weighted_trial(costs: Pointer, closest: Pointer, weights: Pointer, count: int) -> float:
    total = 0.0
    for row in range(count):
        total += weights[row] * (costs[row] if costs[row] < closest[row] else closest[row])
    return total


@inlined
def _whole_trial(costs: Pointer, closest: Pointer) -> Any:
    """The same for a whole piece with no weights, which is short enough to sum in its own type."""
    even = odd = simd.splat(costs, 0)
    for row in range(0, PIECE, lanes(costs)):
        least = simd.minimum(simd.load(at(costs, row)), simd.load(at(closest, row)))
        even, odd = odd, simd.add(even, least)
    return simd.sum_lanes(simd.add(even, odd))


def _build_trials(squared: bool, unit: bool, missing: bool) -> Kernel:
    def trials(
        queue: Int64s,
        table: Table,
        room: Reals,
        points: Reals,
        n_points: Int,
        weights: Doubles,
        all_closest: Reals,
        sums: Doubles,
    ) -> None:
        tile = own_tile(queue, room, enter_kernel(queue))
        ones = scratch(sums, PIECE)
        listed, costs = scratch(queue, _LIST), scratch(tile, _BATCH_COSTS)
        list_rows(listed, 0, PIECE + PADDING)
        n_pieces = sums.size // n_points
        for row in range(PIECE):
            ones[row] = 1.0
        while True:
            part, start, stop = take_part(queue)
            if part < 0:
                return
            for piece in range(start, stop, PIECE):
                count = lesser(PIECE, stop - piece)
                closest = at(pointer(all_closest), piece)
                masses = at(pointer(weights), piece) if weights.size else ones
                for first in range(0, n_points, _BATCH):
                    batch = lesser(_BATCH, n_points - first)
                    these = at(pointer(points), first * table.shape[1])
                    _measure_piece(
                        table,
                        tile,
                        listed,
                        piece,
                        count,
                        these,
                        batch,
                        costs,
                        squared,
                        unit,
                        missing,
                    )
                    if first == 0:
                        _accept(costs, closest, count)
                    for point in range(batch):
                        tried = at(costs, point * PIECE)
                        if count == PIECE and not weights.size:
                            total = _whole_trial(tried, closest) + 0.0
                        else:
                            total = _weighted_trial(tried, closest, masses, count)
                        pointer(sums)[(first + point) * n_pieces + piece // PIECE] = total

    return trials
