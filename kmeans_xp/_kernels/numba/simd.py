"""Intrinsics for vectors."""

from collections.abc import Callable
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


def _call(builder: Any, name: str, *vectors: Any) -> Any:
    kind = vectors[0].type
    return call_llvm(builder, f"{name}.v{kind.count}{kind.element.intrinsic_name}", kind, *vectors)


@intrinsic
def lanes(_: Any, address: Any) -> Any:
    """How many of the elements at `address` make a vector."""
    count = Vector(address.dtype).lanes
    return emit(types.intp, (address,), lambda c, b, p: c.get_constant(types.intp, count))


@intrinsic
def load(_: Any, address: Any) -> Any:
    kind = Vector(address.dtype)
    return emit(kind, (address,), lambda c, b, p: load_ir(b, p, c.get_value_type(kind)))


@intrinsic
def load_doubles(_: Any, address: Any, first: Any, stop: Any) -> Any:
    """A float64 vector of the elements from `first` to `stop`, with zeros in the other lanes."""
    kind = Vector(types.float64)

    def build(context: Any, builder: Any, source: Any, *ends: Any) -> Any:
        stored = ir.VectorType(context.get_value_type(address.dtype), kind.lanes)
        numbers = ir.VectorType(INT32, kind.lanes)(list(range(kind.lanes)))
        low, high = (broadcast(builder, builder.trunc(end, INT32), kind.lanes) for end in ends)
        mask = builder.and_(
            builder.icmp_signed(">=", numbers, low), builder.icmp_signed("<", numbers, high)
        )
        arguments = [builder.bitcast(source, stored.as_pointer()), INT32(1), mask, stored(None)]
        name = f"masked.load.v{kind.lanes}{stored.element.intrinsic_name}.p0"
        found = call_llvm(builder, name, stored, *arguments)
        doubles = context.get_value_type(kind)
        return found if stored == doubles else builder.fpext(found, doubles)

    return emit(kind, (address, types.intp, types.intp), build)


@intrinsic
def store(_: Any, address: Any, vector: Any) -> Any:
    return emit(types.void, (address, vector), lambda c, b, p, v: store_ir(b, p, v))


@intrinsic
def store_singles(_: Any, address: Any, doubles: Any) -> Any:
    kind = ir.VectorType(ir.FloatType(), doubles.lanes)
    return emit(
        types.void, (address, doubles), lambda c, b, p, v: store_ir(b, p, b.fptrunc(v, kind))
    )


@intrinsic
def store_int32(_: Any, address: Any, vector: Any) -> Any:
    kind = ir.VectorType(INT32, vector.lanes)
    return emit(types.void, (address, vector), lambda c, b, p, v: store_ir(b, p, b.fptosi(v, kind)))


@intrinsic
def splat(_: Any, like: Any, number: Any) -> Any:
    """`number` in every lane, in the type that `like` points to."""
    kind = Vector(like.dtype)

    def build(context: Any, builder: Any, _: Any, value: Any) -> Any:
        return broadcast(builder, value, kind.lanes)

    return emit(kind, (like, like.dtype), build)


def _lanewise(build: Callable[[Any, Any, Any], Any]) -> Any:
    return intrinsic(lambda _, x, y: emit(x, (x, y), lambda c, b, u, v: build(b, u, v)))


def _minimum(builder: Any, x: Any, y: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", x, y), x, y)


def _maximum(builder: Any, x: Any, y: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", x, y), x, y)


add = _lanewise(lambda b, x, y: b.fadd(x, y))
subtract = _lanewise(lambda b, x, y: b.fsub(x, y))
multiply = _lanewise(lambda b, x, y: b.fmul(x, y))
divide = _lanewise(lambda b, x, y: b.fdiv(x, y))
minimum, maximum = _lanewise(_minimum), _lanewise(_maximum)


def _unary(name: str) -> Any:
    return intrinsic(lambda _, x: emit(x, (x,), lambda c, b, v: _call(b, name, v)))


sqrt, absolute, nearest_whole = _unary("sqrt"), _unary("fabs"), _unary("rint")


@intrinsic
def multiply_add(_: Any, x: Any, y: Any, z: Any) -> Any:
    return emit(x, (x, y, z), lambda c, b, *vectors: _call(b, "fmuladd", *vectors))


def _across_lanes(join: Callable[[Any, Any, Any], Any]) -> Any:
    def build(_: Any, builder: Any, vector: Any) -> Any:
        while (count := vector.type.count) > 1:
            halves = [list(range(first, first + count // 2)) for first in (0, count // 2)]
            vector = join(builder, *(shuffle(builder, vector, vector, half) for half in halves))
        return builder.extract_element(vector, INT32(0))

    return intrinsic(lambda _, x: emit(x.dtype, (x,), build))


sum_lanes = _across_lanes(lambda b, x, y: b.fadd(x, y))
min_lanes, max_lanes = _across_lanes(_minimum), _across_lanes(_maximum)


@intrinsic
def with_lane(_: Any, x: Any, lane: Any, number: Any) -> Any:
    """x with `number` in one lane. Loading a vector just after storing a part of it is slow."""

    def build(_: Any, builder: Any, vector: Any, place: Any, value: Any) -> Any:
        numbers = ir.VectorType(INT32, x.lanes)(list(range(x.lanes)))
        places = broadcast(builder, builder.trunc(place, INT32), x.lanes)
        is_there = builder.icmp_signed("==", numbers, places)
        return builder.select(is_there, broadcast(builder, value, x.lanes), vector)

    return emit(x, (x, types.intp, x.dtype), build)


@intrinsic
def where_less(_: Any, x: Any, y: Any, then: Any, otherwise: Any) -> Any:
    def build(_: Any, builder: Any, u: Any, v: Any, *choices: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", u, v), *choices)

    return emit(then, (x, y, then, otherwise), build)


@intrinsic
def where_observed(_: Any, x: Any, then: Any, missing: Any) -> Any:
    """`then`, with 0 in the lanes where x is NaN if `missing`, which should fold to a constant."""

    def build(_: Any, builder: Any, cells: Any, values: Any, flag: Any) -> Any:
        kept = builder.select(builder.fcmp_ordered("ord", cells, cells), values, values.type(None))
        return builder.select(flag, kept, values)

    return emit(then, (x, then, types.boolean), build)


@intrinsic
def difference(_: Any, x: Any, point: Any, missing: Any) -> Any:
    """x - point, with 0 in the lanes where x is NaN if `missing`."""

    def build(_: Any, builder: Any, cells: Any, other: Any, flag: Any) -> Any:
        plain = builder.fsub(cells, other)
        kept = builder.select(builder.fcmp_ordered("ord", cells, cells), plain, plain.type(None))
        return builder.select(flag, kept, plain)

    return emit(x, (x, point, types.boolean), build)


@intrinsic
def less_bits(_: Any, x: Any, y: Any) -> Any:
    """A bit for each lane in which x < y."""

    return emit(types.intp, (x, y), lambda c, b, u, v: _bits(b, b.fcmp_ordered("<", u, v)))


def _bits(builder: Any, flags: Any) -> Any:
    return builder.zext(builder.bitcast(flags, ir.IntType(flags.type.count)), cgutils.intp_t)


@intrinsic
def add_cost(_: Any, total: Any, difference: Any, squared: Any) -> Any:
    """total + difference**2, or total + |difference|. `squared` should fold to a constant."""

    def build(_: Any, builder: Any, running: Any, step: Any, flag: Any) -> Any:
        absolute = builder.fadd(running, _call(builder, "fabs", step))
        return builder.select(flag, _call(builder, "fmuladd", step, step, running), absolute)

    return emit(total, (total, difference, types.boolean), build)


@intrinsic
def look_up(_: Any, table: Any, indices: Any) -> Any:
    """The vector of `table[indices[lane]]`."""
    kind = Vector(table.dtype)

    def build(context: Any, builder: Any, base: Any, numbers: Any) -> Any:
        found = context.get_value_type(kind)(ir.Undefined)
        for lane in map(INT32, range(kind.lanes)):
            value = builder.load(builder.gep(base, [builder.load(builder.gep(numbers, [lane]))]))
            found = builder.insert_element(found, value, lane)
        return found

    return emit(kind, (table, indices), build)


@intrinsic
def scatter(_: Any, table: Any, indices: Any, vector: Any) -> Any:
    """The reverse of `look_up`. It loads addresses in batches, since loads may wait for stores."""

    def build(_: Any, builder: Any, base: Any, numbers: Any, values: Any) -> None:
        for first in range(0, vector.lanes, 8):
            some = [INT32(lane) for lane in range(first, min(first + 8, vector.lanes))]
            cells = [builder.gep(base, [builder.load(builder.gep(numbers, [i]))]) for i in some]
            for lane, cell in zip(some, cells, strict=True):
                builder.store(builder.extract_element(values, lane), cell)

    return emit(types.void, (table, indices, vector), build)


@intrinsic
def unequal_bits(_: Any, x: Any, y: Any) -> Any:
    """A bit for each lane in which two integer vectors differ."""
    return emit(types.intp, (x, y), lambda c, b, u, v: _bits(b, b.icmp_signed("!=", u, v)))


@intrinsic
def list_bits(_: Any, listed: Any, count: Any, bits: Any, first: Any) -> Any:
    """Append `first` + lane for each set bit of an int32 vector's lanes. Returns the new count.

    It has no branches, and may write up to a vector's length past the end of the list.
    """
    places = [[bit for bit in range(8) if mask >> bit & 1] for mask in range(256)]
    packed = b"".join(bytes(set_bits).ljust(8, b"\0") for set_bits in places)

    def build(context: Any, builder: Any, target: Any, end: Any, flags: Any, base: Any) -> Any:
        table = context.insert_const_bytes(builder.module, packed, "set_bits")
        bases = broadcast(builder, builder.trunc(base, INT32), 8)
        for shift in range(0, Vector(types.int32).lanes, 8):
            mask = builder.and_(builder.lshr(flags, end.type(shift)), end.type(255))
            entry = builder.gep(table, [builder.mul(mask, end.type(8))])
            numbers = load_ir(builder, entry, ir.VectorType(ir.IntType(8), 8))
            offsets = builder.add(bases, bases.type([shift] * 8))
            numbers = builder.add(builder.zext(numbers, bases.type), offsets)
            store_ir(builder, builder.gep(target, [end]), numbers)
            end = builder.add(end, builder.ctpop(mask))
        return end

    return emit(types.intp, (listed, types.intp, types.intp, types.intp), build)
