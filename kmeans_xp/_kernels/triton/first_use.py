"""Decides whether the Triton kernels can be trusted on a GPU. Importing this needs no Triton."""

from importlib import import_module

import numpy as np

from kmeans_xp._kernels.portable.assignment import Centers, assign_rows
from kmeans_xp._kernels.portable.update import RunningStats, update_centers
from kmeans_xp._runtime import cuda
from kmeans_xp._runtime.arrays import HOST, ArrayDevice, HostArray, to_host
from kmeans_xp._runtime.block import Block
from kmeans_xp._runtime.metric import EUCLIDEAN
from kmeans_xp._runtime.plan import MIB, Plan
from kmeans_xp.exceptions import PerformanceWarning, warn_caller

_faults: dict[cuda.Gpu, str | None] = {}
"""For each GPU that has been tried, why its kernels cannot run."""
_warned: set[cuda.Gpu] = set()


def kernels_work(device: ArrayDevice, insists: bool = False) -> bool:
    """Try them once. If they fail, warn once, or raise if the caller `insists`."""
    gpu = cuda.describe(device)
    if gpu not in _faults:
        _faults[gpu] = _find_fault(device, gpu)
    if (fault := _faults[gpu]) is None:
        return True
    if insists:
        raise cuda.KernelError(f"kernels='fused' cannot run on {device.name}: {fault}")
    if gpu not in _warned:
        _warned.add(gpu)
        warn_caller(f"The slower portable path runs on {device.name}: {fault}", PerformanceWarning)
    return False


def has_failed(device: ArrayDevice) -> bool:
    return _faults.get(cuda.describe(device)) is not None


def give_up(device: ArrayDevice, error: cuda.KernelError) -> None:
    """Record a kernel that failed after the trial had passed. During the trial, raise."""
    if cuda.describe(device) not in _faults:
        raise error
    _faults[cuda.describe(device)] = _explain(error)
    kernels_work(device)


def _find_fault(device: ArrayDevice, gpu: cuda.Gpu) -> str | None:
    if gpu.capability < 80:
        return "the kernels need compute capability 8.0 or more."
    try:
        import_module("kmeans_xp._kernels.triton.twins")
    except ImportError as error:
        return f"Triton cannot be imported ({error}). On Linux, run: pip install 'triton>=3.6'"
    try:
        with Plan(device, device, "triton", 64 * MIB, 1) as plan:
            labels, centers = _two_steps(plan)
    except MemoryError:
        raise
    except Exception as error:  # A failed launch raises whatever the driver's wrapper likes.
        return _explain(error)
    right_labels, right_centers = _two_steps(Plan(HOST, HOST, None, 64 * MIB, 1))
    if np.array_equal(labels, right_labels) and np.allclose(centers, right_centers, atol=1e-5):
        return None
    return "the kernels gave wrong results on a small test."


def _explain(error: Exception) -> str:
    return f"{error} (A driver for CUDA 12 may refuse the output of Triton 3.9 and later.)"


def _two_steps(plan: Plan) -> tuple[HostArray, HostArray]:
    """The labels and centres of a small table. Its rows are whole numbers, so some start tied."""
    rows = np.random.default_rng(0).integers(3, size=(150, 20)).astype(np.float32)
    block, start = Block(plan.device.put(rows)), plan.device.put(rows[:5])
    centers = Centers.start(plan, EUCLIDEAN, start)
    running, assignment = RunningStats.empty(plan, centers.points), None
    for _ in range(2):
        assignment, changes = assign_rows(
            plan, block, EUCLIDEAN, centers, running.anchors, assignment
        )
        update = update_centers(plan, EUCLIDEAN, centers, running, changes, False, None)
        running, centers, labels = update.running, update.next_centers, assignment.labels
    return to_host(labels), to_host(centers.values)
