"""Intrinsics for raw pointers and single numbers."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from kmeans_xp._kernels.numba.llvm import VECTOR_BYTES, emit, intrinsic


@intrinsic
def pointer(_: Any, array: Any) -> Any:
    """The address of an array's first element."""
    return emit(
        types.CPointer(array.dtype), (array,), lambda c, b, a: c.make_array(array)(c, b, a).data
    )


@intrinsic
def row_of(_: Any, table: Any, row: Any) -> Any:
    """The address at which a row of a two-dimensional array starts."""

    def build(context: Any, builder: Any, value: Any, number: Any) -> Any:
        array = context.make_array(table)(context, builder, value)
        offset = builder.mul(number, builder.extract_value(array.strides, 0))
        start = builder.gep(builder.bitcast(array.data, cgutils.voidptr_t), [offset])
        return builder.bitcast(start, array.data.type)

    return emit(types.CPointer(table.dtype), (table, types.intp), build)


@intrinsic
def aligned(_: Any, address: Any) -> Any:
    """The first address from this one at which no vector straddles a cache line."""

    def build(_: Any, builder: Any, data: Any) -> Any:
        boundary = cgutils.intp_t(min(VECTOR_BYTES, 64) - 1)
        past = builder.add(builder.ptrtoint(data, cgutils.intp_t), boundary)
        return builder.inttoptr(builder.and_(past, builder.not_(boundary)), data.type)

    return emit(address, (address,), build)


@intrinsic
def at(_: Any, address: Any, offset: Any) -> Any:
    return emit(address, (address, types.intp), lambda c, b, p, i: b.gep(p, [i]))


@intrinsic
def cast_like(_: Any, address: Any, like: Any) -> Any:
    """`address` as a pointer to the type of element that `like` holds."""
    kind = types.CPointer(like.dtype)
    return emit(kind, (address, like), lambda c, b, p, _: b.bitcast(p, c.get_value_type(kind)))


@intrinsic(prefer_literal=True)
def scratch(_: Any, like: Any, length: Any) -> Any:
    """Room on the stack for a constant number of elements of the type that `like` points to."""

    def build(context: Any, builder: Any, *_: Any) -> Any:
        with builder.goto_entry_block():
            room = builder.alloca(context.get_data_type(like.dtype), length.literal_value)
        room.align = 64
        return room

    return emit(types.CPointer(like.dtype), (like, length), build)


@intrinsic
def fetch_add(_: Any, address: Any, amount: Any) -> Any:
    """Add atomically, and return the value from before."""
    kind = address.dtype
    return emit(kind, (address, kind), lambda c, b, p, n: b.atomic_rmw("add", p, n, "seq_cst"))


@intrinsic
def element(_: Any, like: Any, number: Any) -> Any:
    """`number` in the type that `like` points to."""
    return emit(like.dtype, (like, like.dtype), lambda c, b, p, value: value)


@intrinsic
def lesser(_: Any, x: Any, y: Any) -> Any:
    """`min` for integers, which compiles much sooner than the built-in."""
    kind = types.intp
    return emit(kind, (kind, kind), lambda c, b, u, v: b.select(b.icmp_signed("<", u, v), u, v))


@intrinsic
def rolled(_: Any, counter: Any) -> Any:
    """Hide a loop's counter from LLVM, whose unrolling spills registers and halves the speed."""

    def build(_: Any, builder: Any, value: Any) -> Any:
        return builder.asm(ir.FunctionType(value.type, [value.type]), "", "=r,0", [value], False)

    return emit(types.intp, (types.intp,), build)


@intrinsic
def lowest_bit(_: Any, bits: Any) -> Any:
    return emit(types.intp, (types.intp,), lambda c, b, v: b.cttz(v, cgutils.true_bit))


@intrinsic
def floor(_: Any, x: Any) -> Any:
    """`math.floor` that stays a float."""
    return emit(
        x, (x,), lambda c, b, v: b.call(b.module.declare_intrinsic("llvm.floor", [v.type]), [v])
    )
