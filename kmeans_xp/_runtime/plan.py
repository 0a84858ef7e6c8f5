"""The plan of one public call: where it runs, on which kernels, and within what budget."""

import re
import sys
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields, replace
from functools import cache, cached_property
from importlib import import_module
from typing import Any, Self, TypeVar

from kmeans_xp._runtime import cuda, devices
from kmeans_xp._runtime.arrays import HOST, Array, ArrayDevice
from kmeans_xp._runtime.config import current_config
from kmeans_xp._runtime.threads import LOADING, Workers, default_thread_count
from kmeans_xp.exceptions import PerformanceWarning, warn_caller

R = TypeVar("R")

MIB = 2**20
DEFAULT_WORKING_MEMORY = 512
# Below this much work per pass, the portable path is done before Numba has been imported.
TINY_WORK = 2**18
_CPU_CHUNK_BYTES = 8 * MIB
# Converting this many takes less time than starting a thread.
_FEW_CELLS = 2**18
_SERIAL_PRODUCT = 2**18
_MOST_COPY_THREADS = 8
_NUMBA_TWINS = "kmeans_xp._kernels.numba.twins"
_CUDA = re.compile(r"cuda(:[0-9]+)?")


@dataclass(frozen=True)
class Plan:
    """Frozen and picklable. Use it in a `with` block, which picks its GPU and ends its threads."""

    device: ArrayDevice
    """Where the maths runs."""
    home: ArrayDevice
    """Where the input came from and the results go."""
    kernels: str | None
    """Whose twins run, "numba" or "triton"; or None for the portable path."""
    budget: int
    """Working memory in bytes."""
    n_threads: int
    copy_threads: int = 1
    """Host threads that copy rows to a GPU."""
    fills_device: bool = False
    """Whether blocks may stay in all of the device's free memory, rather than in the budget."""
    rounds_products: bool = False
    """Whether float32 matrix products may have lost digits, to TF32 for instance."""
    copy_room: int = 0
    """Bytes beyond the budget in which kernels may keep their own copy of the table."""
    may_compile: bool = True
    """If not, Numba's kernels run only where they are ready, and only to find labels."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Plan, tuple(getattr(self, field.name) for field in fields(self))

    def __enter__(self) -> Self:
        if self.device is not HOST:
            self._entered.append(self.device.active())
            self._entered[-1].__enter__()
        return self

    def __exit__(self, *error: object) -> None:
        self.workers.close()
        if self.device is not HOST:
            self._entered.pop().__exit__(*error)

    @cached_property
    def _entered(self) -> list[Any]:
        return []

    @cached_property
    def xp(self) -> Any:
        return self.device.xp

    @cached_property
    def workers(self) -> Workers:
        return Workers(self.n_threads)

    @cached_property
    def twins_run(self) -> set[str]:
        """The names of the primitives for which a compiled twin has run."""
        return set()

    @property
    def description(self) -> str:
        is_view = self.home.on_host if self.device is HOST else self.home.shares_gpu(self.device)
        named = self.home if is_view else self.device
        return f"{named.library}/{named.name}/{'fused' if self.twins_run else 'portable'}"

    def changed(self, **changes: Any) -> "Plan":
        """A plan for the same call, with other sizes."""
        other = replace(self, **changes)
        vars(other)["twins_run"] = self.twins_run
        return other

    @property
    def block_bytes(self) -> int:
        """The size of a block that is made for one pass and then dropped."""
        return min(self.budget // 8, 16 * MIB) if self.device is HOST else self.budget // 8

    def chunks(self, task: Callable[[slice], R], n_rows: int, row_bytes: int) -> Iterator[R]:
        """Yield `task(rows)` in order, over slices whose temporaries fit the budget.

        `row_bytes` is what the task allocates per row. Slices never depend on the thread count.
        A task must not call `chunks` itself.
        """
        size = min(self.budget // 8, _CPU_CHUNK_BYTES) if self.device is HOST else self.budget // 4
        step = max(1, size // row_bytes)
        if n_rows <= step:
            return iter([task(slice(0, n_rows))])
        slices = [slice(row, min(row + step, n_rows)) for row in range(0, n_rows, step)]
        return self.workers.map(task, slices, self.budget // 4 // (step * row_bytes))

    def slab_rows(self, row_work: int) -> int:
        """Rows per matrix in a batched product, or 1 for a plain product.

        BLAS runs a small product on the calling thread, where it does not fight ours.
        """
        rows = min(_SERIAL_PRODUCT // row_work, 1024, self.budget // (1024 * row_work))
        return rows if self.device is HOST and rows >= 64 else 1

    def rewrite(self, values: Array, dtype: Any, convert: Callable[[Array], Array]) -> Array:
        """`convert(values)` in `dtype`; on the host, row after row and made on threads."""
        if self.device is not HOST:
            return self.device.put(convert(values), dtype)
        if values.size <= _FEW_CELLS:
            return self.xp.array(convert(values), dtype, order="C")
        written = self.xp.empty(values.shape, dtype=dtype)

        def write(rows: slice) -> None:
            written[rows] = convert(values[rows])

        # Overstating the bytes keeps each chunk in cache while it is transposed.
        deque(self.chunks(write, values.shape[0], 128 * values.shape[1]), maxlen=0)
        return written


def pass_work(n_rows: int, n_features: int, n_points: int) -> int:
    """The rough cost of measuring every row against `n_points` points."""
    return n_rows * n_points * (n_features + 8)


def working_bytes() -> int:
    """The host's working memory, for a plan or for a reader that opens before there is one."""
    return int((current_config().working_memory or DEFAULT_WORKING_MEMORY) * MIB)


def make_plan(
    home: ArrayDevice, work: int, asked: str | None = None, may_compile: bool = True
) -> Plan:
    """Read the configuration, once, for a job on input from `home` that costs `work` per pass."""
    config = current_config()
    device = _choose_device(home, asked, config.kernels)
    may_compile = may_compile or config.kernels == "fused"
    kernels = _choose_kernels(device, work, config.kernels, may_compile)
    budget = working_bytes()
    n_threads = int(config.n_threads or default_thread_count())
    if device is HOST:
        return Plan(device, home, kernels, budget, n_threads, may_compile=may_compile)
    memory = None if config.working_memory else devices.total_memory(device)
    return Plan(
        device,
        home,
        kernels,
        budget=budget if memory is None else memory // 8,
        n_threads=1,  # Other libraries bring their own.
        copy_threads=min(n_threads, _MOST_COPY_THREADS),
        fills_device=memory is not None,
        rounds_products=devices.rounds_products(device),
    )


def usable_device(device: str | None) -> str | None:
    """`device`, or None if it names a GPU that this machine cannot use.

    A fitted model predicts wherever it is loaded.
    """
    if isinstance(device, str) and _CUDA.fullmatch(device):
        try:
            cuda.find_gpu(_gpu_number(device))
        except cuda.NoGpuError:
            return None
    return device


def _gpu_number(device: str) -> int | None:
    return int(device[5:]) if device[5:] else None


def _choose_device(home: ArrayDevice, asked: str | None, kernels: str) -> ArrayDevice:
    if asked == "cpu" or (asked in (None, "auto") and home.on_host and kernels != "portable"):
        return HOST
    if asked in (None, "auto", home.name, home.name.partition(":")[0]):
        is_foreign = home.name.startswith("cuda:") and home.library != "cupy"
        return _through_cupy(home) if is_foreign and kernels != "portable" else home
    if isinstance(asked, str) and _CUDA.fullmatch(asked):
        return cuda.find_gpu(_gpu_number(asked))
    raise ValueError(f"device must be None, 'cpu', 'cuda', 'cuda:N' or 'auto'; got {asked!r}.")


@cache
def _through_cupy(home: ArrayDevice) -> ArrayDevice:
    """The GPU of PyTorch or JAX arrays as CuPy sees it, since the kernels run through CuPy."""
    try:
        return cuda.find_gpu(_gpu_number(home.name))
    except cuda.NoGpuError as error:
        message = f"These {home.library} arrays take the slower portable path. {error}"
        warn_caller(message, PerformanceWarning)
        return home


def _choose_kernels(device: ArrayDevice, work: int, asked: str, may_compile: bool) -> str | None:
    if asked == "portable":
        return None
    if device is not HOST:
        return _gpu_kernels(device, insists=asked == "fused")
    if asked == "fused":
        _import_numba_twins()
        return "numba"
    # A call that must not wait has no time to import Numba, but any size gains once that is done.
    is_worth = work >= TINY_WORK if may_compile else hasattr(sys.modules.get(_NUMBA_TWINS), "TWINS")
    return "numba" if is_worth and _numba_runs() else None


def _gpu_kernels(device: ArrayDevice, insists: bool) -> str | None:
    if not cuda.runs_kernels(device):
        if insists:
            raise ValueError(f"kernels='fused': there are none for {device.library} arrays.")
        return None
    first_use = import_module("kmeans_xp._kernels.triton.first_use")
    return "triton" if first_use.kernels_work(device, insists) else None


@cache
def _import_numba_twins() -> None:
    with LOADING:
        import_module(_NUMBA_TWINS)


@cache
def _numba_runs() -> bool:
    try:
        _import_numba_twins()
        if not import_module("numba").config.DISABLE_JIT:
            return True
        reason = "NUMBA_DISABLE_JIT is set"
    except (ImportError, AttributeError) as error:
        reason = f"Numba cannot be imported ({error})"
    warn_caller(f"{reason}, so the slower portable path runs.", PerformanceWarning)
    return False
