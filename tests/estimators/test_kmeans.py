"""`KMeans` on every backend, held to the naive oracle."""

import itertools
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from kmeans_xp import KMeans, config_context, kmeans_plusplus
from kmeans_xp._runtime.arrays import to_host
from kmeans_xp._solver.centers import Objective
from kmeans_xp.exceptions import ConvergenceWarning, EmptyClusterWarning
from tests import oracle


@pytest.mark.filterwarnings("ignore::kmeans_xp.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("seed", range(6))
def test_lloyd_follows_the_oracle(backend, metric, seed):
    random = np.random.default_rng(seed)
    n_rows, n_features, k = random.integers([200, 2, 2], [900, 24, 9])
    dtype = np.float64 if seed % 2 and backend.has_float64 else np.float32
    X = oracle.blobs(n_rows, n_features, k, seed, spread=1.5, dtype=dtype)
    weights = random.integers(1, 5, n_rows) / 4 if seed % 3 == 0 else None
    with config_context(working_memory=1 if seed == 5 else None):
        model = KMeans(k, metric=metric, init=X[:k], tol=0, max_iter=12)
        model.fit(backend.array(X), sample_weight=weights)
    centers, rtol = backend.host(model.cluster_centers_), backend.rtol(dtype)
    assert centers.dtype == dtype
    assert_allclose(centers, oracle.lloyd(X, X[:k], metric, weights, 12), rtol, rtol)
    assert_array_equal(backend.host(model.labels_), oracle.labels(X, centers, metric))
    assert model.inertia_ == pytest.approx(
        oracle.inertia(X, centers, metric, weights), backend.rtol()
    )
    assert_allclose(model.feature_means_, np.average(X.astype(float), 0, weights), rtol, rtol)


@pytest.mark.parametrize("init", ["auto", "k-means++", "random", "gaussian"])
@pytest.mark.parametrize("scale", [None, "standard"])
def test_results_are_consistent(backend, metric, init, scale):
    values = oracle.blobs(300, 5, 4, dtype=np.float32) * np.float32([1, 2, 3, 1, 1]) + 2
    X = backend.array(values)
    model = KMeans(4, metric=metric, init=init, n_init=1, scale=scale, random_state=1).fit(X)
    labels, centers = backend.host(model.labels_), backend.host(model.cluster_centers_)
    if scale:
        values, centers = (
            (a - values.mean(0, float)) / values.std(0, float) for a in (values, centers)
        )
    expected = oracle.distances(values, centers, metric)
    predicted, own = map(backend.host, model.predict(X, return_distance=True))
    assert_array_equal(predicted, labels)
    assert_array_equal(labels, expected.argmin(axis=1))
    assert_array_equal(backend.host(model.cluster_sizes_), np.bincount(labels))
    assert_allclose(own, expected.min(axis=1), 1e-4, 1e-6)
    assert_allclose(backend.host(model.transform(X)), expected, 1e-4, 1e-6)
    assert type(model.inertia_) is float
    assert model.inertia_ == pytest.approx(oracle.inertia(values, centers, metric), backend.rtol())
    assert model.score(X) == pytest.approx(-model.inertia_, backend.rtol())
    assert model.converged_


def test_weights_count_as_copies(backend, metric):
    X, counts = oracle.blobs(120, 3, 3), np.arange(120) % 4
    model = KMeans(3, metric=metric, init=X[1:4], tol=0, scale="standard")
    weighted = backend.host(
        model.fit(backend.array(X), sample_weight=backend.array(counts)).cluster_centers_
    )
    inertia = model.inertia_
    model.fit(backend.array(np.repeat(X, counts, axis=0)))
    assert_allclose(weighted, backend.host(model.cluster_centers_), backend.rtol(), backend.rtol())
    assert inertia == pytest.approx(model.inertia_, backend.rtol())


def test_the_search_finds_every_cluster(backend, metric):
    angles = np.arange(12) * np.pi / 6
    means = np.c_[np.cos(angles), np.sin(angles)] * 60
    random = np.random.default_rng(0)
    X = np.repeat(means, [400, 400, 400, *[15] * 9], axis=0) + random.normal(size=(1335, 2))
    for seed in range(5 if backend.kernels == "fused" else 1):
        model = KMeans(12, metric=metric, random_state=seed).fit(backend.array(X))
        assert len(set(model.predict(means).tolist())) == 12


def test_the_search_follows_weights_in_a_large_table(backend):
    X = oracle.blobs(30_000, 2, 1, dtype=np.float32)
    X[:30], X[30:3000] = 40, -40
    weights = np.r_[np.full(30, 100.0), np.zeros(2970), np.ones(27_000)]
    model = KMeans(2, random_state=0).fit(backend.array(X), sample_weight=weights)
    assert_allclose(
        np.sort(backend.host(model.cluster_centers_), 0), [X[3000:].mean(0), [40, 40]], atol=1e-3
    )


def test_more_starts_are_no_worse():
    X = oracle.blobs(400, 2, 20, spread=10)
    found = [
        KMeans(20, init="random", n_init=m, random_state=0).fit(X).inertia_ for m in (1, 3, "auto")
    ]
    assert found[0] >= found[1] >= found[2]
    assert found[0] > found[2]


def test_history(backend, metric):
    values = oracle.blobs(200, 2, 3, spread=2, dtype=np.float32)
    X = backend.array(values)
    model = KMeans(3, metric=metric, init=values[:3], tol=0, history=True).fit(X)
    steps = model.history_
    assert len(steps) == model.n_iter_ + 1 > 3
    assert [steps[0].n_changed, steps[-1].n_changed, steps[-1].inertia] == [200, 0, model.inertia_]
    before = -1
    for step in steps:
        centers, labels = backend.host(step.centers), backend.host(step.predict(X))
        assert step.inertia == pytest.approx(
            oracle.inertia(values, centers, metric), backend.rtol()
        )
        assert step.n_changed == np.sum(labels != before)
        before = labels
    assert_array_equal(backend.host(steps[-1].transform(X)), backend.host(model.transform(X)))
    assert model.set_params(history=False).fit(X).history_ is None


def test_a_run_that_cycles_stops_and_warns(backend, monkeypatch):
    # Means under L1 cycle too rarely to find a small table that does, so the update is made to.
    turns = itertools.chain([3, 2], itertools.cycle([0, 4, 8]))

    def update(partition, without):
        return partition.rows.plan.device.put(np.array([[0.0], [1.5 + 2 * next(turns)]]))

    monkeypatch.setattr(Objective, "new_rule", lambda self: update)
    model = KMeans(2, metric="l1", center="mean", init=[[0], [1]], max_iter=10_000)
    with pytest.warns(ConvergenceWarning, match="cycle"):
        model.fit(backend.array(np.arange(20.0)[:, None]))
    assert not model.converged_
    assert model.n_iter_ < 10


@pytest.mark.parametrize("metric", ["manhattan", "cosine"])
def test_center_mean_gives_plain_means(backend, metric):
    X = oracle.blobs(200, 4, 3, spread=8)
    model = KMeans(3, metric=metric, center="mean", tol=0, random_state=0).fit(backend.array(X))
    labels = backend.host(model.labels_)
    means = [X[labels == cluster].mean(axis=0) for cluster in range(3)]
    assert_allclose(backend.host(model.cluster_centers_), means, backend.rtol(), backend.rtol())


def test_scaling(backend):
    X = oracle.blobs(300, 3, 3, spread=6)
    mixed = np.c_[X * [1, 1000, 1] + [0, 0, 500], np.full(300, 0.1)]
    plain, auto = (
        KMeans(3, scale="auto", random_state=0).fit(backend.array(t)) for t in (X, mixed)
    )
    assert plain.feature_scales_ is None
    assert_allclose(auto.feature_scales_, [*mixed.std(axis=0)[:3], 1], backend.rtol())
    labels = backend.host(auto.labels_)
    means = [mixed[labels == cluster].mean(axis=0) for cluster in range(3)]
    assert_allclose(backend.host(auto.cluster_centers_), means, backend.rtol(), backend.rtol())


def test_a_warm_start_keeps_the_numbers(backend):
    X = oracle.blobs(300, 2, 4, spread=20)
    yesterday = KMeans(4, random_state=0, scale="standard").fit(X)
    tonight = KMeans(4, init=yesterday, scale="standard").fit(backend.array(X[::-1] + 0.1))
    assert_array_equal(backend.host(tonight.labels_), yesterday.labels_[::-1])
    plain = KMeans(4, random_state=0).fit(X)
    with pytest.warns(EmptyClusterWarning, match="init model"):
        KMeans(4, init=plain).fit(backend.array(X[plain.labels_ != 2]))


def test_a_callable_start():
    X, calls = oracle.blobs(50, 2, 2), []

    def start(table, n_clusters, random_state):
        calls.append(random_state.randint(2**30))
        return table[:n_clusters]

    model = KMeans(2, init=start, random_state=0, tol=0).fit(X)
    assert len(set(calls)) == 10
    assert_allclose(model.cluster_centers_, oracle.lloyd(X, X[:2]))


def test_a_model_moves_between_backends(backend):
    X = oracle.blobs(100, 3, 3, dtype=np.float32)
    model = KMeans(3, random_state=0, history=True).fit(backend.array(X))
    assert model.backend_.startswith(backend.device.library + "/")
    assert model.backend_.endswith("fused" if backend.kernels == "fused" else "portable")
    copy = pickle.loads(pickle.dumps(model))
    assert type(copy.cluster_centers_) is type(copy.history_[0].centers) is np.ndarray
    assert_array_equal(model.predict(X), to_host(model.labels_))
    assert_array_equal(backend.host(copy.predict(backend.array(X))), copy.labels_)


def test_kmeans_plusplus_draws_by_cost(backend, metric):
    X = np.array([[1, 0], [1, 0.5], [1, 2], [0, 1]], np.float32)
    weights, table = [1e12, 6, 2, 1], backend.array(X)
    expected = oracle.costs(X, X[:1], metric)[:, 0] * weights
    counts = np.zeros(4)
    for seed in range(120):
        options = {"sample_weight": weights, "random_state": seed, "metric": metric}
        centers, indices = map(backend.host, kmeans_plusplus(table, 2, n_local_trials=1, **options))
        assert_array_equal(centers, X[indices])
        counts[indices[1]] += 1
    assert_allclose(counts / 120, expected / expected.sum(), atol=0.12)


def test_greedy_kmeans_plusplus_seeds_every_far_blob(backend):
    X = oracle.blobs(3000, 6, 10, spread=200)
    with config_context(working_memory=0.5):
        centers = backend.host(kmeans_plusplus(backend.array(X), 10, random_state=0)[0])
    assert oracle.costs(X, centers).min(axis=1).max() < 100


def textbook_plusplus(X, n_clusters, random):
    """The cost at the seeds of greedy k-means++."""
    closest = oracle.costs(X, X[random.integers(len(X), size=1)])[:, 0]
    for _ in range(n_clusters - 1):
        drawn = random.choice(len(X), 2 + int(np.log(n_clusters)), p=closest / closest.sum())
        tried = np.minimum(oracle.costs(X, X[drawn]), closest[:, None])
        closest = tried[:, tried.sum(axis=0).argmin()]
    return closest.sum()


def test_pooled_kmeans_plusplus_seeds_as_well_as_the_textbook():
    random = np.random.default_rng(0)
    X = random.standard_t(3, (6000, 2))
    seeds = [kmeans_plusplus(X, 20, random_state=seed)[0] for seed in range(30)]
    ours = [oracle.costs(X, centers).min(axis=1).sum() for centers in seeds]
    assert np.mean(ours) < np.mean([textbook_plusplus(X, 20, random) for _ in seeds])


def test_pooled_kmeans_plusplus_draws_by_cost():
    # The third pick comes from the pool of the second, by the costs that the second has left.
    places, sizes = np.array([0.0, 2.0, 3.0, -2.0]), [1, 1000, 1000, 1000]
    X, weights = np.repeat(places, sizes)[:, None], np.repeat([1e12, 1, 1, 2], sizes)
    options = {"sample_weight": weights, "n_local_trials": 1}
    picks = np.array([kmeans_plusplus(X, 3, random_state=s, **options)[0] for s in range(400)])
    third = picks[picks[:, 1, 0] == -2, 2, 0]
    assert len(third) / 400 == pytest.approx(8 / 21, abs=0.07)
    assert np.mean(third == 3) == pytest.approx(9 / 13, abs=0.1)


def test_pooled_kmeans_plusplus_finds_groups_at_every_scale(backend):
    places = np.array([0, 1, 30, 1e3, 3e4], np.float32)
    X = np.repeat(places, [5000, 3, 2, 1, 1])[:, None]
    centers, indices = map(backend.host, kmeans_plusplus(backend.array(X), 7, random_state=0))
    assert_array_equal(np.sort(centers[:5, 0]), places)
    assert len(set(indices.tolist())) == 7


def test_verbose_shows_a_progress_bar(capsys):
    KMeans(2, verbose=1, random_state=0).fit(oracle.blobs(50, 2, 2))
    shown = capsys.readouterr()
    assert "inertia=" in shown.err
    assert not shown.out


def test_a_pickle_carries_no_chain_of_earlier_models():
    X = oracle.blobs(1000, 2, 2)
    model = KMeans(2, random_state=0).fit(X)
    alone = len(pickle.dumps(model))
    for _ in range(20):
        model = KMeans(2, init=model).fit(X)
    assert len(pickle.dumps(model)) < 1.5 * alone
    assert_array_equal(pickle.loads(pickle.dumps(model)).fit(X).labels_, model.labels_)


@pytest.mark.parametrize("k", [1, 5, 70])
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf, 3e38])
def test_predict_refuses_a_bad_cell(backend, metric, k, bad):
    X = oracle.blobs(150, 6, 5, dtype=np.float32)
    model = KMeans(k, metric=metric, init=X[:k]).fit(X[:k])
    X[149, 5] = bad
    for method in (model.predict, model.score):
        with pytest.raises(ValueError, match="row 149, column 5"):
            method(backend.array(X))
