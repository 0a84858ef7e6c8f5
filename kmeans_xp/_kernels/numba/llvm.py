"""The vector type, and what intrinsics use to write LLVM instructions.

A vector fills two registers of the CPU in use, which hides the latency of a multiply-add.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, register_model

from kmeans_xp._kernels.numba.internals import cpu_features

intrinsic: Callable[..., Callable[..., Any]] = extending.intrinsic
FEATURES = cpu_features()
VECTOR_BYTES = 2 * (64 if "avx512f" in FEATURES else 32 if "avx" in FEATURES else 16)
DOUBLES = VECTOR_BYTES // 8
INT32 = ir.IntType(32)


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


def call_llvm(builder: Any, name: str, result: Any, *values: Any) -> Any:
    """Call one of LLVM's own intrinsics."""
    signature = ir.FunctionType(result, [value.type for value in values])
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}")
    return builder.call(function, values)


def shuffle(builder: Any, a: Any, b: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(INT32, len(lanes)), lanes))


def broadcast(builder: Any, value: Any, count: int) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, count)(ir.Undefined), value, INT32(0))
    return shuffle(builder, first, first, [0] * count)


def load_ir(builder: Any, address: Any, kind: Any) -> Any:
    return builder.load(builder.bitcast(address, kind.as_pointer()), align=1, typ=kind)


def store_ir(builder: Any, address: Any, vector: Any) -> None:
    builder.store(vector, builder.bitcast(address, vector.type.as_pointer()), align=1)
