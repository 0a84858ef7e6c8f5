"""Choosing a device, and living without one."""

import pickle
import sys
from importlib import import_module
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import kmeans_xp
from kmeans_xp import KMeans, config_context, metrics
from kmeans_xp._blocks.open import plan_for
from kmeans_xp._io.inputs import as_table
from kmeans_xp._runtime import cuda
from kmeans_xp._runtime.arrays import HOST, ArrayDevice, to_host
from kmeans_xp._runtime.auto_device import FIT_PASSES
from kmeans_xp._runtime.plan import make_plan
from tests import oracle

X = oracle.blobs(300, 4, 3)


def remove_cupy(monkeypatch):
    monkeypatch.setattr(cuda, "_module", lambda name: import_module(f"uninstalled_{name}"))


def test_a_missing_cupy_is_named(monkeypatch):
    remove_cupy(monkeypatch)
    with pytest.raises(RuntimeError, match=r"needs CuPy.*pip install 'cupy-cuda12x\[ctk\]'"):
        KMeans(3, device="cuda").fit(X)


@pytest.mark.parametrize(
    ("fault", "device", "message"),
    [
        ({"driver_version": 0}, "cuda", "needs an NVIDIA driver"),
        ({"n_cards": 0}, "cuda", "offers no GPU .*cudaErrorNoDevice"),
        ({"n_cards": 2}, "cuda:2", "no cuda:2; the last GPU is cuda:1"),
        ({"capacity": 0}, "cuda:0", "cannot compute on cuda:0 .*out of memory"),
    ],
)
def test_whatever_else_is_missing_is_named(simulated, fault, device, message):
    vars(simulated).update(fault)
    with pytest.raises(RuntimeError, match=message):
        KMeans(3, device=device).fit(X)


@pytest.mark.parametrize("device", ["gpu", "cuda:", "cuda:-1", "CUDA", 0])
def test_a_misspelt_device_is_refused(device):
    with pytest.raises(ValueError, match="device must be"):
        KMeans(3, device=device).fit(X)


@pytest.mark.parametrize(
    ("shape", "k", "n_passes", "n_threads", "pays"),
    [
        ((4_000_000, 16), 64, FIT_PASSES, 2, False),
        ((50_000_000, 14), 127, FIT_PASSES, 16, True),
        ((50_000_000, 14), 127, 1, 16, False),
        ((10_000_000, 29), 64, FIT_PASSES, 2, True),
        ((10_000_000, 29), 64, FIT_PASSES, 64, False),
        ((1_000_000_000, 100), 2, 1, 2, False),  # The upload alone takes longer.
    ],
)
def test_auto_takes_a_gpu_where_it_wins(gpu, monkeypatch, shape, k, n_passes, n_threads, pays):
    table = as_table(np.broadcast_to(1.0, shape))
    with config_context(n_threads=n_threads):
        chosen = plan_for(table, k, "auto", n_passes=n_passes).device
        assert chosen == (gpu.device if pays else HOST)
        assert make_plan(gpu.device, 1, "auto").device == gpu.device
        remove_cupy(monkeypatch)
        assert plan_for(table, k, "auto", n_passes=n_passes).device == HOST


def test_a_model_fitted_on_a_card_works_without_cupy(gpu, monkeypatch, tmp_path):
    model = KMeans(3, device="cuda", history=True, random_state=0).fit(X)
    model.save(tmp_path / "model.npz")
    pickled = pickle.dumps(model)
    assert b"cupy" not in pickled.replace(model.backend_.encode(), b"")
    remove_cupy(monkeypatch)
    for loaded in (pickle.loads(pickled), kmeans_xp.load(tmp_path / "model.npz")):
        assert_array_equal(loaded.predict(X), model.labels_)
    assert_array_equal(pickle.loads(pickled).history_[-1].predict(X), model.labels_)


def test_the_cpu_returns_results_to_the_card(gpu, backend):
    model = KMeans(3, device="cpu", random_state=0).fit(backend.array(X))
    assert model.backend_.startswith("numpy/cpu")
    centers = backend.host(model.cluster_centers_)
    assert_array_equal(backend.host(model.labels_), oracle.labels(X, centers))


def test_a_plan_survives_pickling(backend):
    with make_plan(backend.device, 2**40) as plan:
        copy = pickle.loads(pickle.dumps(plan))
    assert (copy, hash(copy)) == (plan, hash(plan))


def test_a_second_card_need_not_be_current(gpu):
    cupy = cuda._module("cupy")
    if cupy.cuda.runtime.getDeviceCount() < 2:
        pytest.skip("there is only one card")
    second = cuda.find_gpu(1)
    table, weights = second.put(X), second.put(np.ones(len(X)))
    for device in (None, "cuda:0"):
        model = KMeans(3, device=device, random_state=0).fit(table, sample_weight=weights)
        assert ArrayDevice.of(model.labels_) == ArrayDevice.of(model.predict(table)) == second
        assert metrics.inertia(table, model.labels_) == pytest.approx(model.inertia_)
    assert cupy.cuda.runtime.getDevice() == 0


@pytest.fixture
def cudf(gpu, monkeypatch):
    """cuDF where it can run, and otherwise the part of it that is used, made from pandas."""
    if gpu.device.library == "cupy":
        return pytest.importorskip("cudf")
    import pandas as pd

    class DataFrame:
        def __init__(self, data):
            self._frame = pd.DataFrame(data)
            self.shape, self.columns = self._frame.shape, self._frame.columns
            self.dtypes, self.iloc = self._frame.dtypes, self

        def __getitem__(self, key):
            return DataFrame(self._frame.iloc[key]) if type(key) is slice else self._frame.iloc[key]

        def take(self, indices):
            return DataFrame(self._frame.take(indices))

        def astype(self, dtype):
            return DataFrame(self._frame.astype(dtype))

        def to_cupy(self, dtype=None, copy=False, na_value=None):
            return gpu.device.put(self._frame.to_numpy(dtype, copy, na_value))

    monkeypatch.setitem(sys.modules, "cudf", SimpleNamespace(DataFrame=DataFrame))
    return sys.modules["cudf"]


def test_a_cudf_frame_stays_on_the_card(gpu, cudf):
    columns = {"a": X[:, 0], "b": np.round(X[:, 1]).astype(np.int32), "c": X[:, 2] > 0}
    with config_context(working_memory=0.01):
        model = KMeans(3, init="random", n_init=1, random_state=0).fit(cudf.DataFrame(columns))
    assert getattr(gpu, "bytes_to_host", 0) < 300 + 128 * model.n_iter_  # A few counts a step.
    assert ArrayDevice.of(model.labels_) == gpu.device
    assert model.feature_names_in_.tolist() == ["a", "b", "c"]
    expected = oracle.labels(np.transpose([*columns.values()]), to_host(model.cluster_centers_))
    assert_array_equal(to_host(model.labels_), expected)
    with pytest.raises(ValueError, match="row 1, column 'a'"):
        KMeans(1).fit(cudf.DataFrame({"a": [1, None, 2]}))
    with pytest.raises(ValueError, match="not numeric: 'a'"):
        KMeans(1).fit(cudf.DataFrame({"a": ["x", "y"]}))
