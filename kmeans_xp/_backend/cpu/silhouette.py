"""The fused twins of `primitives.silhouette`.

For Euclidean sums, rows are put in *runs* that agree in every labelling. Distances are added up
in a register along a run, so further labellings cost next to nothing.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from kmeans_xp._backend.arrays import HostArray
from kmeans_xp._backend.cpu import simd
from kmeans_xp._backend.cpu.arguments import Doubles, Int, Int32s, Int64s, Reals, Table
from kmeans_xp._backend.cpu.launch import (
    Kernel,
    Pointer,
    compiled,
    inlined,
    part_length,
    run,
    take_part,
)
from kmeans_xp._backend.cpu.simd import aligned, at, lanes, lesser, load, pointer, scratch, store
from kmeans_xp._backend.cpu.tiles import PADDING, Layout, four_costs, gather, layout, list_rows
from kmeans_xp._backend.plan import Plan
from kmeans_xp._backend.primitives.silhouette import joint_column

# Distances are found in squares of this side, which stay in cache.
_SIDE = 64
_SQUARE = _SIDE * _SIDE
_LIST = _SIDE + PADDING
_STRIP = _SIDE * simd.VECTOR_BYTES // 4
_NO_MIRROR = np.empty(0)


def euclidean_sums(
    plan: Plan, values: HostArray, groups: HostArray, n_groups: int, targets: HostArray | None
) -> HostArray:
    order, groups, run_ends = _runs(groups)
    points = np.ascontiguousarray(plan.place.take_rows(values, order))
    table = points if targets is None else targets
    part_rows = part_length(len(table), 512 if targets is None else 128)
    starts = np.arange(0, len(table), part_rows)
    kernel = compiled(_build_pairs, values.dtype)
    width = simd.VECTOR_BYTES // values.itemsize
    sums = np.zeros((-(-len(table) // width), n_groups, width))

    def measure(firsts: HostArray, length: int, mirrored: HostArray = _NO_MIRROR) -> None:
        """Hold each part against `length` points from its one of `firsts`."""
        runs = groups.ravel(), groups.shape[1], n_groups, run_ends
        arguments = points.ravel(), firsts, length, *runs, sums.ravel(), mirrored.ravel()
        run(plan, kernel, table, part_rows, length * (values.shape[1] + 8), *arguments)

    def by_row() -> HostArray:
        return sums.transpose(0, 2, 1).reshape(-1, n_groups)[: len(table)]

    if targets is not None:
        measure(np.zeros_like(starts), len(points))
        return by_row()
    # In each round every part meets another, so that no two threads add to the same sums.
    mirrored = np.zeros_like(sums)
    for shift in range(len(starts) // 2 + 1):
        meet_twice = 2 * shift % len(starts) == 0
        measure(np.roll(starts, -shift), part_rows, _NO_MIRROR if meet_twice else mirrored)
    sums += mirrored
    del mirrored
    found = np.empty((len(points), n_groups))
    found[order] = by_row()
    return found


def _runs(groups: HostArray) -> tuple[HostArray, HostArray, HostArray]:
    """An order that makes runs, the groups in that order, and where each row's run ends."""
    # Keys that collide only make runs shorter.
    multipliers = np.cumprod(np.full(groups.shape[1], 0x9E3779B1, np.uint32), dtype=np.uint32)
    order = np.argsort(groups.view(np.uint32) @ multipliers)
    groups = groups.take(order, axis=0)
    changes = np.flatnonzero(groups[1:] != groups[:-1]) // groups.shape[1] + 1
    ends = np.append(changes, len(groups))
    return order, groups, np.repeat(ends, np.diff(ends, prepend=0))


@simd.intrinsic
def _add_to_doubles(_: Any, address: Any, vector: Any) -> Any:
    def codegen(context: Any, builder: Any, _: Any, values: Any) -> Any:
        kind = ir.VectorType(ir.DoubleType(), vector.lanes)
        cell = builder.bitcast(values[0], kind.as_pointer())
        total = builder.fadd(builder.load(cell, align=1, typ=kind), builder.fpext(values[1], kind))
        builder.store(total, cell, align=1)
        return context.get_dummy_value()

    return types.void(address, vector), codegen


@inlined
def _add_runs(found: Pointer, step: int, first: int, stop: int, runs: Any, sums: Pointer) -> None:
    """Add a tile's distances to rows `first` to `stop`, which lie `step` apart, to its sums."""
    groups, n_labellings, run_ends = runs
    while first < stop:
        total, end = simd.splat(found, 0), lesser(run_ends[first], stop)
        for _ in range(first, end):
            total, found = simd.add(total, load(found)), at(found, step)
        for cell in range(first * n_labellings, (first + 1) * n_labellings):
            _add_to_doubles(at(sums, groups[cell] * lanes(found)), total)
        first = end


@inlined
def _measure_tile(
    rows: Layout, tile: Pointer, points: Pointer, first: int, stop: int, found: Pointer
) -> None:
    for point in range(first, stop, 4):
        c0, c1, c2, c3 = four_costs(tile, rows[3], points, point, stop, True)
        target = at(found, (point - first) * _SIDE)
        store(target, simd.sqrt(c0))
        store(at(target, _SIDE), simd.sqrt(c1))
        store(at(target, 2 * _SIDE), simd.sqrt(c2))
        store(at(target, 3 * _SIDE), simd.sqrt(c3))


def _build_pairs() -> Kernel:
    def pairs(
        queue: Int64s,
        table: Table,
        room: Reals,
        points: Reals,
        firsts: Int64s,
        length: Int,
        groups: Int32s,
        n_labellings: Int,
        n_groups: Int,
        run_ends: Int64s,
        sums: Doubles,
        mirrored: Doubles,
    ) -> None:
        rows, tile = layout(table), aligned(room)
        runs = pointer(groups), n_labellings, pointer(run_ends)
        square, strip = scratch(tile, _SQUARE), scratch(tile, _STRIP)
        listed, lines = scratch(queue, _LIST), scratch(queue, _LIST)
        list_rows(lines, 0, _SIDE)
        while True:
            part, start, stop = take_part(queue)
            if part < 0:
                return
            begin = pointer(firsts)[part]
            end = lesser(begin + length, run_ends.size)
            for top in range(start, stop, _SIDE):
                bottom = lesser(top + _SIDE, stop)
                list_rows(listed, top, bottom - top)
                for left in range(begin, end, _SIDE):
                    right = lesser(left + _SIDE, end)
                    for row in range(top, bottom, lanes(tile)):
                        found = at(square, row - top)
                        gather(rows, at(listed, row - top), tile, False)
                        _measure_tile(rows, tile, pointer(points), left, right, found)
                        own = at(pointer(sums), row * n_groups)
                        _add_runs(found, _SIDE, left, right, runs, own)
                    # Transposed, the same distances serve the points too.
                    for point in range(left, right if mirrored.size else left, lanes(tile)):
                        gather((square, _SIDE, 1, _SIDE), at(lines, point - left), strip, False)
                        theirs = at(pointer(mirrored), point * n_groups)
                        _add_runs(strip, lanes(tile), top, bottom, runs, theirs)

    return pairs


def manhattan_sums(
    plan: Plan, values: HostArray, groups: HostArray, n_groups: int, targets: HostArray | None
) -> HostArray:
    def sort(feature: int) -> tuple[HostArray, HostArray]:
        column = joint_column(plan, values, targets, feature)
        order = np.argsort(column)
        return column[order], order

    kernel = compiled(_build_walk, np.dtype(np.float64))
    sums = np.zeros((len(values if targets is None else targets), n_groups))
    first_target = 0 if targets is None else len(values)
    for column, order in plan.workers.map(sort, range(values.shape[1]), at_once=3):
        for direction in (1, -1):
            members = groups.ravel(), groups.shape[1], np.zeros(3 * n_groups)
            kernel(column, order, direction, *members, first_target, sums.ravel())
    return sums


def _build_walk() -> Kernel:
    def walk(
        column: Doubles,
        order: Int64s,
        direction: Int,
        groups: Int32s,
        n_labellings: Int,
        state: Doubles,
        first_target: Int,
        sums: Doubles,
    ) -> None:
        """Add each target's distances to the rows that come before it in this direction."""
        n_groups, n_rows = state.size // 3, groups.size // n_labellings
        # Per group: the rows passed, the last of them, and the others' distances to that one.
        counts = pointer(state)
        lasts, totals = at(counts, n_groups), at(counts, 2 * n_groups)
        for step in range(column.size):
            position = step if direction > 0 else column.size - 1 - step
            value, row = direction * pointer(column)[position], pointer(order)[position]
            if row >= first_target:
                own = at(pointer(sums), (row - first_target) * n_groups)
                for group in range(n_groups):
                    own[group] += totals[group] + counts[group] * (value - lasts[group])
            for labelling in range(n_labellings if row < n_rows else 0):
                group = pointer(groups)[row * n_labellings + labelling]
                totals[group] += counts[group] * (value - lasts[group])
                counts[group] += 1
                lasts[group] = value

    return walk
