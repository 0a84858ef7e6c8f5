"""The fused twins of `portable.medians`."""

import math
from typing import Any

import numpy as np

from kmeans_xp._kernels.numba import simd
from kmeans_xp._kernels.numba.arguments import Doubles, Int, Int32s, Int64s, Reals, Table
from kmeans_xp._kernels.numba.compiler import Kernel, Pointer, compiled, inlined
from kmeans_xp._kernels.numba.launch import (
    NO_WEIGHTS,
    aligned_zeros,
    own_tile,
    part_length,
    run,
    take_part,
)
from kmeans_xp._kernels.numba.llvm import DOUBLES
from kmeans_xp._kernels.numba.one_row import copy_row
from kmeans_xp._kernels.numba.scalars import at, lesser, lowest_bit, pointer, rolled, scratch
from kmeans_xp._kernels.numba.simd import add, less_bits, load, splat, store, where_less
from kmeans_xp._kernels.numba.spin_pool import enter_kernel
from kmeans_xp._kernels.numba.sums import sum_parts, weights_of
from kmeans_xp._kernels.numba.tiles import layout
from kmeans_xp._kernels.portable.medians import Brackets, Collected, Tally
from kmeans_xp._runtime.arrays import HostArray
from kmeans_xp._runtime.block import Block
from kmeans_xp._runtime.memory import floats, how_many
from kmeans_xp._runtime.plan import Plan

_RUN = 1024


def tally(plan: Plan, block: Block, labels: HostArray, brackets: Brackets) -> Tally:
    table, (n_clusters, n_features, _) = block.values, brackets.marks.shape
    most_parts = min(32, how_many(plan.budget // 8, floats(n_clusters * (n_features + 16), 5)))
    part_rows = part_length(len(table), max(256 * n_clusters, 2**15 // n_features), most_parts)
    n_parts = -(-len(table) // part_rows)
    room = n_features + int(min(brackets.room, n_features) * part_rows)
    # Marks and sums lie zone after zone, in whole vectors.
    width = n_features + -n_features % DOUBLES
    marks = aligned_zeros((n_clusters, 3, width))
    marks[..., :n_features] = brackets.marks.mT
    ends, counts = aligned_zeros((n_parts, n_clusters, 5, width)), np.empty(n_parts, np.int64)
    # One spare row per part takes what no longer fits.
    size = n_parts * (room + n_features)
    cells, values = np.empty(size, np.int32), np.empty(size, table.dtype)
    weights = NO_WEIGHTS if block.weights is None else np.empty(size)
    run(
        plan,
        compiled(_build_tally, table.dtype, brackets.missing),
        table,
        part_rows,
        32 * n_features,
        weights_of(block),
        np.ascontiguousarray(labels, np.int32),
        marks.ravel(),
        brackets.wanted.astype(np.int32),
        brackets.stride,
        ends.ravel(),
        counts,
        cells,
        values,
        weights,
    )

    def used(array: HostArray) -> HostArray:
        parts = zip(array.reshape(n_parts, -1), counts.tolist(), strict=True)
        return np.concatenate([part[:count] for part, count in parts])

    collected = Collected(used(cells), used(values), used(weights) if weights.size else None)
    summed = sum_parts(ends)[..., :n_features]
    if not brackets.missing:
        summed[:, 4] = summed[:, 4, :1]
    return Tally(summed.mT, collected, brackets.stride == 1 and int(counts.max()) < room)


def cell_quantiles(plan: Plan, collected: Collected, fractions: HostArray) -> HostArray:
    cells, values, weights = collected
    stops = np.zeros(len(fractions) + 1, np.int64)
    np.cumsum(np.bincount(cells, minlength=len(fractions))[:-1], out=stops[2:])
    weights = NO_WEIGHTS if weights is None else weights
    by_cell = np.empty_like(values), np.empty_like(weights)
    bucket = compiled(_build_bucket, values.dtype)
    bucket(cells.astype(np.int32, copy=False), values, weights, stops[1:], *by_cell)
    found = np.empty(fractions.shape, values.dtype)
    per_cell = 1 + len(values) // len(fractions)
    select = compiled(_build_select, values.dtype)
    part_cells = max(1, 8192 // per_cell)
    run(plan, select, found, part_cells, 400 * per_cell, stops, *by_cell, fractions.ravel())
    return found


@inlined
def _weigh(x: Any, full: Any, marks: Pointer, ends: Pointer, width: int) -> Any:
    """Add `full` to the weights up to each zone's end. Returns a bit for each value to collect."""
    low, pivot, high = load(marks), load(at(marks, width)), load(at(marks, 2 * width))
    none = splat(marks, 0)
    to_low, to_pivot = where_less(low, x, none, full), where_less(x, pivot, full, none)
    past_pivot, to_high = where_less(pivot, x, none, full), where_less(x, high, full, none)
    store(ends, add(load(ends), to_low))
    store(at(ends, width), add(load(at(ends, width)), to_pivot))
    store(at(ends, 2 * width), add(load(at(ends, 2 * width)), past_pivot))
    store(at(ends, 3 * width), add(load(at(ends, 3 * width)), to_high))
    return less_bits(low, x) & less_bits(x, high) & (less_bits(x, pivot) | less_bits(pivot, x))


def _build_tally(missing: bool) -> Kernel:
    def tally(
        queue: Int64s,
        table: Table,
        room: Reals,
        weights: Doubles,
        labels: Int32s,
        all_marks: Doubles,
        wanted: Int32s,
        stride: Int,
        all_ends: Doubles,
        counts: Int64s,
        cells: Int32s,
        values: Reals,
        value_weights: Doubles,
    ) -> None:
        tile = own_tile(queue, room, enter_kernel(queue))
        rows, n_features, listed = layout(table), table.shape[1], scratch(queue, _RUN)
        size, width = cells.size // counts.size, all_marks.size // (3 * wanted.size)
        while True:
            part, start, stop = take_part(queue)
            if part < 0:
                return
            end, limit = part * size, (part + 1) * size - n_features
            part_ends = at(pointer(all_ends), 5 * part * wanted.size * width)
            for base in range(start, stop, _RUN):
                # Listing the wanted rows first spares a branch that cannot be predicted.
                count, last = 0, lesser(base + _RUN, stop)
                for row in range(base, last):
                    listed[count] = row
                    count += pointer(wanted)[pointer(labels)[row]]
                # A whole vector is quicker to load than part of one, and what lies past the row
                # falls in no bracket.
                may_overrun = rows[1] > 0 and rows[2] == 1 and last + DOUBLES <= table.shape[0]
                for turn in range(count):
                    row = listed[turn]
                    label = pointer(labels)[row]
                    weight = pointer(weights)[row] if weights.size else 1.0
                    marks = at(pointer(all_marks), 3 * label * width)
                    ends = at(part_ends, 5 * label * width)
                    if not missing:
                        ends[4 * width] += weight
                    source, column, inside = at(rows[0], row * rows[1]), 0, 0
                    if not may_overrun:
                        source = copy_row(rows, row, tile)
                    while column < n_features:
                        x = simd.load_doubles(at(source, column), 0, DOUBLES)
                        full = simd.where_observed(x, splat(marks, weight), missing)
                        if missing:
                            observed = at(ends, 4 * width + column)
                            store(observed, add(load(observed), full))
                        found = _weigh(x, full, at(marks, column), at(ends, column), width)
                        inside |= found << (column & 63)
                        first, column = column & -64, rolled(column + DOUBLES)
                        if inside == 0 or (column < n_features and column & 63):
                            continue
                        if weight == 0 or (stride > 1 and row % stride):
                            inside = 0
                        while inside:
                            position, inside = first + lowest_bit(inside), inside & (inside - 1)
                            pointer(cells)[end] = label * n_features + position
                            pointer(values)[end] = source[position]
                            if weights.size:
                                pointer(value_weights)[end] = weight
                            end += 1
                        end = lesser(end, limit)
            pointer(counts)[part] = end - part * size

    return tally


def _build_bucket() -> Kernel:
    def bucket(
        cells: Int32s,
        values: Reals,
        weights: Doubles,
        cursors: Int64s,
        values_by_cell: Reals,
        weights_by_cell: Doubles,
    ) -> None:
        for position in range(cells.size):
            cursor = at(pointer(cursors), pointer(cells)[position])
            pointer(values_by_cell)[cursor[0]] = pointer(values)[position]
            if weights.size:
                pointer(weights_by_cell)[cursor[0]] = pointer(weights)[position]
            cursor[0] += 1

    return bucket


@inlined
def _partition(
    values: Pointer, weights: Any, start: int, stop: int, pivot: float, or_equal: bool
) -> tuple[int, float]:
    """Move the values below the pivot to the front. Returns their end and their weight."""
    end, weight, masses = start, 0.0, pointer(weights)
    for position in range(start, stop):
        value = values[position]
        below = value <= pivot if or_equal else value < pivot
        values[position], values[end] = values[end], value
        if weights.size:
            weight += masses[position] * below
            masses[position], masses[end] = masses[end], masses[position]
        end += below
    return end, weight if weights.size else end - start + 0.0


def _build_select() -> Kernel:
    def select(
        queue: Int64s,
        found: Table,
        _: Reals,
        edges: Int64s,
        all_values: Reals,
        weights: Doubles,
        fractions: Doubles,
    ) -> None:
        enter_kernel(queue)
        values, n_targets, shuffle = pointer(all_values), found.shape[1], 0
        while True:
            part, first_cell, stop_cell = take_part(queue)
            if part < 0:
                return
            for cell in range(first_cell, stop_cell):
                start, cell_stop = pointer(edges)[cell], pointer(edges)[cell + 1]
                total = 0.0 if weights.size else cell_stop - start + 0.0
                for position in range(start, cell_stop if weights.size else start):
                    total += pointer(weights)[position]
                # Everything before `start` is at most `answer`, and weighs `passed`.
                passed, answer, shuffle = 0.0, math.nan, cell
                for target in range(cell * n_targets, (cell + 1) * n_targets):
                    wanted, stop = pointer(fractions)[target] * total, cell_stop
                    while start < stop and (passed < wanted or passed == 0):
                        shuffle = (shuffle * 48271 + 11) & 0x7FFFFFFF
                        pivot = answer = values[start + (shuffle * (stop - start) >> 31)]
                        end, weight = _partition(values, weights, start, stop, pivot, False)
                        if end > start and passed + weight >= wanted:
                            stop = end
                            continue
                        if end == start or passed + weight + 1 >= wanted or weights.size:
                            end, equal = _partition(values, weights, end, stop, pivot, True)
                            weight += equal
                        start, passed = end, passed + weight
                    pointer(found)[target] = answer

    return select
