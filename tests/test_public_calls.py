"""One smoke test per public call, small enough for a backend that compiles every shape."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import kmeans_xp
from kmeans_xp import KMeans, MiniBatchKMeans, choose_k, kmeans_plusplus, metrics
from tests import oracle

TRUTH = np.arange(60, dtype=np.int32) % 3
X = (oracle.blobs(60, 3, 1, spread=0) + 30 * np.eye(3)[TRUTH]).astype(np.float32)


def assert_true_clusters(backend, labels):
    assert len(set(zip(backend.host(labels), TRUTH, strict=True))) == 3


def test_kmeans(backend, metric, tmp_path):
    table = backend.array(X)
    model = KMeans(3, metric=metric, random_state=0)
    assert_true_clusters(backend, model.fit_predict(table))
    centers = backend.host(model.cluster_centers_)
    expected = oracle.distances(X, centers, metric)
    assert_allclose(backend.host(model.transform(table)), expected, 1e-4, 1e-6)
    assert model.score(table) == pytest.approx(-oracle.inertia(X, centers, metric), 1e-3)
    model.save(tmp_path / "model.npz")
    labels = kmeans_xp.load(tmp_path / "model.npz").predict(table)
    assert_array_equal(backend.host(labels), backend.host(model.labels_))


def test_minibatch(backend):
    table, model = backend.array(X), MiniBatchKMeans(3, init=X[:3], random_state=0)
    assert_true_clusters(backend, model.fit(table).partial_fit(table).predict(table))


def test_kmeans_plusplus(backend):
    indices = kmeans_plusplus(backend.array(X), 3, random_state=0)[1]
    assert sorted(TRUTH[backend.host(indices)]) == [0, 1, 2]


def test_choose_k(backend):
    sweep = choose_k(backend.array(X), [2, 3, 4], random_state=0)
    assert_true_clusters(backend, sweep.model.labels_)


@pytest.mark.parametrize("name", metrics.__all__)
def test_scores(backend, name):
    score = getattr(metrics, name)
    if isinstance(score, type):
        pytest.skip("a result type")
    compares_labels = name in (
        "purity",
        "clustering_error",
        "majority_labels",
        "adjusted_rand_score",
    )
    given = (TRUTH // 2 if compares_labels else X), (X[:3] if name == "distortion" else TRUTH)
    found, expected = score(*map(backend.array, given)), score(*given)
    if name == "silhouette_estimate":
        found, expected = found.value, expected.value
    assert (backend.host(found) if hasattr(found, "shape") else found) == pytest.approx(
        expected, 1e-4
    )
