"""Dask arrays and frames, on the threaded scheduler and on a cluster of worker processes."""

import itertools
import os
import pickle
from contextlib import contextmanager
from pathlib import Path

import cloudpickle
import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import psutil
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal

from kmeans_xp import KMeans, MiniBatchKMeans, choose_k, config_context, kmeans_plusplus, metrics
from kmeans_xp._blocks.dask_graph import Scheduler
from kmeans_xp._estimators.training import open_training
from kmeans_xp._runtime.metric import EUCLIDEAN
from tests import oracle

X = oracle.blobs(3000, 4, 5, spread=2.0)
WEIGHTS = np.random.default_rng(0).integers(0, 4, len(X))
UNEVEN = (0, 1700, 1, 0, 1299, 0)


@contextmanager
def local_cluster():
    options = {"host": "127.0.0.1", "dashboard_address": None, "memory_limit": 0}
    paths = [str(Path(__file__).parents[2]), *filter(None, [os.environ.get("PYTHONPATH")])]
    options["env"] = {"PYTHONPATH": os.pathsep.join(paths)}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def shared_client():
    with local_cluster() as client:
        yield client


@pytest.fixture
def client(shared_client):
    with shared_client.as_current(), dask.config.set(scheduler="distributed"):
        yield shared_client


@pytest.fixture(params=["threads", "cluster"])
def scheduler(request):
    if request.param == "cluster":
        request.getfixturevalue("client")


def chunked(values=X):
    return da.from_array(values, (UNEVEN, -1))


def as_frame(values=X):
    return dd.from_pandas(pd.DataFrame(values, columns=list("abcd")), npartitions=3)


def filtered(table):
    padded = table(np.vstack([X[:1000] * 0, X[:2000], X[:1000] * 0, X[2000:]]))
    return padded[(padded["a"] if isinstance(padded, dd.DataFrame) else padded[:, 0]) != 0]


def assert_same(model, expected):
    assert isinstance(model.labels_, da.Array)
    assert_array_equal(model.labels_.compute(), expected.labels_)
    assert type(model.cluster_centers_) is np.ndarray
    assert_allclose(model.cluster_centers_, expected.cluster_centers_, atol=1e-9)
    assert_array_equal(model.cluster_sizes_, expected.cluster_sizes_)
    assert model.inertia_ == pytest.approx(expected.inertia_)
    assert model.n_iter_ == expected.n_iter_


@pytest.mark.usefixtures("scheduler")
@pytest.mark.parametrize("kernels", ["portable", "fused"])
def test_dask_gives_the_answer_from_memory(metric, kernels):
    options = {"metric": metric, "init": X[:5], "tol": 0}
    expected = KMeans(5, **options).fit(X, sample_weight=WEIGHTS)
    with config_context(kernels=kernels):
        model = KMeans(5, **options).fit(chunked(), sample_weight=da.from_array(WEIGHTS, 700))
    assert_same(model, expected)
    if metric == "manhattan":
        assert_array_equal(model.cluster_centers_, expected.cluster_centers_)


LAYOUTS = {
    "one chunk": lambda: da.from_array(X, -1),
    "split columns": lambda: da.from_array(X, (900, 3)),
    "unknown rows": lambda: filtered(lambda values: da.from_array(values, (500, 2))),
    "unknown columns": lambda: da.from_array(X, 1000)[:, da.ones(4, dtype=bool, chunks=2)],
    "frame": as_frame,
    "filtered frame": lambda: filtered(lambda values: as_frame(values).repartition(npartitions=9)),
}


@pytest.mark.parametrize("memory", [0.05, None])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_chunks_of_any_kind(layout, memory):
    source, expected = LAYOUTS[layout](), KMeans(5, init=X[:5]).fit(X, sample_weight=WEIGHTS)
    before = repr(source)
    with config_context(working_memory=memory):
        assert_same(KMeans(5, init=X[:5]).fit(source, sample_weight=WEIGHTS), expected)
    assert repr(source) == before


@pytest.mark.usefixtures("scheduler")
def test_results_are_dask_arrays_with_the_same_chunks():
    model = KMeans(5, init=X[:5]).fit(X)
    labels, distances = model.predict(chunked(), return_distance=True)
    results = model.predict(chunked()), labels, distances, model.transform(chunked())
    expected = model.labels_, *model.predict(X, return_distance=True), model.transform(X)
    for result, values in zip(results, expected, strict=True):
        assert (result.chunks[0], result.shape, result.dtype) == (
            UNEVEN,
            values.shape,
            values.dtype,
        )
        assert_allclose(result.compute(), values, atol=1e-9)
    assert model.score(chunked(), sample_weight=WEIGHTS) == pytest.approx(
        model.score(X, sample_weight=da.from_array(WEIGHTS))
    )


@pytest.mark.usefixtures("scheduler")
def test_a_frame_gives_names_weights_and_a_new_column():
    plain = pd.DataFrame({"a": pd.array(X[:, 0].round(), "Int64"), "b": X[:, 1], "w": WEIGHTS})
    frame, options = dd.from_pandas(plain, npartitions=3), {"init": X[:3, :2], "scale": "standard"}
    model = KMeans(3, **options).fit(frame[["a", "b"]], sample_weight=frame["w"])
    expected = KMeans(3, **options).fit(plain[["a", "b"]], sample_weight=WEIGHTS)
    assert_same(model, expected)
    assert model.feature_names_in_.tolist() == ["a", "b"]
    assert_array_equal(frame.assign(c=model.labels_).compute()["c"], expected.labels_)
    assert_array_equal(pickle.loads(pickle.dumps(model)).labels_, expected.labels_)


@pytest.mark.usefixtures("scheduler")
@pytest.mark.parametrize("init", ["auto", "k-means++", "random", "gaussian"])
def test_every_start_works(init):
    values = oracle.blobs(3000, 4, 2, spread=30, dtype=np.float32)
    model = KMeans(2, init=init, n_init=1, random_state=0)
    best = model.fit(values, sample_weight=WEIGHTS).inertia_
    assert model.fit(chunked(values), sample_weight=WEIGHTS).inertia_ == pytest.approx(best)
    assert model.cluster_centers_.dtype == np.float32


@pytest.mark.usefixtures("scheduler")
def test_an_empty_cluster_is_refilled():
    values = da.from_array(np.array([[0], [1], [10], [11]], np.uint8), ((0, 2, 2), 1))
    assert KMeans(3, init=[[0], [10], [500]]).fit(values).inertia_ == 0.5


@pytest.mark.usefixtures("scheduler")
def test_mini_batches_and_seeding():
    def model():
        return MiniBatchKMeans(5, init="k-means++", batch_size=200, random_state=0)

    assert_same(model().fit(chunked()), model().fit(X))
    assert_same(model().fit(X).partial_fit(chunked()), model().fit(X).partial_fit(X))
    centers, indices = kmeans_plusplus(chunked(), 3, random_state=0)
    assert_array_equal(centers, X[indices])


@pytest.mark.usefixtures("scheduler")
def test_scores_and_choose_k():
    labels = KMeans(5, init=X[:5]).fit(X).labels_
    for score in metrics.inertia, metrics.calinski_harabasz_score, metrics.davies_bouldin_score:
        assert score(chunked(), da.from_array(labels * 2, 999)) == pytest.approx(score(X, labels))
    estimate = metrics.silhouette_estimate(chunked(), labels, random_state=0)
    assert estimate.value == pytest.approx(metrics.silhouette_score(X, labels), abs=0.02)
    values = oracle.blobs(3000, 4, 3, spread=30)
    assert choose_k(chunked(values), range(2, 5), random_state=0).best_k == 3


@pytest.mark.usefixtures("scheduler")
def test_a_nan_is_located():
    values = X.copy()
    values[2345, 2] = np.nan
    with pytest.raises(ValueError, match=r"NaN .* row 2345, column 'c'"):
        KMeans(3).fit(as_frame(values))
    with pytest.raises(ValueError, match=r"NaN .* row 2345, column 2"):
        KMeans(3, init=X[:3]).fit(X).predict(chunked(values)).compute()


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (lambda: chunked()[:, 0], "2D array"),
        (lambda: as_frame()["a"], "2D array"),
        (lambda: chunked()[:0], "0 sample"),
        (lambda: chunked() * 1j, "Complex"),
        (lambda: as_frame().assign(e="text"), "not numeric: 'e'"),
        (lambda: da.ma.masked_greater(chunked(), 5), "masked cell"),
        (lambda: chunked().map_blocks(lambda chunk: chunk[1:]), "rows, where Dask expected"),
    ],
)
def test_bad_input_is_explained(bad, message):
    with pytest.raises(ValueError, match=message):
        KMeans(3).fit(bad())


def test_bad_weights_are_located():
    with pytest.raises(ValueError, match=r"sample_weight .* -1\.0 at row 0"):
        KMeans(3).fit(chunked(), sample_weight=da.arange(-1, 2999, chunks=1000))


def test_chunks_are_computed_once_if_they_fit_the_budget():
    seen = []
    source = chunked().map_blocks(lambda chunk: seen.append(len(chunk)) or chunk, meta=X[:0])
    KMeans(5, init=X[:5]).fit(source).labels_.compute()
    assert sum(seen) == len(X)


def test_tasks_can_run_twice():
    def twice(graph, keys, **options):
        dask.get(graph, keys)
        return dask.get(graph, keys)

    with config_context(kernels="fused"), dask.config.set(scheduler=twice):
        assert_same(KMeans(5, init=X[:5]).fit(chunked()), KMeans(5, init=X[:5]).fit(X))


def test_only_small_things_travel_and_each_task_has_one_thread(client, monkeypatch):
    source = da.random.default_rng(0).normal(size=(400_000, 8), chunks=(100_000, 8))
    sizes, run = [], Scheduler.run

    def measured(self, fetch, *hold):
        held, results = run(self, fetch, *hold)
        calls = [node for node in fetch.graph.values() if not hasattr(node, "client")]
        sizes.append(len(pickle.dumps(results)) + len(cloudpickle.dumps(calls)))
        return held, results

    monkeypatch.setattr(Scheduler, "run", measured)
    KMeans(4, init=np.eye(4, 8), tol=1e-2).fit(source)
    assert max(sizes) < source.nbytes / 500
    with config_context(n_threads=16), open_training(source, None, 4, EUCLIDEAN) as training:
        assert training.rows.map(lambda plan, block: plan.n_threads) == [1] * 4


def test_a_fit_survives_the_death_of_a_worker(client, monkeypatch):
    def fit():
        with config_context(kernels="fused"):
            return KMeans(5, init=np.eye(5, 4) + 1, tol=1e-3).fit(source)

    source = da.random.default_rng(0).normal(size=(40_000, 4), chunks=(5000, 4))
    expected, run, calls = fit(), Scheduler.run, itertools.count()
    labels, pids = expected.labels_.compute(), client.run(os.getpid)

    def deadly(self, *arguments):
        if next(calls) == 5:
            holdings = client.has_what()
            victim = max(pids, key=lambda worker: len(holdings[worker]))
            psutil.Process(pids.pop(victim)).kill()
        return run(self, *arguments)

    monkeypatch.setattr(Scheduler, "run", deadly)
    model = fit()
    assert len(pids) == 1
    assert model.n_iter_ == expected.n_iter_ > 5
    assert_array_equal(model.cluster_centers_, expected.cluster_centers_)
    assert_array_equal(model.labels_.compute(), labels)
    client.wait_for_workers(2, timeout=60)
