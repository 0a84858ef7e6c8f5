"""Every call that the project makes to CuPy exists there, with those arguments.

Needs CuPy but no GPU. It runs only when named, and then fails rather than skips.
"""

import ast
import inspect
import pickle
import re
from functools import reduce
from inspect import Parameter, Signature
from pathlib import Path

import array_api_compat.cupy
import cupy
import cupyx
import numpy as np
import pytest
from numpy.testing import assert_allclose

from kmeans_xp._runtime import cuda
from kmeans_xp._runtime import cupy_namespace as namespace
from kmeans_xp._runtime.arrays import ArrayDevice

ROOT = Path(__file__).parents[2]
SOURCES = [*ROOT.glob("kmeans_xp/**/*.py"), ROOT / "benchmarks/gpu.py", ROOT / "tests/gpu/cards.py"]
CUDA_SOURCES = [ROOT / "kmeans_xp/_runtime/cuda.py", *SOURCES[-2:]]


# What a variable of each name holds, wherever CUDA is called.
CUDA_NAMES = {
    "cupy": cupy,
    "_cupy": cupy,
    "cupyx": cupyx,
    "pool": cupy.cuda.MemoryPool,
    "_pool": cupy.cuda.MemoryPool,
    "_stream": cupy.cuda.Stream,
    "handle": cupy.cuda.Device,
    "function": cupy.RawKernel,
}


def uses(path, names):
    """Each `name.a.b` in a file: where it is, what it is in CuPy, and the call made to it."""
    tree = ast.parse(path.read_text())
    calls = {node.func: node for node in ast.walk(tree) if isinstance(node, ast.Call)}
    for node in ast.walk(tree):
        words = ast.unparse(node).split(".") if isinstance(node, ast.Attribute) else []
        at = next((i for i, word in enumerate(words[:-1]) if word in names), None)
        if at is not None and all(word.isidentifier() for word in words[at:]):
            found = reduce(getattr, words[at + 1 :], names[words[at]])
            yield f"{path.name}:{node.lineno}", found, calls.get(node)


def signature_of(function):
    """Without `self`. Cython keeps a signature only as the first line of a docstring."""
    if isinstance(function, cupy.ufunc):
        return Signature(
            [Parameter(f"x{i}", Parameter.POSITIONAL_ONLY) for i in range(function.nin)]
        )
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:
        listed = re.match(r"[\w.]+\((.*)\)", function.__doc__)[1]
        parameters = [
            Parameter(name, Parameter.POSITIONAL_OR_KEYWORD, default=default or Parameter.empty)
            for name, default in re.findall(r"(\w+)(?:: \w+)? ?(=[^,]*)?(?:,|$)", listed)
        ]
    return Signature([parameter for parameter in parameters if parameter.name != "self"])


def count_fitting_calls(paths, names):
    count = 0
    for where, function, call in (use for path in paths for use in uses(path, names)):
        if call is None or any(isinstance(argument, ast.Starred) for argument in call.args):
            continue
        try:
            signature_of(function).bind(*call.args, **{k.arg: k for k in call.keywords if k.arg})
        except (TypeError, ValueError) as error:
            pytest.fail(f"{where}: {ast.unparse(call)}: {error}")
        count += 1
    return count


def test_array_api_calls_fit_cupy():
    portable = [path for path in SOURCES if path.name != "namespace.py"]
    assert count_fitting_calls(portable, {"xp": namespace, "_xp": namespace}) > 200
    assert count_fitting_calls([Path(namespace.__file__)], {"xp": array_api_compat.cupy}) > 2


def test_cuda_calls_fit_cupy():
    assert count_fitting_calls(CUDA_SOURCES, CUDA_NAMES) > 20


def test_calls_on_what_cupy_returns():
    for method, n_arguments in [
        (cupy.ndarray.get, 0),
        (cupy.ndarray.set, 2),
        (cupy.cuda.Event.synchronize, 0),
        (cupy.cuda.MemoryPointer.memset_async, 2),
        (cupy.cuda.MemoryPointer.copy_from_device_async, 2),
        (cupy.RawModule.get_function, 1),
    ]:
        signature_of(method).bind(*range(n_arguments))
    assert re.search(r"grid, block, args, .*shared_mem=0", cupy.RawKernel.__call__.__doc__)
    assert {"data", "dtype", "itemsize", "strides"} <= set(dir(cupy.ndarray))
    assert "ptr" in dir(cupy.cuda.MemoryPointer)


def test_a_place_on_a_card():
    device = ArrayDevice("array_api_compat.cupy", cupy.cuda.Device(1))
    assert (device.library, device.name, device.on_host) == ("cupy", "cuda:1", False)
    assert (device.xp, device.wide, device.index) == (namespace, np.float64, np.int64)
    assert device.active() == cupy.cuda.Device(1)
    assert {device: 1}[pickle.loads(pickle.dumps(device))]


def test_tf32_is_noticed(monkeypatch):
    anywhere = ArrayDevice.of(np.ones(1))
    assert not cuda.rounds_products(anywhere)
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "1")
    assert cuda.rounds_products(anywhere)
    monkeypatch.undo()
    linalg = cupy._core._routines_linalg
    cupy._core.set_compute_type(cupy.float32, linalg.COMPUTE_TYPE_FP16)  # TF32 asks the card.
    assert cuda.rounds_products(anywhere)
    cupy._core.set_compute_type(cupy.float32, linalg.COMPUTE_TYPE_DEFAULT)


@pytest.mark.parametrize("axis", [None, 0, 1, 2, -1, (0, 2)])
def test_the_reshaped_sums(monkeypatch, axis):
    monkeypatch.setattr(namespace, "xp", np)
    x = np.random.default_rng(0).normal(size=(3, 4, 5))
    for keepdims in (False, True):
        expected = x.sum(axis, keepdims=keepdims)
        assert_allclose(namespace.sum(x, axis=axis, keepdims=keepdims), expected, strict=True)
    assert_allclose(namespace.vecdot(x, x[0, 0]), np.vecdot(x, x[0, 0]))
