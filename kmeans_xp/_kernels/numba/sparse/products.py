"""The twins of the primitives that multiply: each stored value meets a vector of points."""

import math
from typing import Any, NamedTuple

import numpy as np

from kmeans_xp._kernels.numba import simd
from kmeans_xp._kernels.numba.arguments import Doubles, Float, Int, Int32s, Int64s, Reals
from kmeans_xp._kernels.numba.compiler import Kernel, compiled, inlined
from kmeans_xp._kernels.numba.launch import run_parts, take_part
from kmeans_xp._kernels.numba.llvm import DOUBLES
from kmeans_xp._kernels.numba.scalars import at, lesser, pointer, scratch
from kmeans_xp._kernels.numba.sparse.rows import (
    LEAD,
    VALUE_WORK,
    Compressed,
    compressed,
    row_scale,
    rows_per_part,
)
from kmeans_xp._kernels.numba.spin_pool import enter_kernel
from kmeans_xp._kernels.numba.transpose import prefetch
from kmeans_xp._kernels.sparse.costs import LEAST_LEFT, Members, Ranks
from kmeans_xp._kernels.sparse.points import Points
from kmeans_xp._runtime.arrays import HostArray
from kmeans_xp._runtime.metric import Metric
from kmeans_xp._runtime.plan import Plan
from kmeans_xp._runtime.sparse import SparseValues

_THREE_VECTORS = 3 * DOUBLES


class _Points(NamedTuple):
    by_column: Reals
    n_points: Int
    slopes: Doubles
    squares: Doubles
    """Both go on to the end of a vector, where the squares are infinite."""


class _Members(NamedTuple):
    """Empty, unless costs are to be turned into rises. Clusters are padded to a vector."""

    labels: Int32s
    weights: Doubles
    masses: Doubles
    numbers: Doubles
    joining: Float


_NO_MEMBERS = _Members(np.empty(0, np.int32), np.empty(0), np.empty(0), np.empty(0), 0.0)


class _Found(NamedTuple):
    """Either the first is empty, or the others are."""

    costs: Doubles
    labels: Int32s
    best: Doubles
    second: Doubles


def product_costs(plan: Plan, values: SparseValues, metric: Metric, points: Points) -> HostArray:
    costs = np.empty((values.shape[0], len(points.values)))
    _launch(plan, values, metric, points, _Found(costs.ravel(), *_new_ranks(0)))
    return costs


def product_ranks(plan: Plan, values: SparseValues, metric: Metric, points: Points) -> Ranks:
    ranks = _new_ranks(values.shape[0])
    _launch(plan, values, metric, points, _Found(np.empty(0), *ranks))
    return ranks


def least_rises(
    plan: Plan, values: SparseValues, metric: Metric, points: Points, members: Members
) -> tuple[HostArray, HostArray]:
    ranks, masses = _new_ranks(values.shape[0]), np.append(members.masses, np.ones(DOUBLES))
    numbers = np.arange(float(len(masses)))
    padded = _Members(members.labels, members.weights, masses, numbers, members.joining)
    _launch(plan, values, metric, points, _Found(np.empty(0), *ranks), padded)
    return ranks.labels, ranks.best


def _new_ranks(n_rows: int) -> Ranks:
    return Ranks(np.empty(n_rows, np.int32), np.empty(n_rows), np.empty(n_rows))


def _launch(
    plan: Plan,
    values: SparseValues,
    metric: Metric,
    points: Points,
    found: _Found,
    members: _Members = _NO_MEMBERS,
) -> None:
    n_rows, n_points = values.shape[0], len(points.values)
    values, by_column = points.facing(values)
    is_wider = points.values.itemsize > values.itemsize
    values = values.astype(points.values.dtype) if is_wider else values
    slopes, squares = np.zeros(n_points + DOUBLES), np.full(n_points + DOUBLES, np.inf)
    slopes[:n_points], squares[:n_points] = -2 * points.scales, points.squares
    by_column = by_column.astype(values.dtype, copy=False).ravel()
    row_work = values.values_per_row * (VALUE_WORK + 4 * n_points)
    arguments = (
        compressed(values, metric.unit),
        _Points(by_column, n_points, slopes, squares),
        members,
        found,
    )
    kernel = compiled(_build_products, values.dtype)
    run_parts(plan, kernel, n_rows, rows_per_part(n_rows, row_work), row_work, *arguments)


@inlined
def _rise_factors(members: _Members, row: int, first: int) -> Any:
    like, weight = pointer(members.masses), members.weights[row]
    masses, numbers = simd.load(at(like, first)), simd.load(at(pointer(members.numbers), first))
    gaps = simd.subtract(numbers, simd.splat(like, members.labels[row]))
    change = simd.where_less(
        simd.multiply(gaps, gaps),
        simd.splat(like, 1.0),
        simd.splat(like, -weight),
        simd.splat(like, weight * members.joining),
    )
    least = simd.multiply(masses, simd.splat(like, LEAST_LEFT))
    return simd.divide(masses, simd.maximum(simd.add(masses, change), least))


def _build_products() -> Kernel:
    def products(
        queue: Int64s, rows: Compressed, points: _Points, members: _Members, found: _Found
    ) -> None:
        enter_kernel(queue)
        data, columns, n_points = pointer(rows.data), pointer(rows.columns), points.n_points
        slopes, squares = pointer(points.slopes), pointer(points.squares)
        lanes, last = scratch(slopes, _THREE_VECTORS), len(rows.columns) - 1
        while True:
            part, start, stop = take_part(queue)
            if part < 0:
                return
            for row in range(start, stop):
                scale, square = simd.splat(lanes, row_scale(rows, row)), rows.squares[row]
                square = 1.0 if rows.unit and square > 0 else square
                best = second = firsts = simd.splat(lanes, math.inf)
                for first in range(0, n_points, DOUBLES):
                    table, width = at(pointer(points.by_column), first), n_points - first
                    total = simd.splat(lanes, 0.0)
                    for place in range(rows.starts[row], rows.starts[row + 1]):
                        upcoming = at(table, columns[lesser(place + LEAD, last)] * n_points)
                        prefetch(upcoming)
                        prefetch(at(upcoming, lesser(width, DOUBLES) - 1))
                        met = simd.load_doubles(at(table, columns[place] * n_points), 0, width)
                        total = simd.add(total, simd.multiply(met, simd.splat(lanes, data[place])))
                    total = simd.multiply(simd.multiply(total, simd.load(at(slopes, first))), scale)
                    total = simd.add(total, simd.load(at(squares, first)))
                    total = simd.add(total, simd.splat(lanes, square))
                    if members.labels.size:
                        total = simd.multiply(total, _rise_factors(members, row, first))
                    if found.costs.size:
                        simd.store(lanes, total)
                        costs = at(pointer(found.costs), row * n_points + first)
                        for lane in range(lesser(width, DOUBLES)):
                            costs[lane] = lanes[lane]
                    firsts = simd.where_less(total, best, simd.splat(lanes, first), firsts)
                    second = simd.minimum(second, simd.maximum(best, total))
                    best = simd.minimum(best, total)
                if found.costs.size:
                    continue
                simd.store(lanes, best)
                simd.store(at(lanes, DOUBLES), second)
                simd.store(at(lanes, 2 * DOUBLES), firsts)
                winner, least, next_least = 0, math.inf, math.inf
                for lane in range(lesser(n_points, DOUBLES)):
                    cost = lanes[lane]
                    loser, winner = (
                        cost if cost > least else least,
                        lane if cost < least else winner,
                    )
                    next_least = loser if loser < next_least else next_least
                    least = cost if cost < least else least
                rival = lanes[DOUBLES + winner]
                pointer(found.labels)[row] = winner + np.int32(lanes[2 * DOUBLES + winner])
                pointer(found.best)[row] = least
                pointer(found.second)[row] = rival if rival < next_least else next_least

    return products
