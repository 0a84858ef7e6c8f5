"""Every call to CuPy that the Array API does not cover: GPUs, memory, streams and modules.

Only `rounds_products` uses names that CuPy keeps private.
"""

import os
from collections import deque
from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from kmeans_xp._runtime.arrays import Array, ArrayDevice, HostArray
from kmeans_xp._runtime.threads import Workers

_PIECE_BYTES = 16 * 2**20
_DEFAULT_SHARED_BYTES = 48 * 1024


class NoGpuError(RuntimeError):
    """CuPy, the driver, the CUDA libraries or the GPU is missing."""


class KernelError(RuntimeError):
    """A kernel cannot be compiled or loaded, or gives wrong results."""


class Gpu(NamedTuple):
    """What compiling and loading a kernel depend on."""

    number: int
    capability: int
    """Such as 90."""
    shared_bytes: int
    """The most shared memory that one block of threads can have."""


@cache
def _module(name: str) -> Any:
    return import_module(name)


def find_gpu(number: int | None) -> ArrayDevice:
    """The GPU with this number, or CuPy's current one, once it is seen to work."""
    try:
        cupy = _module("cupy")
    except ImportError as error:
        raise NoGpuError(
            f"CUDA needs CuPy, which could not be imported ({error}). Run: "
            "pip install 'cupy-cuda12x[ctk]', or 'cupy-cuda13x[ctk]' for a CUDA 13 driver."
        ) from error
    if cupy.cuda.runtime.driverGetVersion() == 0:
        raise NoGpuError("CUDA needs an NVIDIA driver, and none was found. Install one.")
    try:
        count = cupy.cuda.runtime.getDeviceCount()
    except cupy.cuda.runtime.CUDARuntimeError as error:
        raise NoGpuError(
            f"The NVIDIA driver offers no GPU ({error}). Check CUDA_VISIBLE_DEVICES, and that "
            "CuPy was not built for a newer CUDA than the one that nvidia-smi names."
        ) from error
    if number is not None and number >= count:
        raise NoGpuError(f"There is no cuda:{number}; the last GPU is cuda:{count - 1}.")
    return _working_gpu(cupy.cuda.runtime.getDevice() if number is None else number, os.getpid())


@cache
def _working_gpu(number: int, process: int) -> ArrayDevice:
    """Cached by process, since a forked child cannot use its parent's CUDA."""
    cupy = _module("cupy")
    try:
        with cupy.cuda.Device(number):
            probe = cupy.ones((2, 2))  # Loads the compiler.
            float((probe @ probe)[0, 0])  # Loads cuBLAS.
    except (ImportError, OSError, RuntimeError, MemoryError) as error:
        raise NoGpuError(
            f"CuPy cannot compute on cuda:{number} ({error}). If a CUDA library is missing, run: "
            "pip install 'cupy-cuda12x[ctk]', or 'cupy-cuda13x[ctk]' for that CuPy."
        ) from error
    return ArrayDevice.of(probe)


def memory_limit(device: ArrayDevice) -> int:
    """The GPU's bytes, or fewer if CuPy's pool has a limit."""
    total = _total_memory(device.handle.id)
    with device.active():
        return int(min(_module("cupy").get_default_memory_pool().get_limit() or total, total))


@cache
def _total_memory(number: int) -> int:
    cupy = _module("cupy")
    with cupy.cuda.Device(number):
        return int(cupy.cuda.runtime.memGetInfo()[1])


def free_memory(device: ArrayDevice) -> int:
    """Counting what CuPy's pool has cached, and keeping to its limit."""
    cupy, limit = _module("cupy"), memory_limit(device)
    with device.active():
        free, pool = cupy.cuda.runtime.memGetInfo()[0], cupy.get_default_memory_pool()
        if cupy.cuda.get_allocator() != pool.malloc:
            # Another pool, such as cuDF's, hides its cache. Running out is recovered from.
            return int(max(free, limit // 2))
        return int(min(free + pool.free_bytes(), limit - pool.used_bytes()))


def rounds_products(device: ArrayDevice) -> bool:
    """Whether cuBLAS may have been allowed to multiply float32 with fewer digits.

    If CuPy drops these private names, products are taken in float64.
    """
    cupy = _module("cupy")
    try:
        with device.active():
            chosen = cupy._core.get_compute_type(cupy.float32)
        by_default = chosen == cupy._core._routines_linalg.COMPUTE_TYPE_DEFAULT
    except AttributeError:
        return True
    return not by_default or os.environ.get("NVIDIA_TF32_OVERRIDE", "0") != "0"


def runs_kernels(device: ArrayDevice) -> bool:
    return device.library == "cupy"


def describe(device: ArrayDevice) -> Gpu:
    return _describe(device.handle.id)


@cache
def _describe(number: int) -> Gpu:
    found = _module("cupy").cuda.runtime.getDeviceProperties(number)
    return Gpu(number, 10 * found["major"] + found["minor"], found["sharedMemPerBlockOptin"])


def strides(array: Array) -> list[int]:
    """In elements."""
    return [step // array.itemsize for step in array.strides]


def contiguous(array: Array) -> Array:
    return array if array.flags.c_contiguous else array.copy()


def clear(array: Array) -> None:
    """Queue the zeroing of a contiguous array, which needs no kernel."""
    array.data.memset_async(0, array.nbytes)


def copy(source: Array, target: Array) -> None:
    """Queue a copy between contiguous arrays of one type."""
    target.data.copy_from_device_async(source.data, source.nbytes)


def empty(device: ArrayDevice, shape: int | tuple[int, ...], dtype: Any) -> Array:
    """On the current GPU, without the checks of the Array API's wrapper."""
    return _module("cupy").empty(shape, dtype)


def is_aligned(array: Array) -> bool:
    return bool(array.data.ptr % 16 == 0)


class Function:
    """A compiled kernel."""

    def __init__(self, cubin_path: str, name: str, n_threads: int, shared_bytes: int) -> None:
        cupy = _module("cupy")
        self._function = function = cupy.RawModule(path=cubin_path).get_function(name)
        if shared_bytes > _DEFAULT_SHARED_BYTES:
            function.max_dynamic_shared_size_bytes = shared_bytes
        self._block, self._shared_bytes = (n_threads,), shared_bytes

    def __call__(self, n_programs: int, arguments: list[Any]) -> None:
        """Queue it on the current stream. Scalars are NumPy's."""
        self._function((n_programs,), self._block, tuple(arguments), shared_mem=self._shared_bytes)


class Uploader:
    """Copies host rows to a GPU on a stream of its own, so that the GPU goes on computing."""

    def __init__(self, device: ArrayDevice, workers: Workers) -> None:
        cupy = _module("cupy")
        self._place, self._workers = device, workers
        with device.active():
            self._stream = cupy.cuda.Stream(non_blocking=True)

    def reserve(self, shape: tuple[int, int], dtype: str) -> Callable[[HostArray], Array]:
        """Allocate a block here, and return the function that fills it from any thread."""
        cupy = _module("cupy")
        with self._place.active():
            block = cupy.empty(shape, dtype)
            # The pool may have handed out memory that queued kernels have yet to read.
            self._stream.wait_event(cupy.cuda.get_current_stream().record())
        return lambda rows: self._fill(block, rows, dtype)

    def _fill(self, block: Array, rows: HostArray, dtype: str) -> Array:
        cupyx = _module("cupyx")

        def copy(piece: slice) -> None:
            with self._place.active():
                pinned = cupyx.empty_pinned(rows[piece].shape, dtype)
                np.copyto(pinned, rows[piece], casting="unsafe")
                block[piece, :].set(pinned, self._stream)
                # Only then may the pinned buffer return to its pool.
                self._stream.record().synchronize()

        n_rows, n_features = rows.shape
        step = max(1, _PIECE_BYTES // (n_features * np.dtype(dtype).itemsize))
        pieces = [slice(row, min(row + step, n_rows)) for row in range(0, n_rows, step)]
        deque(self._workers.map(copy, pieces, len(pieces)), maxlen=0)
        return block
