"""`MiniBatchKMeans`, on whole tables and on streams."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from kmeans_xp import KMeans, MiniBatchKMeans, config_context, load
from kmeans_xp.exceptions import BlankRowsWarning, ConvergenceWarning
from tests import oracle

X = oracle.blobs(4000, 5, 6)
METRICS = pytest.mark.parametrize("name", ["euclidean", "cosine"])


def streamed(model, values, size=200):
    for first in range(0, len(values), size):
        model.partial_fit(values[first : first + size])
    return model


@METRICS
def test_a_centre_is_the_mean_of_the_rows_it_was_given(backend, name):
    weights = np.random.default_rng(0).integers(0, 4, 600).astype(float)
    embed = oracle.unit if name == "cosine" else np.asarray
    centers, sums, held = X[:4], np.zeros((4, 5)), np.zeros(4)
    model = MiniBatchKMeans(4, metric=name, init=centers, reassignment_ratio=0)
    for rows in np.split(np.arange(600), 6):
        model.partial_fit(backend.array(X[rows]), sample_weight=backend.array(weights[rows]))
        labels = oracle.labels(X[rows], centers, name)
        np.add.at(sums, labels, embed(X[rows]) * weights[rows, None])
        np.add.at(held, labels, weights[rows])
        centers = embed(sums / held[:, None])
        assert_allclose(backend.host(model.cluster_centers_), centers, atol=10 * backend.rtol())
        assert_allclose(backend.host(model.cluster_weights_), held)
        labels = oracle.labels(X[rows], centers, name)
        assert_array_equal(backend.host(model.labels_), labels)
        assert_array_equal(backend.host(model.cluster_sizes_), np.bincount(labels, minlength=4))
        expected = oracle.inertia(X[rows], centers, name, weights[rows])
        assert model.inertia_ == pytest.approx(expected, rel=backend.rtol())
    assert model.n_steps_ == 6


@METRICS
def test_fit_is_consistent_and_near_the_optimum(backend, name):
    values, weights = backend.array(X, np.float32), np.random.default_rng(0).random(len(X))
    model = MiniBatchKMeans(6, metric=name, batch_size=256, random_state=0)
    centers = backend.host(model.fit(values, sample_weight=weights).cluster_centers_)
    assert centers.dtype == np.float32
    assert model.converged_
    assert_array_equal(backend.host(model.labels_), backend.host(model.predict(values)))
    assert model.inertia_ == pytest.approx(oracle.inertia(X, centers, name, weights), rel=1e-4)
    best = KMeans(6, metric=name, n_init=3, random_state=0).fit(X, sample_weight=weights)
    assert model.inertia_ < 1.01 * best.inertia_


@pytest.mark.parametrize("init", ["k-means++", "random", "gaussian", X[:6]])
def test_batches_improve_a_textbook_start(init):
    model = MiniBatchKMeans(6, init=init, batch_size=256, random_state=0).fit(X)
    polished = KMeans(6, init=model, max_iter=1000).fit(X)
    assert model.inertia_ < 1.2 * polished.inertia_
    assert model.n_iter_ == np.ceil(model.n_steps_ * 256 / len(X))


def test_more_batches_give_a_better_score():
    model = MiniBatchKMeans(8, init="k-means++", max_no_improvement=None, random_state=0)
    short, long = (model.set_params(max_iter=n).fit(X).score(X) for n in (1, 10))
    assert long > short


@pytest.mark.parametrize(("n_init", "expected"), [("auto", 3), (2, 2)])
def test_n_init_counts_the_starts(n_init, expected):
    starts = iter([X[:1].repeat(6, axis=0), X[:6], X[6:12]])
    MiniBatchKMeans(6, init=lambda *_: next(starts), n_init=n_init, random_state=0).fit(X)
    assert len(list(starts)) == 3 - expected


@pytest.mark.parametrize(
    ("options", "size"),
    [({"batch_size": 5}, 15), ({"batch_size": 1}, 30), ({"init_size": 10**6}, 4000)],
)
def test_the_size_of_the_sample_to_start_from(options, size):
    assert MiniBatchKMeans(10, **options)._sample_size(len(X)) == size


def test_the_same_seed_gives_the_same_bits_from_any_source(tmp_path):
    np.save(tmp_path / "rows.npy", X)
    model = MiniBatchKMeans(6, init="k-means++", batch_size=128, random_state=3)
    expected = model.fit(X).cluster_centers_
    with config_context(n_threads=1):
        assert_array_equal(model.fit(tmp_path / "rows.npy").cluster_centers_, expected)


def test_a_starved_centre_moves_to_where_it_helps(backend):
    values = oracle.blobs(2000, 3, 3, spread=20)
    start = [*KMeans(2, random_state=0).fit(values).cluster_centers_, [1e3] * 3]
    model = MiniBatchKMeans(3, init=np.array(start))
    for rows in np.split(values, 20):
        model.partial_fit(backend.array(rows))
    assert -model.score(values) < 1.5 * KMeans(3, random_state=0).fit(values).inertia_


@pytest.mark.parametrize("seed", range(5))
def test_a_small_far_group_keeps_its_centre(seed):
    values = np.random.default_rng(seed).random((20_000, 1))
    values[::4000] = 1000
    fitted = MiniBatchKMeans(2, random_state=seed).fit(values)
    for model in fitted, streamed(MiniBatchKMeans(2, random_state=seed), values, 1000):
        assert np.sort(model.cluster_centers_[:, 0]) == pytest.approx([0.5, 1000], abs=0.05)


def test_two_starved_centres_do_not_both_leave_a_far_group():
    values = np.random.default_rng(0).random((2000, 1))
    values[:2, 0] = 1000, 1000.01
    model = MiniBatchKMeans(3, init=[[0.5], [1000], [1000.01]]).partial_fit(values)
    low, high, far = np.sort(model.cluster_centers_[:, 0])
    assert 0 < low < high < 1
    assert far == pytest.approx(1000.005)


def test_a_table_of_one_batch_reaches_the_answer_of_lloyd():
    model = MiniBatchKMeans(6, init=X[:6], reassignment_ratio=0).fit(X[:500])
    assert model.converged_
    assert_allclose(model.cluster_centers_, oracle.lloyd(X[:500], X[:6]))


def test_fewer_distinct_rows_than_clusters(backend):
    values = backend.array([[1.0], [1], [1], [2], [2], [2]])
    assert MiniBatchKMeans(4, random_state=0).fit(values).inertia_ == 0
    assert MiniBatchKMeans(4, random_state=0).partial_fit(values).partial_fit(values).inertia_ == 0


def test_rows_of_weight_zero_are_ignored():
    values, weights = np.vstack([X, X + 1000]), np.repeat([1.0, 0.0], len(X))
    for method in ("fit", "partial_fit"):
        model = getattr(MiniBatchKMeans(6, random_state=0), method)(values, sample_weight=weights)
        assert np.abs(model.cluster_centers_).max() < 100


def test_small_updates_add_up_in_float32():
    model = MiniBatchKMeans(1).partial_fit(np.float32([[2**20]]), sample_weight=[1000])
    streamed(model, np.full((250, 1), 2**20 + 10, np.float32), size=1)
    assert model.cluster_centers_.dtype == np.float32
    assert model.cluster_centers_[0, 0] == 2**20 + 2


def test_directions_that_cancel_leave_a_centre():
    model = streamed(MiniBatchKMeans(1, metric="cosine"), np.array([[1.0, 0], [-1, 0]] * 2), 2)
    assert np.linalg.norm(model.cluster_centers_) == pytest.approx(1)


def test_a_stream_resumes_after_fit_and_after_pickling(tmp_path):
    model = MiniBatchKMeans(6, random_state=0).fit(X[:2000])
    before, twin = model.n_steps_, pickle.loads(pickle.dumps(model))
    model.save(tmp_path / "model.npz")
    loaded = load(tmp_path / "model.npz")
    for each in model, twin, loaded:
        streamed(each, X[2000:])
    assert model.n_steps_ == before + 10
    assert_array_equal(model.cluster_centers_, twin.cluster_centers_)
    assert_array_equal(model.cluster_centers_, loaded.cluster_centers_)


def test_a_bad_batch_leaves_the_model_as_it_was():
    frame = pd.DataFrame(X, columns=list("abcde"))
    model = MiniBatchKMeans(3, random_state=0).partial_fit(frame[:100])
    before = pickle.dumps(model)
    for bad, message in [(frame.where(frame < 5), "NaN"), (frame[list("edcba")], "same order")]:
        with pytest.raises(ValueError, match=message):
            model.partial_fit(bad)
    assert pickle.dumps(model) == before


def test_the_first_batch_fixes_the_scaling():
    values = X * [1, 1e4, 1, 1e-3, 1] + 7
    model = streamed(MiniBatchKMeans(6, scale="standard", random_state=0), values, 500)
    standard = (values - values[:500].mean(axis=0)) / values[:500].std(axis=0)
    plain = streamed(MiniBatchKMeans(6, random_state=0), standard, 500)
    assert_array_equal(model.predict(values), plain.predict(standard))
    assert_array_equal(model.labels_, model.predict(values[-500:]))


def test_without_labels_the_results_are_estimates():
    model = MiniBatchKMeans(6, random_state=0).fit(X, sample_weight=3)
    exact, sizes = model.inertia_, model.cluster_sizes_
    model.set_params(compute_labels=False).fit(X, sample_weight=3)
    assert not hasattr(model, "labels_")
    assert model.inertia_ == pytest.approx(exact, rel=0.05)
    assert_allclose(model.cluster_sizes_, sizes, rtol=0.2)
    assert_allclose(model.feature_means_, X.mean(axis=0), atol=0.2)
    assert model.partial_fit(X).inertia_ == pytest.approx(exact / 3, rel=0.01)
    assert_array_equal(model.fit_predict(X), model.predict(X))


def test_running_out_of_batches_warns_unless_that_was_asked_for():
    model = MiniBatchKMeans(6, init="random", max_iter=1, random_state=0)
    with pytest.warns(ConvergenceWarning, match="max_iter=1"):
        assert not model.fit(X).converged_
    assert model.set_params(max_no_improvement=None, max_iter=2).fit(X).n_steps_ == 8000 // 1024
    assert model.set_params(tol=1e-3, max_iter=100).fit(X).converged_


@pytest.mark.parametrize(
    "bad",
    [
        {"batch_size": 0},
        {"init_size": 2.5},
        {"max_no_improvement": -1},
        {"reassignment_ratio": -0.1},
        {"compute_labels": "yes"},
        {"metric": "manhattan"},
    ],
)
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_bad_parameters_are_named(bad, method):
    with pytest.raises(ValueError, match=next(iter(bad))):
        getattr(MiniBatchKMeans(**bad), method)(X)


@pytest.mark.parametrize("n_blank", [3, 100])
def test_a_stream_leaves_out_rows_with_no_direction(backend, n_blank):
    batch = np.where(np.arange(100)[:, None] < n_blank, 0, X[200:300])
    model = MiniBatchKMeans(4, metric="cosine", random_state=0).partial_fit(backend.array(X[:200]))
    with pytest.warns(BlankRowsWarning):
        model.partial_fit(backend.array(batch))
    assert_array_equal(backend.host(model.labels_) < 0, ~batch.any(axis=1))
    assert backend.host(model.cluster_sizes_).sum() == 100 - n_blank
    assert backend.host(model.cluster_weights_).sum() == pytest.approx(300 - n_blank)
    assert np.isfinite(model.feature_means_).all()
