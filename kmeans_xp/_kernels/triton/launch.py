"""Compiles a Triton kernel for the current card, and launches it through CuPy.

Triton's own launcher needs PyTorch or a C compiler, and knows nothing of CuPy's current stream.
"""

import re
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from kmeans_xp._runtime import cuda
from kmeans_xp._runtime.arrays import Array
from kmeans_xp._runtime.plan import Plan

jit: Callable[[Callable[..., Any]], Any] = triton.jit

_TYPES = {"float32": "fp32", "float64": "fp64", "int32": "i32", "int64": "i64"}
# Where these and the addresses are multiples of 16, the compiler may load whole vectors.
_LAYOUT_NUMBERS = ("row_stride", "column_stride", "n_features")
_DEFAULT_SHARED_BYTES = 48 * 1024
# Without `maxnreg`, the assembler spills a few registers to fit in more threads.
_OPTIONS = {"num_stages": 2, "maxnreg": 255, "enable_fp_fusion": True}


class Variant(NamedTuple):
    """All that a compilation depends on."""

    kernel: Any
    n_warps: int
    types: tuple[tuple[str, str], ...]
    """Of the arguments that are passed at run time, in order."""
    constants: tuple[tuple[str, Any], ...]
    aligned: tuple[str, ...]


def table_arguments(values: Array) -> dict[str, Any]:
    """The arguments through which a kernel reads `values`, in any memory layout."""
    layout = cuda.layout_of(values)
    row_stride, column_stride = (1 if step == 1 else np.int64(step) for step in layout.strides)
    return {
        "values": values,
        "row_stride": row_stride,
        "column_stride": column_stride,
        "n_features": np.int32(values.shape[1]),
    }


def packed(plan: Plan, array: Array) -> Array:
    """`array` as a contiguous vector, copied only if need be."""
    flat = plan.xp.reshape(array, (-1,))
    return flat if cuda.layout_of(flat).strides == (1,) else plan.xp.asarray(flat, copy=True)


def tile_width(length: int, least: int, most: int) -> int:
    """The power of two that covers `length`, within limits."""
    return min(max(1 << (length - 1).bit_length(), least), most)


def launch(plan: Plan, kernel: Any, grid: tuple[int, ...], n_warps: int, **given: Any) -> None:
    """Queue `kernel` on the current stream.

    Arrays are passed as pointers, and must be contiguous unless their strides are passed too.
    NumPy scalars are passed by value. Plain Python values are compiled in.
    """
    types, constants, aligned, passed = [], [], [], []
    for name in kernel.arg_names:
        value = given[name]
        if value is None or isinstance(value, int):
            constants.append((name, value))
            continue
        passed.append(value)
        if isinstance(value, np.generic):
            types.append((name, _TYPES[value.dtype.name]))
            is_aligned = name in _LAYOUT_NUMBERS and value.item() % 16 == 0
        else:
            layout = cuda.layout_of(value)
            types.append((name, "*" + _TYPES[layout.dtype]))
            is_aligned = layout.address % 16 == 0
        if is_aligned:
            aligned.append(name)
    variant = Variant(kernel, n_warps, tuple(types), tuple(constants), tuple(aligned))
    _loaded(variant, *cuda.identity(plan.device))(grid, passed)


def compile_for(variant: Variant, capability: int) -> Any:
    """Needs no card."""
    names, types = variant.kernel.arg_names, dict(variant.types)
    source = ASTSource(
        variant.kernel,
        {name: types.get(name, "constexpr") for name in names},
        dict(variant.constants),
        {(names.index(name),): [["tt.divisibility", 16]] for name in variant.aligned},
    )
    options = {"num_warps": variant.n_warps, **_OPTIONS}
    return triton.compile(source, target=GPUTarget("cuda", capability, 32), options=options)


@cache
def _loaded(
    variant: Variant, number: int, capability: int
) -> Callable[[tuple[int, ...], list[Any]], None]:
    compiled = compile_for(variant, capability)
    metadata = compiled.metadata
    # Triton appends pointers to scratch memory, which these kernels do not use.
    entry = compiled.asm["ptx"].partition(".entry")[2].partition(")")[0]
    nulls = [np.uint64(0)] * (len(re.findall(r"\.param\b", entry)) - len(variant.types))
    cubin = next(path for name, path in compiled.metadata_group.items() if name.endswith(".cubin"))
    function = cuda.load_function(str(cubin), metadata.name)
    if metadata.shared > _DEFAULT_SHARED_BYTES:
        function.max_dynamic_shared_size_bytes = metadata.shared

    def run(grid: tuple[int, ...], passed: list[Any]) -> None:
        function(grid, (32 * metadata.num_warps,), (*passed, *nulls), shared_mem=metadata.shared)

    return run
