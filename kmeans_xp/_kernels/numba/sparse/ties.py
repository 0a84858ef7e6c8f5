"""The twin of `dense_costs`, which adds up only the terms that are not 0, in NumPy's order.

NumPy sums pairwise. It halves the columns until at most 128 are left, adds up such a *leaf* in
eight interleaved lanes, and last adds the few columns that fill no lane. Zeros change no sum, so
following that tree gives its result to the last bit.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from kmeans_xp._kernels.numba.arguments import Doubles, Int32s, Int64s
from kmeans_xp._kernels.numba.compiler import Kernel, Pointer, compiled, inlined
from kmeans_xp._kernels.numba.launch import run_parts, take_part
from kmeans_xp._kernels.numba.scalars import pointer, scratch
from kmeans_xp._kernels.numba.sparse.rows import VALUE_WORK, rows_per_part
from kmeans_xp._kernels.numba.spin_pool import enter_kernel
from kmeans_xp._kernels.sparse.points import Points
from kmeans_xp._runtime.arrays import HostArray
from kmeans_xp._runtime.memory import batches, floats, how_many
from kmeans_xp._runtime.metric import Metric
from kmeans_xp._runtime.plan import Plan
from kmeans_xp._runtime.sparse import SparseValues

_LANES, _LEAF, _MOST_DEPTH = 8, 128, 32


class _Vectors(NamedTuple):
    """Embedded, with rising columns."""

    data: Doubles
    columns: Int32s
    starts: Int64s
    chosen: Int64s
    """The vector of each pair."""


def dense_costs(
    plan: Plan,
    values: SparseValues,
    metric: Metric,
    points: Points,
    rows: HostArray,
    clusters: HostArray,
) -> HostArray:
    owners, columns = values.owners(), values.columns[values.stored]
    order = np.argsort(owners * values.n_features + columns)
    data = values.data[values.stored][order].astype(np.float64)
    ones = _embedded(plan, metric, owners, columns[order], data, values.shape, rows)
    others = _embedded(plan, metric, *points.stored, points.values.shape, clusters)
    costs, work = np.empty(len(rows)), VALUE_WORK * values.values_per_row * 8
    kernel = compiled(_build_pairwise, costs.dtype)
    arguments = ones, others, _leaves(values.n_features), costs
    run_parts(plan, kernel, len(rows), rows_per_part(len(rows), work), work, *arguments)
    return costs


def _embedded(
    plan: Plan,
    metric: Metric,
    owners: HostArray,
    columns: HostArray,
    data: HostArray,
    shape: tuple[int, ...],
    chosen: HostArray,
) -> _Vectors:
    starts = owners.searchsorted(np.arange(shape[0] + 1))
    if metric.unit:
        # BLAS has an order of its own, so it is given the dense vectors.
        dense = np.zeros((how_many(min(plan.block_bytes, 2**19), floats(shape[1])), shape[1]))
        squares = np.empty(shape[0])
        for some in batches(shape[0], len(dense)):
            stored, used = (
                slice(starts[some.start], starts[some.stop]),
                dense[: some.stop - some.start],
            )
            cells = owners[stored] - some.start, columns[stored]
            dense[cells] = data[stored]
            squares[some], dense[cells] = np.vecdot(used, used), 0
        data = data / np.sqrt(np.where(squares > 0, squares, 1))[owners]
    return _Vectors(data, columns.astype(np.int32), starts, np.ascontiguousarray(chosen))


@lru_cache(maxsize=2)
def _leaves(n_features: int) -> HostArray:
    """Each column's leaf, as the turns that lead to it: one bit each, from the highest down.

    Columns that fill no lane have their leaf's complement.
    """
    leaves = np.empty(n_features, np.int32)

    def halve(start: int, stop: int, turns: int, bit: int) -> None:
        if stop - start <= _LEAF:
            leaves[start:stop] = turns
            return
        middle = start + (stop - start) // (2 * _LANES) * _LANES
        halve(start, middle, turns, bit >> 1)
        halve(middle, stop, turns | bit, bit >> 1)

    halve(0, n_features, 0, 2**30)
    leaves[n_features - n_features % _LANES :] ^= -1
    return leaves


@inlined
def _drain(lanes: Pointer) -> float:
    total: float = (lanes[0] + lanes[1]) + (lanes[2] + lanes[3])
    upper: float = (lanes[4] + lanes[5]) + (lanes[6] + lanes[7])
    for lane in range(_LANES):
        lanes[lane] = 0.0
    return total + upper


def _build_pairwise() -> Kernel:
    def pairwise(
        queue: Int64s, ones: _Vectors, others: _Vectors, leaves: Int32s, costs: Doubles
    ) -> None:
        enter_kernel(queue)
        lanes, end = scratch(pointer(costs), _LANES), len(leaves)
        # Finished subtrees wait on a stack, each with the turn at which the next one parts from it.
        waiting, partings = (
            scratch(pointer(costs), _MOST_DEPTH),
            scratch(pointer(queue), _MOST_DEPTH),
        )
        for lane in range(_LANES):
            lanes[lane] = 0.0
        while True:
            part, start, stop = take_part(queue)
            if part < 0:
                return
            for pair in range(start, stop):
                i, i_end = ones.starts[ones.chosen[pair]], ones.starts[ones.chosen[pair] + 1]
                j, j_end = (
                    others.starts[others.chosen[pair]],
                    others.starts[others.chosen[pair] + 1],
                )
                leaf, depth = 0, 0
                while i < i_end or j < j_end:
                    left = ones.columns[i] if i < i_end else end
                    right = others.columns[j] if j < j_end else end
                    column = left if left < right else right
                    difference = ones.data[i] if left == column else 0.0
                    difference -= others.data[j] if right == column else 0.0
                    i, j = i + (left == column), j + (right == column)
                    is_last = leaves[column] < 0
                    parting = leaf ^ (~leaves[column] if is_last else leaves[column])
                    if parting:
                        total = _drain(lanes)
                        while depth and partings[depth - 1] < parting:
                            total, depth = total + waiting[depth - 1], depth - 1
                        waiting[depth], partings[depth] = total, parting
                        leaf, depth = leaf ^ parting, depth + 1
                    if is_last:
                        total = _drain(lanes)
                        lanes[0] = total + difference * difference
                    else:
                        lanes[column % _LANES] += difference * difference
                total = _drain(lanes)
                for level in range(depth - 1, -1, -1):
                    total += waiting[level]
                pointer(costs)[pair] = total

    return pairwise
