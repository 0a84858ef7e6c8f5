"""Intrinsics for dot products of 8-bit integers, where the CPU has an instruction for them.

Four bytes make a *word*. A *panel* holds a vector of centres, one in each lane, word after word.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from kmeans_xp._kernels.numba.llvm import (
    FEATURES,
    INT32,
    VECTOR_BYTES,
    Vector,
    broadcast,
    call_llvm,
    emit,
    intrinsic,
    load_ir,
    shuffle,
    store_ir,
)
from kmeans_xp._kernels.numba.transpose import emit_prefetch

PANEL = VECTOR_BYTES // 4
_LANES = PANEL // 2
_BITS = 32 * _LANES
_ON_ARM = _BITS == 128 and "dotprod" in FEATURES
_HAS_VNNI = {256: "avxvnni", 512: "avx512vnni"}.get(_BITS) in FEATURES
_HAS_PAIRS = {256: "avx2", 512: "avx512bw"}.get(_BITS) in FEATURES

SPEED_UP = 4 if _ON_ARM or _HAS_VNNI else 2 if _HAS_PAIRS else 0
"""About how many byte products take the time of one float32 product; 0 if there are none."""
LEVELS = 127 if SPEED_UP == 4 else 90
"""The largest magnitude of a byte. Without VNNI, x86 adds two products in 16 bits."""
ROW_OFFSET = 0 if _ON_ARM else LEVELS
"""What is added to the bytes of rows, since x86 multiplies unsigned bytes by signed ones."""
ROWS_AT_ONCE = 4 if _BITS == 256 else 8
"""Their sums fill half of the registers."""

_WORDS = ir.VectorType(INT32, _LANES)


def _add_products(builder: Any, sums: Any, row: Any, centers: Any) -> Any:
    """Add to each lane the four products of its bytes, in one register."""
    as_bytes = [
        builder.bitcast(v, ir.VectorType(ir.IntType(8), 4 * _LANES)) for v in (row, centers)
    ]
    if _ON_ARM:
        return call_llvm(builder, "aarch64.neon.sdot.v4i32.v16i8", _WORDS, sums, *as_bytes)
    if _HAS_VNNI:
        # Newer versions of LLVM declare this for bytes, and convert the older form.
        return call_llvm(builder, f"x86.avx512.vpdpbusd.{_BITS}", _WORDS, sums, row, centers)
    names = ("avx2.pmadd.ub.sw", "avx2.pmadd.wd")
    if _BITS == 512:
        names = ("avx512.pmaddubs.w.512", "avx512.pmaddw.d.512")
    halves = ir.VectorType(ir.IntType(16), 2 * _LANES)
    pairs = call_llvm(builder, f"x86.{names[0]}", halves, *as_bytes)
    ones = halves([1] * halves.count)
    return builder.add(sums, call_llvm(builder, f"x86.{names[1]}", _WORDS, pairs, ones))


@intrinsic
def multiply_panel(
    _: Any, panel: Any, n_words: Any, rows: Any, listed: Any, products: Any, ahead: Any, pace: Any
) -> Any:
    """Store a vector of `products` for each of the first `ROWS_AT_ONCE` rows `listed`.

    The panel's first vector holds the sums to start from, and `listed` holds offsets into `rows`.
    Meanwhile it fetches the memory from `ahead`, `pace` elements for each word.
    """

    def build(_: Any, builder: Any, *values: Any) -> None:
        centers, count, words, offsets, target, upcoming, stride = values

        def registers(vector: Any) -> list[Any]:
            first = builder.gep(centers, [builder.mul(vector, vector.type(PANEL))])
            return [load_ir(builder, builder.gep(first, [INT32(i)]), _WORDS) for i in (0, _LANES)]

        places = [builder.gep(offsets, [INT32(row)]) for row in range(ROWS_AT_ONCE)]
        starts = [builder.gep(words, [builder.load(place)]) for place in places]
        initial = registers(count.type(0))
        sums = [[cgutils.alloca_once_value(builder, half) for half in initial] for _ in starts]
        with cgutils.for_range(builder, count) as loop:
            emit_prefetch(builder, builder.gep(upcoming, [builder.mul(loop.index, stride)]), 2)
            halves = registers(builder.add(loop.index, count.type(1)))
            for start, cells in zip(starts, sums, strict=True):
                word = broadcast(builder, builder.load(builder.gep(start, [loop.index])), _LANES)
                for half, cell in zip(halves, cells, strict=True):
                    builder.store(_add_products(builder, builder.load(cell), word, half), cell)
        for row, cells in enumerate(sums):
            low, high = map(builder.load, cells)
            whole = shuffle(builder, low, high, list(range(PANEL)))
            singles = builder.sitofp(whole, ir.VectorType(ir.FloatType(), PANEL))
            store_ir(builder, builder.gep(target, [INT32(row * PANEL)]), singles)

    return emit(types.void, (panel, types.intp, rows, listed, products, ahead, types.intp), build)


@intrinsic
def store_bytes(_: Any, words: Any, vector: Any) -> Any:
    """Store a float32 vector of whole numbers from -128 to 255 as bytes."""
    count = Vector(types.float32).lanes

    def build(_: Any, builder: Any, target: Any, numbers: Any) -> None:
        whole = builder.fptosi(numbers, ir.VectorType(INT32, count))
        store_ir(builder, target, builder.trunc(whole, ir.VectorType(ir.IntType(8), count)))

    return emit(types.void, (words, vector), build)
