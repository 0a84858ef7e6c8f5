"""The kernel that adds up Euclidean distances between pairs of rows.

Distances are found a square at a time, by products about an origin amid the rows, which takes
half the arithmetic of direct differences. Where that cancels too many digits, as from a row to
itself, direct differences are taken after all. Rows come in *runs* that agree in every labelling,
and distances are added up in a register along a run, so further labellings cost next to nothing.
"""

from typing import Any

from llvmlite import ir
from numba import types

from kmeans_xp._kernels.numba import simd
from kmeans_xp._kernels.numba.arguments import Doubles, Float, Int, Int32s, Int64s, Reals, Table
from kmeans_xp._kernels.numba.compiler import Kernel, Pointer, inlined
from kmeans_xp._kernels.numba.launch import own_tile, take_part
from kmeans_xp._kernels.numba.llvm import VECTOR_BYTES, intrinsic
from kmeans_xp._kernels.numba.scalars import at, lesser, lowest_bit, pointer, rolled, scratch
from kmeans_xp._kernels.numba.simd import add, lanes, load, splat, store
from kmeans_xp._kernels.numba.spin_pool import enter_kernel
from kmeans_xp._kernels.numba.tiles import PADDING, four_costs, gather, layout, list_rows

# A square of this side stays in cache.
_SIDE = 64
# Its lines are padded, or a column of it would fall into few cache sets.
_LINE = _SIDE + VECTOR_BYTES // 4 + 8
_SQUARE = _SIDE * _LINE
_LIST = _SIDE + PADDING
_STRIP = _SIDE * VECTOR_BYTES // 4


@intrinsic
def _less_product(_: Any, total: Any, x: Any, y: Any) -> Any:
    def codegen(_: Any, builder: Any, __: Any, values: Any) -> Any:
        product = builder.fmul(*values[1:], flags=["contract"])
        return builder.fsub(values[0], product, flags=["contract"])

    return total(total, x, y), codegen


@intrinsic
def _add_to_doubles(_: Any, address: Any, vector: Any) -> Any:
    def codegen(context: Any, builder: Any, _: Any, values: Any) -> Any:
        kind = ir.VectorType(ir.DoubleType(), vector.lanes)
        cell = builder.bitcast(values[0], kind.as_pointer())
        total = builder.fadd(builder.load(cell, align=1, typ=kind), builder.fpext(values[1], kind))
        builder.store(total, cell, align=1)
        return context.get_dummy_value()

    return types.void(address, vector), codegen


@inlined
def _store_roots(found: Pointer, costs: Any) -> None:
    store(found, simd.sqrt(costs[0]))
    store(at(found, _LINE), simd.sqrt(costs[1]))
    store(at(found, 2 * _LINE), simd.sqrt(costs[2]))
    store(at(found, 3 * _LINE), simd.sqrt(costs[3]))


@inlined
def _by_differences(
    tile: Pointer, n_features: int, points: Pointer, count: int, fours: int, found: Pointer
) -> None:
    """From a tile to `count` points from `points` on: those fours whose bits are set."""
    while fours:
        point, fours = 4 * lowest_bit(fours), fours & (fours - 1)
        costs = four_costs(tile, n_features, points, point, count, True, tile, 0)
        _store_roots(at(found, point * _LINE), costs)


@inlined
def _by_products(
    tile: Pointer, n_features: int, points: Pointer, count: int, limit: float, found: Pointer
) -> int:
    """From a tile of offsets to those from `points` on.

    Returns a bit for each four points, which is set if too much cancelled.
    """
    width, norms, cancelled = lanes(tile), load(tile), 0
    # Only a point about as far from the origin as the row can cancel, so one norm will do.
    least_costs = simd.multiply(norms, splat(tile, limit))
    for point in range(0, count, 4):
        lane = point & (width - 1)
        four = at(points, (point - lane) * (n_features + 1) + lane)
        c0, c1 = add(norms, splat(tile, four[0])), add(norms, splat(tile, four[1]))
        c2, c3 = add(norms, splat(tile, four[2])), add(norms, splat(tile, four[3]))
        column = 0
        while column < n_features:
            column = rolled(column + 1)
            x, four = load(at(tile, column * width)), at(four, width)
            c0 = _less_product(c0, x, splat(tile, four[0]))
            c1 = _less_product(c1, x, splat(tile, four[1]))
            c2 = _less_product(c2, x, splat(tile, four[2]))
            c3 = _less_product(c3, x, splat(tile, four[3]))
        least = simd.minimum(simd.minimum(c0, c1), simd.minimum(c2, c3))
        cancelled |= (simd.less_bits(least, least_costs) != 0) << (point >> 2)
        _store_roots(at(found, point * _LINE), (add(c0, c0), add(c1, c1), add(c2, c2), add(c3, c3)))
    return cancelled


@inlined
def _add_runs(found: Pointer, step: int, first: int, stop: int, runs: Any, sums: Pointer) -> None:
    """Add a tile's distances to rows `first` to `stop`, which lie `step` apart, to its sums."""
    groups, n_labellings, run_ends = runs
    while first < stop:
        total, end = splat(found, 0), lesser(run_ends[first], stop)
        for _ in range((end - first) >> 2):
            pair = add(load(found), load(at(found, step)))
            other = add(load(at(found, 2 * step)), load(at(found, 3 * step)))
            total, found = add(total, add(pair, other)), at(found, 4 * step)
        for _ in range((end - first) & 3):
            total, found = add(total, load(found)), at(found, step)
        for cell in range(first * n_labellings, (first + 1) * n_labellings):
            _add_to_doubles(at(sums, groups[cell] * lanes(found)), total)
        first = end


def build_pairs() -> Kernel:
    def pairs(
        queue: Int64s,
        table: Table,
        room: Reals,
        points: Reals,
        table_offsets: Reals,
        point_offsets: Reals,
        limit: Float,
        groups: Int32s,
        n_labellings: Int,
        n_groups: Int,
        run_ends: Int64s,
        firsts: Int64s,
        length: Int,
        mutual: Int,
        sums: Doubles,
    ) -> None:
        """Hold each part of the table against `length` points from its one of `firsts`.

        If `mutual`, the table is the points. A row then meets only those from its own square on,
        and each distance serves both.

        Offsets from the origin come in tiles, each led by half their squared lengths. A cost under
        `limit` of that square has cancelled. Sums are laid out as (tiles, groups, lanes).
        """
        tile = own_tile(queue, room, enter_kernel(queue))
        rows, n_features = layout(table), table.shape[1]
        runs = pointer(groups), n_labellings, pointer(run_ends)
        square, strip = scratch(tile, _SQUARE), scratch(tile, _STRIP)
        listed, lines = scratch(queue, _LIST), scratch(queue, _LIST)
        flipped = square, _LINE, 1, _SIDE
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
                for left in range(top if mutual and top > begin else begin, end, _SIDE):
                    right, by_products = lesser(left + _SIDE, end), point_offsets.size > 0
                    count, plain = right - left, at(pointer(points), left * n_features)
                    others = at(pointer(point_offsets), left * (n_features + 1))
                    every_four = (1 << ((count + 3) >> 2)) - 1
                    for row in range(top, bottom, lanes(tile)):
                        found, undone = at(square, row - top), every_four
                        if by_products:
                            own = at(pointer(table_offsets), row * (n_features + 1))
                            undone = _by_products(own, n_features, others, count, limit, found)
                            by_products = undone != every_four
                        if undone:
                            gather(rows, at(listed, row - top), tile, tile, n_features, False)
                            _by_differences(tile, n_features, plain, count, undone, found)
                        _add_runs(
                            found, _LINE, left, right, runs, at(pointer(sums), row * n_groups)
                        )
                    if not mutual or left == top:
                        continue
                    # Transposed, the same distances serve the points too.
                    for point in range(left, right, lanes(tile)):
                        gather(flipped, at(lines, point - left), strip, strip, _SIDE, False)
                        theirs = at(pointer(sums), point * n_groups)
                        _add_runs(strip, lanes(tile), top, bottom, runs, theirs)

    return pairs
