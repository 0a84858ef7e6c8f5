"""Labels stay exact when a library is told that it may round its float32 products."""

from contextlib import ExitStack
from importlib import import_module

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from kmeans_xp import KMeans, metrics
from kmeans_xp._runtime import devices
from tests import oracle
from tests.gpu.close_calls import close_calls


@pytest.fixture
def rounding(backend, monkeypatch):
    """The loosest settings of the backend's library."""
    device = backend.device
    with ExitStack() as stack:
        if device.library == "cupy":
            core = import_module("cupy")._core
            stack.callback(core.set_compute_type, np.float32, core.get_compute_type(np.float32))
            core.set_compute_type(np.float32, core._routines_linalg.COMPUTE_TYPE_TF32)
        elif device.library == "torch":
            torch = import_module("torch")
            stack.callback(torch.set_float32_matmul_precision, "highest")
            torch.set_float32_matmul_precision("medium")
            stack.enter_context(torch.autocast("cpu"))
            assert devices.rounds_products(device)
        elif device.library == "jax":
            stack.enter_context(import_module("jax").default_matmul_precision("bfloat16"))
        elif device.name == "device1":
            multiply_in_bfloat16(device, monkeypatch)
        yield


def multiply_in_bfloat16(device, patch):
    array_type = type(device.arange(1))
    multiply = array_type.__matmul__

    def cut(array):
        if array.dtype != device.xp.float32:
            return array
        return device.put((array._array.view(np.int32) & -65536).view(np.float32))

    patch.setattr(array_type, "__matmul__", lambda left, right: multiply(cut(left), cut(right)))
    patch.setattr(devices, "rounds_products", lambda at: at == device)


@pytest.mark.usefixtures("rounding")
@pytest.mark.parametrize("n_clusters", [40, 1100])
def test_rounded_products_change_no_label(backend, metric, n_clusters):
    X, centers = close_calls(8, metric, n_clusters)
    model = KMeans(n_clusters, metric=metric, init=centers, max_iter=2).fit(centers)
    costs = oracle.costs(X, model.cluster_centers_, metric)
    labels = backend.host(model.predict(backend.array(X)))
    if backend.has_float64:
        assert_array_equal(labels, costs.argmin(axis=1))
    assert_allclose(costs[np.arange(len(X)), labels], costs.min(axis=1), 1e-5)


@pytest.mark.usefixtures("rounding")
def test_rounded_products_change_no_fit_or_score(backend):
    X = oracle.blobs(400, 8, 4, spread=1, dtype=np.float32)
    table = backend.array(X)
    model = KMeans(4, init=X[:4], tol=0).fit(table)
    assert_allclose(backend.host(model.cluster_centers_), oracle.lloyd(X, X[:4]), 1e-4, 1e-5)
    expected = metrics.silhouette_score(X.astype(np.float64), backend.host(model.labels_))
    assert metrics.silhouette_score(table, model.labels_) == pytest.approx(expected, 1e-5)
