"""What the shared primitive tests do not ask of the Triton kernels."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from kmeans_xp import KMeans, config_context, metrics
from kmeans_xp._blocks.local import LocalRows
from kmeans_xp._kernels.portable.assignment import nearest
from kmeans_xp._kernels.portable.silhouette import euclidean_sums
from kmeans_xp._kernels.portable.sums import cluster_stats
from kmeans_xp._runtime import cuda
from kmeans_xp._runtime.arrays import ArrayDevice, to_host
from kmeans_xp._runtime.block import Block
from kmeans_xp._runtime.devices import device_memory
from kmeans_xp._runtime.metric import EUCLIDEAN, find_metric
from kmeans_xp._runtime.plan import Plan, make_plan
from kmeans_xp._solver.centers import Objective
from kmeans_xp._solver.lloyd import lloyd
from kmeans_xp.exceptions import PerformanceWarning
from tests import oracle
from tests.gpu.close_calls import close_calls

pytestmark = pytest.mark.usefixtures("launches")


@pytest.fixture
def plan(backend):
    with make_plan(backend.device, 0) as made:
        yield made


@pytest.fixture
def screens_everything(monkeypatch):
    """Small tables take the route of large ones."""
    monkeypatch.setattr("kmeans_xp._kernels.triton.assignment._FEW_DIFFERENCES", 0)
    monkeypatch.setattr("kmeans_xp._kernels.triton.screen._LEAST_CELLS_TO_SKIP", 0)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_whole_fit(backend, launches, screens_everything, metric, dtype):
    X, weights = oracle.blobs(300, 7, 4, dtype=dtype), np.arange(300) % 4
    table = backend.array(X)
    model = KMeans(4, metric=metric, init=X[1:5], tol=0).fit(table, sample_weight=weights)
    centers = backend.host(model.cluster_centers_)
    assert_allclose(centers, oracle.lloyd(X, X[1:5], metric, weights), 1e-5, 1e-6)
    assert_array_equal(backend.host(model.labels_), oracle.labels(X, centers, metric))
    assert model.inertia_ == pytest.approx(oracle.inertia(X, centers, metric, weights))
    assert model.backend_.endswith("/fused")
    own = {"_two_nearest", "_tally"} if metric == "manhattan" else {"list_active", "screen"}
    assert own | {"_largest", "recheck", "_add_rows", "_update"} <= set(launches)
    again = KMeans(**model.get_params()).fit(table, sample_weight=weights)
    assert_array_equal(backend.host(again.cluster_centers_), centers)


def test_halves_made_block_by_block_change_no_bit(backend, launches, screens_everything):
    X = oracle.blobs(900, 7, 4, spread=1)
    start, fits = backend.array(X[:4]), []
    for room in (2**30, 0):
        launches.clear()
        plan = Plan(backend.device, backend.device, "triton", 2**16, 1, copy_room=room)
        rows = LocalRows.of_block(plan, Block(backend.array(X)))
        partition = lloyd(rows, Objective(EUCLIDEAN), start, 3, 0).partition
        fits.append(backend.host(partition.centers))
        (labels,) = partition.labels
        assert room or getattr(labels, "_array", labels).base is None  # No padding is held.
        # Once; or in three slices for each of the four assignments.
        assert launches.count("round_rows") == (1 if room else 12)
    assert_array_equal(*fits)


@pytest.mark.parametrize("n_features", [3, 14, 29, 128, 300])
@pytest.mark.parametrize("name", ["euclidean", "cosine"])
def test_close_calls(backend, plan, screens_everything, name, n_features):
    X, centers = close_calls(n_features, name, 140 if n_features == 300 else 40)
    labels = nearest(plan, backend.array(X), find_metric(name), backend.array(centers))
    assert_array_equal(backend.host(labels), oracle.labels(X, centers, name))


@pytest.mark.parametrize(
    "change",
    [
        lambda points: points + 1e9 * (np.arange(len(points)) % 2)[:, None],
        lambda points: points * 1e-100,
        lambda points: points * 1e100,
        lambda points: points * 10.0 ** (10 * (np.arange(len(points)) % 9 - 4))[:, None],
        lambda points: 1 + points * 1e-7,
    ],
)
def test_values_beyond_the_reach_of_halves(backend, plan, screens_everything, change):
    X, centers = np.split(change(oracle.blobs(212, 7, 9, spread=1)), [200])
    labels = nearest(plan, backend.array(X), EUCLIDEAN, backend.array(centers))
    assert_array_equal(backend.host(labels), oracle.labels(X, centers))


def test_few_rows_need_float64_despite_an_offset_and_a_far_center(backend, plan):
    from kmeans_xp._kernels.triton.halves import N_DOUBTFUL
    from kmeans_xp._kernels.triton.screen import Screen

    X = oracle.blobs(2000, 14, 40, spread=1, dtype=np.float32) + 1000
    centers, labels = X[:127].copy(), backend.device.put(np.zeros(2000, np.int32))
    centers[5] = 1e9
    screen = Screen(plan, backend.array(X), EUCLIDEAN, backend.array(centers), labels, False)
    screen.label(backend.array(centers), backend.array(np.zeros(127)))
    assert_array_equal(backend.host(labels), oracle.labels(X, centers))
    assert backend.host(screen._counters)[N_DOUBTFUL.value] < 60


def test_one_far_or_heavy_row_rounds_no_other_away(backend, plan):
    X, weights = np.r_[np.full(999, 0.1), 1e7][:, None], np.r_[1e15, np.full(999, 0.3)]
    block, labels = Block(backend.array(X), backend.array(weights)), np.zeros(1000, np.int32)
    stats = cluster_stats(plan, block, EUCLIDEAN, backend.array([[0.0]]), backend.array(labels))
    assert float(stats.weights[0]) == pytest.approx(math.fsum(weights), rel=1e-15)
    assert float(stats.costs[0]) == pytest.approx(math.fsum(weights * X[:, 0] ** 2), rel=1e-15)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("n_targets", [None, 70])
def test_pair_sums_under_several_labellings(backend, plan, dtype, n_targets):
    X = oracle.blobs(333, 5, 3, dtype=dtype)
    groups = np.random.default_rng(0).integers([0, 2, 5], [2, 5, 45], (333, 3), np.int32)
    targets = n_targets and backend.array(X[:n_targets])
    found = euclidean_sums(plan, backend.array(X), backend.array(groups), 45, targets)
    members = (groups[:, :, None] == np.arange(45)).any(axis=1)
    assert_allclose(backend.host(found), oracle.distances(X[:n_targets], X) @ members, 1e-5)


@pytest.fixture
def untried(monkeypatch):
    from kmeans_xp._kernels.triton import first_use, launch

    monkeypatch.setattr(first_use, "_faults", {})
    monkeypatch.setattr(first_use, "_warned", set())
    launch._loaded.cache_clear()
    yield launch
    launch._loaded.cache_clear()


@pytest.mark.parametrize(
    ("broken", "cause"),
    [("screen", "no such image"), ("_largest", "no such image"), ("_convert", "wrong results")],
)
def test_a_kernel_that_fails_costs_one_warning(backend, untried, monkeypatch, broken, cause):
    load = untried._load

    def faulty(variant, gpu):
        if variant.kernel.__name__ != broken:
            return load(variant, gpu)
        if cause == "wrong results":
            return lambda n_programs, passed: cuda.clear(passed[0])
        raise RuntimeError(cause)

    monkeypatch.setattr(untried, "_load", faulty)
    X = oracle.blobs(100, 3, 2)
    with config_context(kernels="auto"), pytest.warns(PerformanceWarning, match=cause) as caught:
        models = [KMeans(2, init=X[:2], tol=0).fit(backend.array(X)) for _ in range(2)]
    assert len(caught) == 1
    for model in models:
        assert model.backend_.endswith("/portable")
        assert_allclose(backend.host(model.cluster_centers_), oracle.lloyd(X, X[:2]))
    with pytest.raises(RuntimeError, match=cause):
        KMeans(2).fit(backend.array(X))


def test_the_kernels_are_the_default(backend):
    with config_context(kernels="auto"):
        assert KMeans(2).fit(backend.array(oracle.blobs(50, 3, 2))).backend_.endswith("/fused")


@pytest.mark.parametrize("library", ["torch", "jax.numpy"])
def test_other_libraries_on_a_gpu_use_the_kernels(backend, library):
    if backend.device.library != "cupy":
        pytest.skip("needs a GPU")
    xp, X = pytest.importorskip(library), oracle.blobs(5000, 7, 4, dtype=np.float32)
    table, weights = (xp.from_dlpack(backend.device.put(a)) for a in (X, 1 + X[:, 0] ** 2))
    model = KMeans(4, random_state=0).fit(table, sample_weight=weights)
    assert model.backend_ == f"{library.partition('.')[0]}/cuda:0/fused"
    results = model.labels_, model.predict(table), model.transform(table), model.cluster_centers_
    assert {ArrayDevice.of(result) for result in results} == {ArrayDevice.of(table)}
    for labels in results[:2]:
        assert_array_equal(to_host(labels), oracle.labels(X, to_host(model.cluster_centers_)))
    score = metrics.silhouette_score(table, model.labels_)
    assert score == pytest.approx(metrics.silhouette_score(X, to_host(model.labels_)), 1e-4)


def assert_pass(backend, plan, values, X, centers, name):
    metric, expected = find_metric(name), oracle.labels(X, centers, name)
    labels = nearest(plan, values, metric, backend.array(centers))
    assert_array_equal(backend.host(labels), expected)
    expected[0] = -1
    anchors = backend.array(np.zeros(centers.shape))
    totals = cluster_stats(plan, Block(values), metric, anchors, backend.array(expected, np.int32))
    points = oracle.unit(X.astype(float)) if name == "cosine" else X
    sums = (expected == np.arange(len(centers))[:, None]) @ np.c_[points, np.ones(len(X))]
    assert_allclose(backend.host(totals.table)[:, :-2], sums, atol=1e-9)


def test_views_with_gaps_and_rows_wider_than_a_tile(backend, plan, screens_everything, metric):
    X = oracle.blobs(90, 2 * 131 + 1, 3, dtype=np.float32)
    values, X = backend.array(X)[::-1, 1::2], X[::-1, 1::2]
    assert_pass(backend, plan, values, X, X[:3], metric)


@pytest.mark.parametrize("name", ["euclidean", "manhattan"])
def test_offsets_past_32_bits(backend, plan, screens_everything, tmp_path, name):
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
        pytest.skip("an overrun on a GPU would end the process")
    from kmeans_xp._kernels.triton import magnitude

    values, table = backend.array(oracle.blobs(50, 6, 2)), magnitude.table
    monkeypatch.setattr(magnitude, "table", lambda _: (values[:-1, :], *table(values)[1:]))
    with pytest.raises(Exception, match="out of range"):
        magnitude.largest_magnitude(plan, values)
