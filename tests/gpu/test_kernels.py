"""What the shared primitive tests do not ask of the Triton kernels."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from kmeans_xp import KMeans
from kmeans_xp._kernels.portable.assignment import nearest
from kmeans_xp._kernels.portable.sums import cluster_stats
from kmeans_xp._runtime.block import Block
from kmeans_xp._runtime.devices import device_memory
from kmeans_xp._runtime.metric import EUCLIDEAN, find_metric
from kmeans_xp._runtime.plan import make_plan
from tests import oracle
from tests.gpu.close_calls import close_calls

pytestmark = pytest.mark.usefixtures("launches")


@pytest.fixture
def plan(backend):
    with make_plan(backend.device, 0) as made:
        yield made


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_whole_fit(backend, launches, metric, dtype):
    X, weights = oracle.blobs(300, 7, 4, dtype=dtype), np.arange(300) % 4
    table = backend.array(X)
    model = KMeans(4, metric=metric, init=X[1:5], tol=0).fit(table, sample_weight=weights)
    centers = backend.host(model.cluster_centers_)
    assert_allclose(centers, oracle.lloyd(X, X[1:5], metric, weights), 1e-5, 1e-6)
    assert_array_equal(backend.host(model.labels_), oracle.labels(X, centers, metric))
    assert model.inertia_ == pytest.approx(oracle.inertia(X, centers, metric, weights))
    assert model.backend_.endswith("/fused")
    assert {"label_by_differences", "_sum_clusters"} <= set(launches)
    assert ("label_by_products" in launches) == (metric != "manhattan")
    again = KMeans(**model.get_params()).fit(table, sample_weight=weights)
    assert_array_equal(backend.host(again.cluster_centers_), centers)


@pytest.mark.parametrize("n_features", [3, 14, 29, 128])
@pytest.mark.parametrize("name", ["euclidean", "cosine"])
def test_close_calls_are_decided_on_the_card(backend, plan, monkeypatch, name, n_features):
    monkeypatch.delattr("kmeans_xp._kernels.triton.assignment.exact_labels")
    X, centers = close_calls(n_features, name)
    labels = nearest(plan, backend.array(X), find_metric(name), backend.array(centers))
    assert_array_equal(backend.host(labels), oracle.labels(X, centers, name))


def test_few_rows_need_float64_despite_an_offset_and_a_far_center(backend, plan, monkeypatch):
    from kmeans_xp._kernels.triton import assignment

    X = oracle.blobs(2000, 14, 40, spread=1, dtype=np.float32) + 1000
    centers, counts, recheck = X[:127].copy(), [], assignment._by_differences
    centers[5] = 1e9

    def counted(*arguments):
        counts.append(int(arguments[-1].length[0]))
        return recheck(*arguments)

    monkeypatch.setattr(assignment, "_by_differences", counted)
    labels = nearest(plan, backend.array(X), EUCLIDEAN, backend.array(centers))
    assert_array_equal(backend.host(labels), oracle.labels(X, centers))
    assert counts[0] < 20


def assert_pass(backend, plan, values, X, centers, name):
    metric, expected = find_metric(name), oracle.labels(X, centers, name)
    labels = nearest(plan, values, metric, backend.array(centers))
    assert_array_equal(backend.host(labels), expected)
    expected[0] = -1
    anchors = backend.array(np.zeros(centers.shape))
    totals = cluster_stats(plan, Block(values), metric, anchors, backend.array(expected, np.int32))
    points = oracle.unit(X.astype(float)) if name == "cosine" else X
    sums = (expected == np.arange(len(centers))[:, None]) @ np.c_[points, np.ones(len(X))]
    assert_allclose(backend.host(totals)[:, :-2], sums, atol=1e-9)


def test_views_with_gaps_and_rows_wider_than_a_tile(backend, plan, metric):
    X = oracle.blobs(90, 2 * 131 + 1, 3, dtype=np.float32)
    values, X = backend.array(X)[::-1, 1::2], X[::-1, 1::2]
    assert_pass(backend, plan, values, X, X[:3], metric)


@pytest.mark.parametrize("name", ["euclidean", "manhattan"])
def test_offsets_past_32_bits(backend, plan, tmp_path, name):
    shape, device = (3, 2**30 + 16), backend.device
    if device.library != "cupy":
        cells = np.memmap(tmp_path / "sparse", np.float32, "w+", shape=shape)
        (tmp_path / "sparse").unlink()
        huge = device.xp.asarray(cells, device=device.handle)
    elif device_memory(device).free > 2**35:
        huge = device.xp.empty(shape, dtype=device.xp.float32)
    else:
        pytest.skip("needs 32 GiB free on the card")
    X = oracle.blobs(3, 6, 3, dtype=np.float32)
    huge[:, :6] = backend.array(X)
    assert_pass(backend, plan, huge[:, :6], X, X[::-1], name)


def test_the_interpreter_catches_an_overrun(backend, plan, monkeypatch):
    if backend.device.library == "cupy":
        pytest.skip("an overrun on a card would end the process")
    from kmeans_xp._kernels.triton import assignment

    values = backend.array(oracle.blobs(50, 6, 2))
    one_row_short = assignment.table_arguments(values[:-1, :])
    monkeypatch.setattr(assignment, "table_arguments", lambda _: one_row_short)
    with pytest.raises(Exception, match="out of range"):
        nearest(plan, values, EUCLIDEAN, values[:2, :])
