"""The Triton kernels compile, keep the traits that make them fast, and fit their launches.

Needs Triton but no GPU. It runs only when named, and then fails rather than skips.
"""

import re
import subprocess
from typing import NamedTuple

import numpy as np
import pytest
import triton

from kmeans_xp._kernels.portable.assignment import Centers, assign_rows, nearest
from kmeans_xp._kernels.portable.distances import distances, trial_costs, two_nearest
from kmeans_xp._kernels.portable.magnitude import largest_magnitude
from kmeans_xp._kernels.portable.medians import Brackets, tally
from kmeans_xp._kernels.portable.silhouette import euclidean_sums
from kmeans_xp._kernels.portable.sums import own_costs
from kmeans_xp._kernels.portable.update import RunningStats, update_centers
from kmeans_xp._kernels.triton import first_use, launch, screen
from kmeans_xp._runtime import cuda
from kmeans_xp._runtime.block import Block
from kmeans_xp._runtime.metric import find_metric
from kmeans_xp._runtime.plan import Plan
from tests.gpu.interpreter import DEVICE, stand_in_for_a_gpu

SHARED_KIB = {80: 163, 86: 99, 90: 227, 100: 227}
MOST_SPILLED_BYTES = 64


class Case(NamedTuple):
    metric: str
    dtype: str
    n_features: int
    n_clusters: int
    weighted: bool


NARROW = Case("euclidean", "float32", 29, 8, False)
WIDE = Case("cosine", "float32", 768, 1024, True)
MANHATTAN = Case("manhattan", "float64", 14, 127, True)
MEDIUM = Case("euclidean", "float64", 128, 1024, False)


class CheckedFunction:
    """Stands where `cuda.Function` would."""

    def __init__(self, cubin_path, name, n_threads, shared_bytes):
        with open(cubin_path.removesuffix("cubin") + "ptx") as file:
            ptx = file.read()
        heading = ptx.partition(f".entry {name}(")[2].partition("{")[0]
        self.bits = [int(width) for width in re.findall(r"\.param \.[a-z](\d+)", heading)]
        assert n_threads == int(re.search(r"\.reqntid (\d+)", heading)[1])
        assert shared_bytes <= cuda.describe(DEVICE).shared_bytes
        assert not re.search(r"\b(atom|red)\.\S*\.f(32|64)", ptx), "a float atomic"
        self.name, self._path = name, cubin_path

    def dump(self, what):
        command = [triton.knobs.nvidia.cuobjdump.path, what, self._path]
        return subprocess.check_output(command, text=True)

    def __call__(self, n_programs, arguments):
        assert self.bits == [8 * a.itemsize if isinstance(a, np.generic) else 64 for a in arguments]
        assert type(n_programs) is int
        assert n_programs > 0


@pytest.fixture
def compiled(monkeypatch, capability):
    """The kernels that have been compiled, which nothing may have spilled much in."""
    functions, shared_bytes = [], 1024 * SHARED_KIB[capability]

    def load_function(*arguments):
        functions.append(CheckedFunction(*arguments))
        return functions[-1]

    stand_in_for_a_gpu(monkeypatch, capability, shared_bytes)
    monkeypatch.setattr(cuda, "Function", load_function)
    monkeypatch.setattr(first_use, "_faults", {})
    monkeypatch.setattr(screen, "_LEAST_CELLS_TO_SKIP", 0)
    monkeypatch.setattr(DEVICE.xp, "empty", DEVICE.xp.zeros)  # Nothing runs, so nothing is written.
    launch._loaded.cache_clear()
    yield functions
    launch._loaded.cache_clear()
    for function in functions:
        spilled = int(re.search(r"STACK:(\d+)", function.dump("-res-usage"))[1])
        assert spilled <= MOST_SPILLED_BYTES, f"{function.name} spills {spilled} bytes"


def set_up(case):
    values = DEVICE.put(np.ones((5000, case.n_features), case.dtype))
    block = Block(values, DEVICE.put(np.ones(5000)) if case.weighted else None)
    plan = Plan(DEVICE, DEVICE, "triton", 2**30, 1)
    return plan, block, find_metric(case.metric), values[: case.n_clusters, :]


def two_steps(case):
    plan, block, metric, start = set_up(case)
    centers = Centers.start(plan, metric, start)
    assignment, changes = assign_rows(plan, block, metric, centers, centers.points, None)
    assign_rows(plan, block, metric, centers, centers.points, assignment)
    running = RunningStats.empty(plan, centers.points)
    update_centers(plan, metric, centers, running, changes, case.weighted, None)


@pytest.mark.parametrize(
    ("capability", "case"),
    [(80, NARROW), (86, WIDE), (100, NARROW), (100, WIDE), (80, MANHATTAN), (100, MANHATTAN)],
)
def test_a_step_compiles(compiled, case):
    two_steps(case)
    assert {"recheck", "_add_rows", "_update"} <= {function.name for function in compiled}


@pytest.mark.parametrize("capability", [90])
@pytest.mark.parametrize("case", [NARROW, MEDIUM, WIDE])
def test_the_screen_and_the_sums_keep_their_traits(compiled, case):
    two_steps(case)
    (screening,) = (f.dump("-sass") for f in compiled if f.name == "screen")
    assert "HGMMA" in screening
    assert re.search(r"LDG\S*\.128", screening)
    for adding in (f.dump("-sass") for f in compiled if f.name == "_add_rows"):
        assert re.search(r"\bREDG?\.", adding)
        assert not re.search(r"\bATOMG?\.", adding)


@pytest.mark.parametrize(
    ("capability", "case"), [(80, MANHATTAN), (90, NARROW), (90, WIDE), (100, NARROW)]
)
def test_the_other_twins_compile(compiled, case):
    plan, block, metric, points = set_up(case)
    values, labels = block.values, DEVICE.put(np.zeros(5000, np.int32))
    largest_magnitude(plan, values)
    nearest(plan, values[:1, :], metric, points[:2, :])
    distances(plan, values, metric, points)
    two_nearest(plan, values, metric, points)
    trial_costs(plan, block, metric, points[:5, :], None)
    own_costs(plan, values, metric, points, labels)
    tally(plan, block, labels, Brackets(DEVICE.xp.stack([points] * 3, axis=-1), None, 1, 0.1))
    euclidean_sums(plan, values, labels[:, None], 1, None)
    assert len({function.name for function in compiled}) >= 9
