"""Compiles kernels, caches them on disk, and runs them on threads.

A kernel is built by a function of its constants. Its first argument is a queue of *parts*, runs
of rows that threads take one at a time. Parts never depend on the thread count, and each has its
own output, so neither do the results.
"""

import gc
import math
import zlib
from collections.abc import Callable
from contextlib import closing, suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeAlias, TypeVar, cast

import numba
import numpy as np
from numba.extending import register_jitable

from kmeans_xp._kernels.numba.crew import (
    END_PART,
    MOST_SEATS,
    N_ROWS,
    NEXT_PART,
    PART_ROWS,
    Crew,
    build_watch,
)
from kmeans_xp._kernels.numba.llvm import VECTOR_BYTES
from kmeans_xp._kernels.numba.scalars import aligned, at, fetch_add, lesser, pointer
from kmeans_xp._runtime.arrays import HostArray
from kmeans_xp._runtime.plan import Plan
from kmeans_xp._runtime.threads import Workers

F = TypeVar("F", bound=Callable[..., Any])
Pointer: TypeAlias = Any
Kernel: TypeAlias = Callable[..., None]
Builder: TypeAlias = Callable[..., Kernel]

NO_WEIGHTS = np.empty(0)
_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
# Work is counted in multiply-adds. It takes this many to be worth starting threads, and this many
# to be worth each thread that is already there.
_START_WORK, _SEAT_WORK = 2**24, 2**21
# Python sees Ctrl-C only between rounds of parts.
_ROUND_WORK = 2**34


def inlined(function: F) -> F:
    """Compile a helper into each kernel that calls it, where its flags become constants."""
    return cast(F, _jit_helper(function, forceinline=True))


def reordered(function: F) -> F:
    """Like `inlined`, and let the compiler reorder sums so that it can vectorise them."""
    return cast(F, _jit_helper(function, forceinline=True, fastmath={"reassoc", "nsz"}))


def _jit_helper(function: Any, **options: Any) -> Any:
    # Unlike `njit`, this compiles one version for a constant argument and a variable one.
    return register_jitable(**_OPTIONS, **options)(function)


@cache
def compiled(build: Builder, dtype: np.dtype[Any], *constants: bool) -> Kernel:
    """Compile or load `build(*constants)`.

    Each parameter of the kernel is annotated with a key of `_argument_types`.
    """
    function = build(*constants)
    # Numba watches only a kernel's own file, and processes can race for a shared name.
    flags = "".join(str(int(constant)) for constant in constants)
    function.__qualname__ = f"{function.__name__}_{dtype.name}_{flags}_{_source_checksum()}"
    known = _argument_types(dtype)
    annotations = function.__annotations__
    signature = tuple(known[kind.__metadata__[0]] for kind in list(annotations.values())[:-1])
    kernel = numba.njit(function, nogil=True, **_OPTIONS)
    with suppress(RuntimeError):  # No folder is writable.
        kernel.enable_caching()
    # Before it looks in the cache, Numba imports all of its compiler, and SciPy. A cached kernel
    # needs neither, and this shortcut halves the wait for a first fit.
    with suppress(AttributeError):
        kernel._cache.load_overload = kernel._cache._load_overload
    # On the main thread, the finalisers of LLVM's objects could swallow a Ctrl-C.
    with closing(Workers(1)) as aside:
        aside.submit(_compile, kernel, signature).result()
    kernel.disable_compile()
    return cast(Kernel, kernel)


def _compile(kernel: Any, signature: tuple[Any, ...]) -> None:
    # Looking for garbage among the compiler's objects as it goes would only slow it.
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        kernel.compile(signature)
    finally:
        if was_enabled:
            gc.enable()


# CPython maps and unmaps a page of frames whenever a call crosses its edge, and the compiler's deep
# recursion keeps doing so. One huge frame gets it a page with room for all the rest.
_compile.__code__ = _compile.__code__.replace(co_stacksize=2**16)


def _argument_types(dtype: np.dtype[Any]) -> dict[str, Any]:
    # Read-only types accept writable arrays too, and kernels write through pointers.
    def array(element: Any, dimensions: int = 1, layout: str = "C") -> Any:
        return numba.types.Array(element, dimensions, layout, readonly=True)

    real = numba.from_dtype(dtype)
    return {
        "table": array(real, 2, "A"),
        "reals": array(real),
        "singles": array(numba.float32),
        "doubles": array(numba.float64),
        "int32s": array(numba.int32),
        "int64s": array(numba.int64),
        "int": numba.intp,
        "float": numba.float64,
    }


@cache
def _source_checksum() -> str:
    sources = sorted(Path(__file__).parent.glob("*.py"))
    return f"{zlib.crc32(b''.join(path.read_bytes() for path in sources)):08x}"


def aligned_zeros(shape: tuple[int, ...], dtype: Any = np.float64) -> HostArray:
    """Zeros that start on a cache line, so that whole vectors of them straddle none."""
    size = math.prod(shape)
    room = np.zeros(size + 16, dtype)
    return room[-room.ctypes.data % 64 // room.itemsize :][:size].reshape(shape)


def part_length(n_rows: int, at_least: int, most_parts: int = 256) -> int:
    """Rows per part: a multiple of 128 that splits `n_rows` evenly."""
    n_parts = max(1, min(most_parts, n_rows // at_least))
    return max(1, -(-n_rows // (128 * n_parts))) * 128


def run(
    plan: Plan, kernel: Kernel, values: HostArray, part_rows: int, row_work: int, *arguments: Any
) -> None:
    """Call `kernel(queue, values, room, *arguments)` on enough threads to finish every part."""
    n_rows, n_features = values.shape
    n_parts = -(-n_rows // part_rows)
    row_work += 16 * n_features + 64
    n_threads = min(plan.n_threads, n_parts, 1 + n_rows * row_work // _SEAT_WORK)
    per_round = max(2 * n_threads, _ROUND_WORK // (part_rows * row_work))
    # A tile for each thread, of four columns at least, with a vector to spare for its alignment.
    room = np.empty(n_threads * (n_features + 4) * VECTOR_BYTES // values.itemsize, values.dtype)
    for first in range(0, n_parts, per_round):
        board = (
            _call_helpers(plan.workers, n_threads - 1, n_rows * row_work) if n_threads > 1 else 0
        )
        queue = first, min(first + per_round, n_parts), part_rows, n_rows, 0, n_threads, board
        kernel(np.array(queue, np.int64), values, room, *arguments)


def _call_helpers(workers: Workers, n_helpers: int, work: int) -> int:
    """The address of the board that helpers watch, or 0 while they are not worth starting."""
    if workers.crew is None:
        workers.work_alone += work
        if workers.work_alone < _START_WORK:
            return 0
        workers.crew = Crew()
    workers.crew.call(compiled(build_watch, NO_WEIGHTS.dtype), n_helpers)
    return int(workers.crew.address)


@inlined
def own_tile(queue: Any, room: Any, seat: int) -> Pointer:
    """This thread's share of `room`. `seat` comes from `take_seat`."""
    return aligned(at(pointer(room), seat * (room.size // pointer(queue)[MOST_SEATS])))


@inlined
def take_part(queue: Any) -> tuple[int, int, int]:
    """The number, first row and end of the next part. The number is -1 when none is left."""
    fields = pointer(queue)
    part = fetch_add(at(fields, NEXT_PART), 1)
    start = part * fields[PART_ROWS]
    stop = lesser(start + fields[PART_ROWS], fields[N_ROWS])
    return part if part < fields[END_PART] else -1, start, stop
