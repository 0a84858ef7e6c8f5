"""The Triton kernels compile without spills, and are launched as their PTX expects.

Needs Triton but no GPU. It runs only when named, and then fails rather than skips.
"""

import re
import subprocess

import numpy as np
import pytest
import triton

from kmeans_xp import config_context
from kmeans_xp._kernels.portable.assignment import State, Step, assign_rows
from kmeans_xp._kernels.triton import launch
from kmeans_xp._runtime import cuda
from kmeans_xp._runtime.block import Block
from kmeans_xp._runtime.metric import find_metric
from kmeans_xp._runtime.plan import make_plan
from tests.gpu.interpreter import DEVICE, stand_in_for_a_gpu

# What the smallest cards of compute capability 8 give one block of threads.
MOST_SHARED_BYTES = 99 * 1024

# metric, type, features, clusters, layout, weighted
CASES = [
    ("euclidean", "float32", 14, 127, "C", False),
    ("euclidean", "float32", 29, 8, "F", True),
    ("euclidean", "float32", 128, 1024, "C", False),
    ("euclidean", "float64", 2, 2, "C", False),
    ("cosine", "float32", 101, 256, "C", True),
    ("cosine", "float64", 64, 256, "F", False),
    ("manhattan", "float32", 14, 127, "C", False),
    ("manhattan", "float64", 128, 1024, "C", True),
]


class CheckedFunction:
    """Stands where CuPy's `RawKernel` would."""

    max_dynamic_shared_size_bytes = 48 * 1024

    def __init__(self, cubin_path, name):
        with open(cubin_path.removesuffix("cubin") + "ptx") as file:
            self.ptx = file.read()
        assert f".entry {name}(" in self.ptx
        command = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", cubin_path]
        self.name, self.usage = name, subprocess.check_output(command, text=True)

    def __call__(self, grid, block, args, *, shared_mem):
        heading = self.ptx.partition(".entry")[2].partition("{")[0]
        bits = [int(width) for width in re.findall(r"\.param \.[a-z](\d+)", heading)]
        assert bits == [8 * a.itemsize if isinstance(a, np.generic) else 64 for a in args]
        assert block == (int(re.search(r"\.reqntid (\d+)", heading)[1]),)
        assert all(type(length) is int and length > 0 for length in grid)
        assert shared_mem <= self.max_dynamic_shared_size_bytes <= MOST_SHARED_BYTES
        assert re.search(r"STACK:0 .*LOCAL:0 ", self.usage), f"{self.name} spills: {self.usage}"
        assert not re.search(r"\b(atom|red)\.\S*\.f(32|64)", self.ptx), "a float atomic"


@pytest.mark.parametrize("capability", [80, 90])
@pytest.mark.parametrize("case", CASES, ids=lambda case: "-".join(map(str, case)))
def test_a_pass_compiles(monkeypatch, capability, case):
    metric, dtype, n_features, n_clusters, order, weighted = case
    functions = []

    def load_function(*arguments):
        functions.append(CheckedFunction(*arguments))
        return functions[-1]

    stand_in_for_a_gpu(monkeypatch, capability)
    monkeypatch.setattr(cuda, "load_function", load_function)
    monkeypatch.setattr(DEVICE.xp, "empty", DEVICE.xp.zeros)  # Nothing runs, so nothing is written.
    launch._loaded.cache_clear()
    values = DEVICE.put(np.ones((1025, n_features), dtype, order))
    block = Block(values, DEVICE.put(np.ones(1025)) if weighted else None)
    anchors = DEVICE.put(np.ones((n_clusters, n_features)))
    step = Step(values[:n_clusters, :], anchors[:, 0], anchors)
    with config_context(kernels="fused"), make_plan(DEVICE, 0) as plan:
        state, _ = assign_rows(plan, block, find_metric(metric), step, None)
        assign_rows(plan, block, find_metric(metric), step, State(state.labels + 1))
    assert {"label_by_differences", "_sum_clusters"} <= {function.name for function in functions}
