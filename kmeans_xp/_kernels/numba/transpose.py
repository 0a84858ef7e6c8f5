"""Intrinsics that put one row of a table into each lane of a tile."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from kmeans_xp._kernels.numba.llvm import (
    INT32,
    Vector,
    broadcast,
    call_llvm,
    emit,
    intrinsic,
    load_ir,
    shuffle,
    store_ir,
)


@intrinsic
def row_addresses(_: Any, tile: Any, values: Any, row_step: Any, listed: Any) -> Any:
    """The addresses of the first rows in `listed`, one for each lane of the tile."""
    kind = types.UniTuple(values, Vector(tile.dtype).lanes)

    def build(context: Any, builder: Any, _: Any, base: Any, step: Any, numbers: Any) -> Any:
        rows = [builder.load(builder.gep(numbers, [INT32(i)])) for i in range(kind.count)]
        offsets = [builder.mul(builder.sext(row, step.type), step) for row in rows]
        return context.make_tuple(builder, kind, [builder.gep(base, [i]) for i in offsets])

    return emit(kind, (tile, values, types.intp, listed), build)


@intrinsic
def store_column(_: Any, tile: Any, rows: Any, offset: Any, origin: Any, scale: Any) -> Any:
    """Store the element at `offset` in each row; if narrowed, less `origin[0]` and scaled."""

    def build(
        context: Any, builder: Any, target: Any, addresses: Any, shift: Any, o: Any, s: Any
    ) -> None:
        column = ir.VectorType(context.get_value_type(rows.dtype.dtype), rows.count)(ir.Undefined)
        for lane, address in enumerate(cgutils.unpack_tuple(builder, addresses)):
            value = builder.load(builder.gep(address, [shift]))
            column = builder.insert_element(column, value, INT32(lane))
        if rows.dtype != tile:
            column = _narrow(builder, column, s, broadcast(builder, builder.load(o), rows.count))
        store_ir(builder, target, column)

    return emit(types.void, (tile, rows, types.intp, origin, types.float64), build)


@intrinsic
def store_columns(_: Any, tile: Any, rows: Any, offset: Any, origin: Any, scale: Any) -> Any:
    """Like `store_column`, for as many neighbouring columns as take 16 bytes of the tile.

    No shuffle crosses a 16-byte boundary, which keeps them cheap on every CPU.
    """
    side, count = 128 // tile.dtype.bitwidth, rows.count

    def build(
        context: Any, builder: Any, target: Any, addresses: Any, shift: Any, o: Any, s: Any
    ) -> None:
        kind = ir.VectorType(context.get_value_type(rows.dtype.dtype), side)
        starts = cgutils.unpack_tuple(builder, addresses)
        vectors = [load_ir(builder, builder.gep(start, [shift]), kind) for start in starts]
        if rows.dtype != tile:
            subtracted = load_ir(builder, o, kind)
            vectors = [_narrow(builder, vector, s, subtracted) for vector in vectors]
        while len(vectors) > side:
            both = list(range(2 * vectors[0].type.count))
            vectors = [
                shuffle(builder, vectors[i], vectors[i + side], both)
                for first in range(0, len(vectors), 2 * side)
                for i in range(first, first + side)
            ]
        low = [i - i % side + i % side // 2 + i % 2 * count for i in range(count)]
        high = [lane + side // 2 for lane in low]
        for _ in range(side.bit_length() - 1):
            vectors = [
                shuffle(builder, vectors[i], vectors[i + side // 2], half)
                for i in range(side // 2)
                for half in (low, high)
            ]
        for column, vector in enumerate(vectors):
            store_ir(builder, builder.gep(target, [INT32(column * count)]), vector)

    return emit(types.void, (tile, rows, types.intp, origin, types.float64), build)


@intrinsic
def store_run(_: Any, tile: Any, first: Any, origin: Any, scale: Any) -> Any:
    """Like `store_column`, where the elements lie side by side from the address `first`."""
    count = Vector(tile.dtype).lanes

    def build(context: Any, builder: Any, target: Any, source: Any, o: Any, s: Any) -> None:
        column = load_ir(builder, source, ir.VectorType(context.get_value_type(first.dtype), count))
        if first != tile:
            column = _narrow(builder, column, s, broadcast(builder, builder.load(o), count))
        store_ir(builder, target, column)
        for ahead in range(0, count, 512 // first.dtype.bitwidth):
            emit_prefetch(builder, builder.gep(source, [INT32(2 * count + ahead)]))

    return emit(types.void, (tile, first, origin, types.float64), build)


@intrinsic
def prefetch(_: Any, address: Any) -> Any:
    return emit(types.void, (address,), lambda c, b, p: emit_prefetch(b, p))


@intrinsic
def prefetch_column(_: Any, rows: Any, offset: Any) -> Any:
    def build(_: Any, builder: Any, addresses: Any, shift: Any) -> None:
        for address in cgutils.unpack_tuple(builder, addresses):
            emit_prefetch(builder, builder.gep(address, [shift]))

    return emit(types.void, (rows, types.intp), build)


def _narrow(builder: Any, doubles: Any, scale: Any, origin: Any) -> Any:
    singles = ir.VectorType(ir.FloatType(), doubles.type.count)
    # A power of two scales exactly, so this is (doubles - origin) * scale in one instruction.
    scales = broadcast(builder, scale, doubles.type.count)
    product = builder.fmul(doubles, scales, flags=["contract"])
    offsets = builder.fsub(product, builder.fmul(origin, scales), flags=["contract"])
    return builder.fptrunc(offsets, singles)


def emit_prefetch(builder: Any, address: Any, nearness: int = 3) -> None:
    """A `nearness` of 3 is the first-level cache, and 2 the second."""
    for_reading_data = INT32(0), INT32(nearness), INT32(1)
    start = builder.bitcast(address, cgutils.voidptr_t)
    call_llvm(builder, "prefetch.p0", ir.VoidType(), start, *for_reading_data)
