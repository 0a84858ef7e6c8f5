"""What a fit would ask of a GPU: launches, waits, kernels and host time. Needs Triton, and no GPU.

The Triton twins run with their launches stubbed, while the Numba twins work out the results.
"""

import time
from contextlib import contextmanager
from typing import Any, NamedTuple

import array_api_strict as strict
import numpy as np
import pytest

from benchmarks import harness
from kmeans_xp import KMeans, config_context
from kmeans_xp._blocks.device import DeviceRows
from kmeans_xp._blocks.options import BlockOptions
from kmeans_xp._io.table import ArrayTable
from kmeans_xp._kernels.numba.twins import TWINS as NUMBA
from kmeans_xp._kernels.portable.assignment import Assignment, assign_rows
from kmeans_xp._kernels.portable.sums import ClusterStats
from kmeans_xp._kernels.triton import first_use, launch, screen
from kmeans_xp._kernels.triton.twins import TWINS as TRITON
from kmeans_xp._runtime import cuda
from kmeans_xp._runtime.arrays import HOST
from kmeans_xp._runtime.metric import EUCLIDEAN
from kmeans_xp._runtime.plan import MIB, Plan
from kmeans_xp._solver.partition import Partition
from tests.gpu.counting import ARRAY, Counts
from tests.gpu.interpreter import DEVICE, stand_in_for_a_gpu

# An eighth of an H100, as the default is.
WORKING_MEMORY = 10240
# What `Counts` finds in release 0.2.0 for the fit of `default_fit`.
KERNELS_BEFORE = 92


class Work(NamedTuple):
    launches: float
    waits: float
    kernels: int = 0
    largest_host_array: int = 0


def table(n_rows: int) -> Any:
    random = np.random.default_rng(0)
    X = random.standard_normal((n_rows, 29), np.float32)
    X += (0.5 * random.standard_normal((4, 29), np.float32))[random.integers(4, size=n_rows)]
    return X


def _moved(value: Any, move: Any) -> Any:
    """Apply `move` to the arrays inside a primitive's arguments or results."""
    if isinstance(value, ClusterStats):
        return ClusterStats(move(value.table))
    if isinstance(value, Assignment):
        return value._replace(labels=move(value.labels))
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)(_moved(item, move) for item in value)
    return move(value) if isinstance(value, ARRAY | np.ndarray) else value


@contextmanager
def counted_gpu(kernels: str) -> Any:
    with pytest.MonkeyPatch.context() as patch:
        stand_in_for_a_gpu(patch)
        counts, host_plan = Counts(patch), Plan(HOST, HOST, "numba", 1024 * MIB, 2)

        def copy(*arrays: Any) -> None:
            counts.n_copies += 1

        def on_host(primitive: Any, *arguments: Any) -> Any:
            with counts.paused():
                found = primitive(host_plan, *_moved(arguments, lambda array: array._array))
                return _moved(found, lambda array: strict.asarray(array, device=DEVICE.handle))

        def both(primitive: Any, twin: Any) -> Any:
            return lambda plan, *given: (twin(plan, *given), on_host(primitive, *given))[1]

        def both_assign(plan: Plan, *given: Any, twin: Any = TRITON[assign_rows]) -> Any:
            *given, before = given
            stubbed, real = (None, None) if before is None else before.bounds
            stubbed, _ = twin(plan, *given, stubbed)
            real, changes = on_host(assign_rows, *given, real)
            return Assignment(real.labels, (stubbed, real)), changes

        for primitive in TRITON.keys() & NUMBA.keys():
            patch.setitem(TRITON, primitive, both(primitive, TRITON[primitive]))
        patch.setitem(TRITON, assign_rows, both_assign)
        _stub_launches(patch, lambda variant: lambda *_: counts.launches.update([variant]))
        patch.setattr(cuda, "clear", copy)
        patch.setattr(cuda, "copy", copy)
        with host_plan, config_context(kernels=kernels, working_memory=WORKING_MEMORY):
            yield counts
    launch._loaded.cache_clear()


def _stub_launches(patch: pytest.MonkeyPatch, stub: Any) -> None:
    patch.setattr(launch, "_load", lambda variant, gpu: stub(variant))
    patch.setattr(first_use, "_faults", {})
    patch.setattr(screen, "_LEAST_CELLS_TO_SKIP", 0)  # As on a large table.
    launch._loaded.cache_clear()


def step(kernels: str) -> Work:
    """A long run less a short one, on one block. The first run takes the trial of the kernels."""
    X, totals = table(20_000), []
    with counted_gpu(kernels) as counts:
        for max_iter in (1, 2, 7):
            counts.reset()
            with pytest.warns(match="max_iter"):
                KMeans(8, init=X[:8], max_iter=max_iter, tol=0).fit(DEVICE.put(X))
            totals.append(np.array([counts.n_launches, counts.n_waits]))
    return Work(*(totals[2] - totals[1]) / 5)


def default_fit() -> Work:
    X = DEVICE.put(table(10_000_000))
    with counted_gpu("fused") as counts, counts.watching_host_arrays():
        KMeans(8, random_state=0).fit(X)
    return Work(counts.n_launches, counts.n_waits, len(counts.launches), counts.largest_host_array)


def step_host_ms() -> float:
    """On NumPy arrays, whose cost per call is nearer to CuPy's than array-api-strict's is."""
    with pytest.MonkeyPatch.context() as patch:
        _stub_launches(patch, lambda variant: lambda *_: None)
        patch.setattr(cuda, "describe", lambda device: cuda.Gpu(0, 90, 2**18))
        patch.setattr(cuda, "empty", lambda device, shape, dtype: np.zeros(shape, dtype))
        for name in ("clear", "copy", "is_aligned"):
            patch.setattr(cuda, name, lambda *arrays: None)
        X, plan = table(20_000), Plan(HOST, HOST, "triton", WORKING_MEMORY * MIB, 1)
        rows = DeviceRows(plan, ArrayTable(X), BlockOptions("float32", many_passes=True))
        partition, times = Partition.around(rows, EUCLIDEAN, X[:8]), []
        for _ in range(200):
            began = time.perf_counter()
            partition = partition.reassigned(partition.update.next_centers)
            times.append(time.perf_counter() - began)
    launch._loaded.cache_clear()
    return 1000 * float(np.median(times))


def main(arguments: list[str] | None = None) -> None:
    harness.parser(__doc__).parse_args(arguments)
    targets, fused, fit = harness.Targets(), step("fused"), default_fit()
    harness.print_heading("on a GPU", "count", "at most")
    for name, value, most in [
        ("launches in a fused step", fused.launches, 14),
        ("waits in a fused step", fused.waits, 1),
        ("ms of host time in a fused step, launches stubbed", step_host_ms(), 0.2),
        ("waits in a portable step", step("portable").waits, 3),
        ("launches in a default fit of 10M x 29, k = 8", fit.launches, 3000),
        ("numbers in its largest host array", fit.largest_host_array, 1_000_000),
        ("different kernels in it", fit.kernels, KERNELS_BEFORE // 3),
    ]:
        harness.print_row(name, value, most)
        targets.at_most(name, value, most)
    targets.finish()


if __name__ == "__main__":
    main()
