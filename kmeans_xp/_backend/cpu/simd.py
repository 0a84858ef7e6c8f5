"""Raw pointers and a vector type for Numba, as thin wrappers around LLVM instructions.

A vector fills two registers of the CPU in use, which hides the latency of a multiply-add.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import models, register_model

intrinsic: Callable[..., Callable[..., Any]] = extending.intrinsic

_FEATURES = cpu_target.target_context.codegen().magic_tuple()[2].split(",")
VECTOR_BYTES = 2 * (64 if "+avx512f" in _FEATURES else 32 if "+avx" in _FEATURES else 16)
DOUBLES = VECTOR_BYTES // 8
_INT32 = ir.IntType(32)


class Vector(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        self.lanes = VECTOR_BYTES * 8 // dtype.bitwidth
        super().__init__(name=f"Vector({dtype} x {self.lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def emit(result: Any, arguments: tuple[Any, ...], build: Callable[..., Any]) -> Any:
    """An intrinsic's signature and code, where `build(context, builder, *values)` writes it."""

    def codegen(context: Any, builder: Any, _: Any, values: Any) -> Any:
        built = build(context, builder, *values)
        return context.get_dummy_value() if result is types.void else built

    return result(*arguments), codegen


def _call(builder: Any, name: str, *vectors: Any) -> Any:
    kind = vectors[0].type
    suffix = f"v{kind.count}{kind.element.intrinsic_name}"
    signature = ir.FunctionType(kind, [kind] * len(vectors))
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.{suffix}")
    return builder.call(function, vectors)


def _shuffle(builder: Any, a: Any, b: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(_INT32, len(lanes)), lanes))


def _load(builder: Any, address: Any, kind: Any) -> Any:
    return builder.load(builder.bitcast(address, kind.as_pointer()), align=1, typ=kind)


def _store(builder: Any, address: Any, vector: Any) -> None:
    builder.store(vector, builder.bitcast(address, vector.type.as_pointer()), align=1)


# Pointers.


@intrinsic
def pointer(_: Any, array: Any) -> Any:
    """The address of an array's first element."""
    return emit(
        types.CPointer(array.dtype), (array,), lambda c, b, a: c.make_array(array)(c, b, a).data
    )


@intrinsic
def aligned(_: Any, address: Any) -> Any:
    """The first address from this one at which no vector straddles a cache line."""

    def build(_: Any, builder: Any, data: Any) -> Any:
        boundary = cgutils.intp_t(min(VECTOR_BYTES, 64) - 1)
        past = builder.add(builder.ptrtoint(data, cgutils.intp_t), boundary)
        return builder.inttoptr(builder.and_(past, builder.not_(boundary)), data.type)

    return emit(address, (address,), build)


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


@intrinsic
def at(_: Any, address: Any, offset: Any) -> Any:
    return emit(address, (address, types.intp), lambda c, b, p, i: b.gep(p, [i]))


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
    return emit(kind, (address, kind), lambda c, b, p, n: b.atomic_rmw("add", p, n, "monotonic"))


@intrinsic
def lanes(_: Any, address: Any) -> Any:
    """How many of the elements at `address` make a vector."""
    count = Vector(address.dtype).lanes
    return emit(types.intp, (address,), lambda c, b, p: c.get_constant(types.intp, count))


@intrinsic
def element(_: Any, like: Any, number: Any) -> Any:
    """`number` in the type that `like` points to."""
    return emit(like.dtype, (like, like.dtype), lambda c, b, p, value: value)


# Vectors.


@intrinsic
def load(_: Any, address: Any) -> Any:
    kind = Vector(address.dtype)
    return emit(kind, (address,), lambda c, b, p: _load(b, p, c.get_value_type(kind)))


@intrinsic
def load_doubles(_: Any, address: Any, first: Any, stop: Any) -> Any:
    """A float64 vector of the elements from `first` to `stop`, with zeros in the other lanes."""
    kind = Vector(types.float64)

    def build(context: Any, builder: Any, source: Any, *ends: Any) -> Any:
        stored = ir.VectorType(context.get_value_type(address.dtype), kind.lanes)
        numbers = ir.VectorType(_INT32, kind.lanes)(list(range(kind.lanes)))
        low, high = (_broadcast(builder, builder.trunc(end, _INT32), kind.lanes) for end in ends)
        mask = builder.and_(
            builder.icmp_signed(">=", numbers, low), builder.icmp_signed("<", numbers, high)
        )
        arguments = [builder.bitcast(source, stored.as_pointer()), _INT32(1), mask, stored(None)]
        name = f"llvm.masked.load.v{kind.lanes}{stored.element.intrinsic_name}.p0"
        signature = ir.FunctionType(stored, [argument.type for argument in arguments])
        found = builder.call(
            cgutils.get_or_insert_function(builder.module, signature, name), arguments
        )
        doubles = context.get_value_type(kind)
        return found if stored == doubles else builder.fpext(found, doubles)

    return emit(kind, (address, types.intp, types.intp), build)


@intrinsic
def store(_: Any, address: Any, vector: Any) -> Any:
    return emit(types.void, (address, vector), lambda c, b, p, v: _store(b, p, v))


@intrinsic
def store_int32(_: Any, address: Any, vector: Any) -> Any:
    kind = ir.VectorType(_INT32, vector.lanes)
    return emit(types.void, (address, vector), lambda c, b, p, v: _store(b, p, b.fptosi(v, kind)))


@intrinsic
def splat(_: Any, like: Any, number: Any) -> Any:
    """`number` in every lane, in the type that `like` points to."""
    kind = Vector(like.dtype)

    def build(context: Any, builder: Any, _: Any, value: Any) -> Any:
        return _broadcast(builder, value, kind.lanes)

    return emit(kind, (like, like.dtype), build)


def _lanewise(build: Callable[[Any, Any, Any], Any]) -> Any:
    return intrinsic(lambda _, x, y: emit(x, (x, y), lambda c, b, u, v: build(b, u, v)))


add = _lanewise(lambda b, x, y: b.fadd(x, y))
subtract = _lanewise(lambda b, x, y: b.fsub(x, y))
multiply = _lanewise(lambda b, x, y: b.fmul(x, y))
divide = _lanewise(lambda b, x, y: b.fdiv(x, y))
minimum = _lanewise(lambda b, x, y: b.select(b.fcmp_ordered("<", x, y), x, y))
maximum = _lanewise(lambda b, x, y: b.select(b.fcmp_ordered(">", x, y), x, y))


@intrinsic
def sqrt(_: Any, x: Any) -> Any:
    return emit(x, (x,), lambda c, b, v: _call(b, "sqrt", v))


@intrinsic
def sum_lanes(_: Any, x: Any) -> Any:
    """The sum of the lanes."""

    def build(_: Any, builder: Any, vector: Any) -> Any:
        while (count := vector.type.count) > 1:
            halves = [list(range(first, first + count // 2)) for first in (0, count // 2)]
            vector = builder.fadd(*(_shuffle(builder, vector, vector, half) for half in halves))
        return builder.extract_element(vector, _INT32(0))

    return emit(x.dtype, (x,), build)


@intrinsic
def where_less(_: Any, x: Any, y: Any, then: Any, otherwise: Any) -> Any:
    def build(_: Any, builder: Any, u: Any, v: Any, *choices: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", u, v), *choices)

    return emit(then, (x, y, then, otherwise), build)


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
        for lane in map(_INT32, range(kind.lanes)):
            value = builder.load(builder.gep(base, [builder.load(builder.gep(numbers, [lane]))]))
            found = builder.insert_element(found, value, lane)
        return found

    return emit(kind, (table, indices), build)


@intrinsic
def scatter(_: Any, table: Any, indices: Any, vector: Any) -> Any:
    """The reverse of `look_up`. It loads addresses in batches, since loads may wait for stores."""

    def build(_: Any, builder: Any, base: Any, numbers: Any, values: Any) -> None:
        for first in range(0, vector.lanes, 8):
            some = [_INT32(lane) for lane in range(first, min(first + 8, vector.lanes))]
            cells = [builder.gep(base, [builder.load(builder.gep(numbers, [i]))]) for i in some]
            for lane, cell in zip(some, cells, strict=True):
                builder.store(builder.extract_element(values, lane), cell)

    return emit(types.void, (table, indices, vector), build)


@intrinsic
def unequal_bits(_: Any, x: Any, y: Any) -> Any:
    """A bit for each lane in which two integer vectors differ."""
    return emit(types.intp, (x, y), lambda c, b, u, v: _bits(b, b.icmp_signed("!=", u, v)))


@intrinsic
def as_singles(_: Any, address: Any) -> Any:
    kind = types.CPointer(types.float32)
    return emit(kind, (address,), lambda c, b, p: b.bitcast(p, c.get_value_type(kind)))


@intrinsic
def list_bits(_: Any, listed: Any, count: Any, bits: Any, first: Any) -> Any:
    """Append `first` + lane for each set bit of an int32 vector's lanes. Returns the new count.

    It has no branches, and may write up to a vector's length past the end of the list.
    """
    places = [[bit for bit in range(8) if mask >> bit & 1] for mask in range(256)]
    packed = b"".join(bytes(set_bits).ljust(8, b"\0") for set_bits in places)

    def build(context: Any, builder: Any, target: Any, end: Any, flags: Any, base: Any) -> Any:
        table = context.insert_const_bytes(builder.module, packed, "set_bits")
        bases = _broadcast(builder, builder.trunc(base, _INT32), 8)
        for shift in range(0, Vector(types.int32).lanes, 8):
            mask = builder.and_(builder.lshr(flags, end.type(shift)), end.type(255))
            entry = builder.gep(table, [builder.mul(mask, end.type(8))])
            numbers = _load(builder, entry, ir.VectorType(ir.IntType(8), 8))
            offsets = builder.add(bases, bases.type([shift] * 8))
            numbers = builder.add(builder.zext(numbers, bases.type), offsets)
            _store(builder, builder.gep(target, [end]), numbers)
            end = builder.add(end, builder.ctpop(mask))
        return end

    return emit(types.intp, (listed, types.intp, types.intp, types.intp), build)


# Gathering one row into each lane.


@intrinsic
def row_addresses(_: Any, tile: Any, values: Any, row_step: Any, listed: Any) -> Any:
    """The addresses of the first rows in `listed`, one for each lane of the tile."""
    kind = types.UniTuple(values, Vector(tile.dtype).lanes)

    def build(context: Any, builder: Any, _: Any, base: Any, step: Any, numbers: Any) -> Any:
        rows = [builder.load(builder.gep(numbers, [_INT32(i)])) for i in range(kind.count)]
        offsets = [builder.mul(builder.sext(row, step.type), step) for row in rows]
        return context.make_tuple(builder, kind, [builder.gep(base, [i]) for i in offsets])

    return emit(kind, (tile, values, types.intp, listed), build)


def _broadcast(builder: Any, value: Any, count: int) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, count)(ir.Undefined), value, _INT32(0))
    return _shuffle(builder, first, first, [0] * count)


def _narrow(builder: Any, doubles: Any, origin: Any) -> Any:
    singles = ir.VectorType(ir.FloatType(), doubles.type.count)
    return builder.fptrunc(builder.fsub(doubles, origin), singles)


@intrinsic
def store_column(_: Any, tile: Any, rows: Any, offset: Any, origin: Any) -> Any:
    """Store the element at `offset` in each row; less `origin[0]`, if the tile is narrower."""

    def build(context: Any, builder: Any, target: Any, addresses: Any, shift: Any, o: Any) -> None:
        column = ir.VectorType(context.get_value_type(rows.dtype.dtype), rows.count)(ir.Undefined)
        for lane, address in enumerate(cgutils.unpack_tuple(builder, addresses)):
            value = builder.load(builder.gep(address, [shift]))
            column = builder.insert_element(column, value, _INT32(lane))
        if rows.dtype != tile:
            column = _narrow(builder, column, _broadcast(builder, builder.load(o), rows.count))
        _store(builder, target, column)

    return emit(types.void, (tile, rows, types.intp, origin), build)


@intrinsic
def store_run(_: Any, tile: Any, first: Any, origin: Any) -> Any:
    """Like `store_column`, where the elements lie side by side from the address `first`."""
    count = Vector(tile.dtype).lanes

    def build(context: Any, builder: Any, target: Any, source: Any, o: Any) -> None:
        column = _load(builder, source, ir.VectorType(context.get_value_type(first.dtype), count))
        if first != tile:
            column = _narrow(builder, column, _broadcast(builder, builder.load(o), count))
        _store(builder, target, column)
        for ahead in range(0, count, 512 // first.dtype.bitwidth):
            _prefetch(builder, builder.gep(source, [_INT32(2 * count + ahead)]))

    return emit(types.void, (tile, first, origin), build)


def _prefetch(builder: Any, address: Any) -> None:
    kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INT32, _INT32, _INT32])
    function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    for_reading_data = [_INT32(0), _INT32(3), _INT32(1)]
    builder.call(function, [builder.bitcast(address, cgutils.voidptr_t), *for_reading_data])


@intrinsic
def prefetch_column(_: Any, rows: Any, offset: Any) -> Any:
    def build(_: Any, builder: Any, addresses: Any, shift: Any) -> None:
        for address in cgutils.unpack_tuple(builder, addresses):
            _prefetch(builder, builder.gep(address, [shift]))

    return emit(types.void, (rows, types.intp), build)


@intrinsic
def store_columns(_: Any, tile: Any, rows: Any, offset: Any, origin: Any) -> Any:
    """Like `store_column`, for as many neighbouring columns as take 16 bytes of the tile.

    No shuffle crosses a 16-byte boundary, which keeps them cheap on every CPU.
    """
    side, count = 128 // tile.dtype.bitwidth, rows.count

    def build(context: Any, builder: Any, target: Any, addresses: Any, shift: Any, o: Any) -> None:
        kind = ir.VectorType(context.get_value_type(rows.dtype.dtype), side)
        starts = cgutils.unpack_tuple(builder, addresses)
        vectors = [_load(builder, builder.gep(start, [shift]), kind) for start in starts]
        if rows.dtype != tile:
            subtracted = _load(builder, o, kind)
            vectors = [_narrow(builder, vector, subtracted) for vector in vectors]
        while len(vectors) > side:
            both = list(range(2 * vectors[0].type.count))
            vectors = [
                _shuffle(builder, vectors[i], vectors[i + side], both)
                for first in range(0, len(vectors), 2 * side)
                for i in range(first, first + side)
            ]
        low = [i - i % side + i % side // 2 + i % 2 * count for i in range(count)]
        high = [lane + side // 2 for lane in low]
        for _ in range(side.bit_length() - 1):
            vectors = [
                _shuffle(builder, vectors[i], vectors[i + side // 2], half)
                for i in range(side // 2)
                for half in (low, high)
            ]
        for column, vector in enumerate(vectors):
            _store(builder, builder.gep(target, [_INT32(column * count)]), vector)

    return emit(types.void, (tile, rows, types.intp, origin), build)
