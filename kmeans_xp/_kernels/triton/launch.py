"""Compiles a Triton kernel for the current GPU, and launches it through CuPy.

Triton's own launcher needs PyTorch or a C compiler, and knows nothing of CuPy's current stream.
"""

import re
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from kmeans_xp._runtime import cuda
from kmeans_xp._runtime.arrays import Array
from kmeans_xp._runtime.plan import Plan

jit: Callable[[Callable[..., Any]], Any] = triton.jit
Run: TypeAlias = Callable[[int, list[Any]], None]

# The Array API has no half precision, so halves are held in int16 arrays.
_TYPES = {"int16": "fp16", "float32": "fp32", "float64": "fp64", "int32": "i32", "int64": "i64"}


class Fixed(NamedTuple):
    """A positional argument that is compiled in."""

    value: Any


_ABSENT, _ADJACENT = Fixed(None), Fixed(1)


class Options(NamedTuple):
    """How a kernel is compiled."""

    warps: int = 4
    stages: int = 1
    aligned: tuple[str, ...] = ()
    """Arguments that are multiples of 16, or start at one, so that whole vectors can be loaded."""
    fuses: bool = True
    """Whether a product and a sum may be rounded once."""


class Variant(NamedTuple):
    """All that a compilation depends on."""

    kernel: Any
    options: Options
    types: tuple[Any, ...]
    """Of each positional argument: an array's dtype, a scalar's class, or `Fixed`."""
    constants: tuple[tuple[str, Any], ...]

    @property
    def signature(self) -> dict[str, str]:
        """Triton's names for the types of the arguments that are passed at run time."""
        return {
            name: _TYPES[kind.__name__]
            if isinstance(kind, type)
            else "*" + _TYPES[str(kind).rpartition(".")[2]]
            for name, kind in zip(self.kernel.arg_names, self.types, strict=False)
            if not isinstance(kind, Fixed)
        }

    @property
    def compiled_in(self) -> dict[str, Any]:
        named = zip(self.kernel.arg_names, self.types, strict=False)
        fixed = {name: kind.value for name, kind in named if isinstance(kind, Fixed)}
        return fixed | dict(self.constants)


class Launch:
    """A kernel with its arguments worked out, so that calling it costs little but the launch.

    Arrays are passed as pointers, and must be contiguous unless their strides are passed too. A
    Python integer is passed as an int32. None, `Fixed` and the keyword arguments are compiled in.
    """

    def __init__(
        self, plan: Plan, kernel: Any, n_programs: int, options: Options, *given: Any, **fixed: Any
    ) -> None:
        types: list[Any] = []
        self._passed: list[Any] = []
        for value in given:
            kind = type(value)
            if kind is int or kind is bool:
                kind, value = np.int32, np.int32(value)
            elif value is None or kind is Fixed:
                types.append(value or _ABSENT)
                continue
            elif not isinstance(value, np.generic):
                kind = value.dtype
            types.append(kind)
            self._passed.append(value)
        variant = Variant(kernel, options, tuple(types), tuple(fixed.items()))
        self._run, self._positions = _loaded(variant, cuda.describe(plan.device))
        self.kernel, self._n_programs = kernel, n_programs

    def __call__(self, **replaced: Any) -> None:
        """Queue the kernel on the current stream. Replacements, of the same types, are kept."""
        for name, value in replaced.items():
            self._passed[self._positions[name]] = value
        self._run(self._n_programs, self._passed)


def table(values: Array) -> tuple[Any, ...]:
    """The arguments through which a kernel reads a matrix in any memory layout.

    They are the pointer, the two strides and the two lengths. A column stride of 1 is compiled in,
    or else the compiler would spread a warp down a column rather than along a row.
    """
    row_stride, column_stride = cuda.strides(values)
    is_adjacent = column_stride == 1 or values.shape[1] == 1
    across = _ADJACENT if is_adjacent else np.int64(column_stride)
    return values, np.int64(row_stride), across, *values.shape


def aligned_in(values: Array) -> tuple[str, ...]:
    """Those of `table`'s arguments that `Options.aligned` may name."""
    if values.shape[1] % 16 or cuda.strides(values)[0] % 16 or not cuda.is_aligned(values):
        return ()
    return "values", "row_stride", "n_features"


def empty(plan: Plan, shape: int | tuple[int, ...], dtype: Any) -> Array:
    return cuda.empty(plan.device, shape, dtype)


def zeros(plan: Plan, shape: int | tuple[int, ...], dtype: Any) -> Array:
    cleared = empty(plan, shape, dtype)
    cuda.clear(cleared)
    return cleared


def n_tiles(length: int, tile: int) -> int:
    return -(-length // tile)


def tile_width(length: int, least: int, most: int) -> int:
    """The power of two that covers `length`, within limits."""
    return min(max(1 << (length - 1).bit_length(), least), most)


def compile_for(variant: Variant, capability: int) -> Any:
    """Needs no GPU."""
    names, types, options = variant.kernel.arg_names, variant.signature, variant.options
    source = ASTSource(
        variant.kernel,
        {name: types.get(name, "constexpr") for name in names},
        variant.compiled_in,
        {(names.index(n),): [["tt.divisibility", 16]] for n in options.aligned if n in types},
    )
    chosen = {
        "num_warps": options.warps,
        "num_stages": options.stages,
        "enable_fp_fusion": options.fuses,
    }
    return triton.compile(source, target=GPUTarget("cuda", capability, 32), options=chosen)


@cache
def _loaded(variant: Variant, gpu: cuda.Gpu) -> tuple[Run, dict[str, int]]:
    try:
        run = _load(variant, gpu)
    except MemoryError:
        raise
    except Exception as error:  # The compiler, the assembler and the driver each have their own.
        raise cuda.KernelError(
            f"{variant.kernel.__name__} failed to build: {error!r:.400}"
        ) from error
    return run, {name: position for position, name in enumerate(variant.signature)}


def _load(variant: Variant, gpu: cuda.Gpu) -> Run:
    compiled = compile_for(variant, gpu.capability)
    metadata = compiled.metadata
    # Triton appends pointers to scratch memory, which these kernels do not use.
    entry = compiled.asm["ptx"].partition(".entry")[2].partition(")")[0]
    nulls = [np.uint64(0)] * (len(re.findall(r"\.param\b", entry)) - len(variant.signature))
    cubin = next(path for name, path in compiled.metadata_group.items() if name.endswith(".cubin"))
    function = cuda.Function(str(cubin), metadata.name, 32 * metadata.num_warps, metadata.shared)
    return lambda n_programs, passed: function(n_programs, passed + nulls)
