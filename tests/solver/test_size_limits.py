"""`size_min` and `size_max`: each assignment costs what a linear programme's does."""

import warnings

import numpy as np
import pytest
from scipy import optimize, sparse

from kmeans_xp import KMeans, config_context
from kmeans_xp._solver.limits import assignment
from kmeans_xp.exceptions import BlankRowsWarning, KMeansWarning
from tests import oracle


def least_cost(costs, least, most):
    n_rows, k = costs.shape
    sizes = sparse.kron(np.ones((1, n_rows)), sparse.eye(k))
    once = sparse.kron(sparse.eye(n_rows), np.ones((1, k)))
    limits = sparse.vstack([sizes, -sizes]), [most] * k + [-least] * k
    return optimize.linprog(costs.ravel(), *limits, once, np.ones(n_rows)).fun


def random_case(seed):
    """Half of them lie on a small grid, and so are full of ties and duplicates."""
    random = np.random.default_rng(seed)
    k, shape = int(random.integers(2, 8)), (int(random.integers(8, 90)), int(random.integers(2, 4)))
    X = random.normal(size=shape) + 10 * random.integers(3, size=(shape[0], 1))
    X = random.integers(1, 5, shape).astype(float) if seed % 2 else X
    weights = None if seed % 3 else np.append(1, random.integers(4, size=len(X) - 1))
    fewest, fullest = len(X) // k, -(-len(X) // k)
    least = random.choice([0, fewest, random.integers(fewest + 1)])
    most = random.choice([len(X) - 1, fullest, random.integers(fullest, len(X))])
    return X, weights, X[random.integers(len(X), size=k)], int(least), int(most)


@pytest.mark.parametrize("few_options", [False, True])
def test_every_step_is_the_cheapest_within_the_limits(backend, metric, few_options, monkeypatch):
    if few_options:  # Then most flows need phantoms, and several passes.
        monkeypatch.setattr(assignment, "_OPTIONS_PER_PATH", 0)
    for seed in range(6 * few_options, 6 * few_options + 6):
        X, weights, start, least, most = random_case(seed)
        options = {"metric": metric, "init": start, "max_iter": 2, "history": True}
        model = KMeans(len(start), size_min=least, size_max=most, **options)
        with warnings.catch_warnings(action="ignore", category=KMeansWarning):
            model.fit(backend.array(X), sample_weight=weights)
        for step in model.history_:
            costs = oracle.costs(X, backend.host(step.centers), metric)
            costs = costs if weights is None else costs * weights[:, None]
            expected = pytest.approx(least_cost(costs, least, most), 10 * backend.rtol(), 1e-5)
            assert step.inertia == expected
        labels = backend.host(model.labels_)
        assert costs[np.arange(len(X)), labels].sum() == expected
        sizes = np.bincount(labels, minlength=len(start))
        assert least <= sizes.min() <= sizes.max() <= most
        np.testing.assert_array_equal(backend.host(model.cluster_sizes_), sizes)


@pytest.mark.parametrize("spread", [1, 100])
def test_no_exchange_of_rows_gains_in_a_large_table_read_in_blocks(spread):
    X = oracle.blobs(30_000, 3, 5, spread=spread).astype(np.int32)
    with config_context(kernels="fused", working_memory=0.5):
        model = KMeans(6, size_min=5000, random_state=0).fit(X)
    assert model.cluster_sizes_.tolist() == [5000] * 6
    costs = oracle.costs(X, model.cluster_centers_)
    own = [costs[model.labels_ == cluster] for cluster in range(6)]
    steps = np.array([(rows - rows[:, [a]]).min(axis=0) for a, rows in enumerate(own)])
    for via in range(6):  # Floyd and Warshall: a cycle that gains shows on the diagonal.
        steps = np.minimum(steps, steps[:, [via]] + steps[[via], :])
    assert steps.diagonal().min() > -1e-12 * costs.max()


def test_the_default_start_spends_no_centre_on_far_rows(backend):
    corners = np.array([[0, 0], [0, 20], [20, 0], [20, 20]])
    X = np.repeat(corners, 20, axis=0) + np.random.default_rng(0).normal(size=(80, 2))
    X[0] = -200
    labels = backend.host(KMeans(4, size_max=20, random_state=0).fit(backend.array(X)).labels_)
    assert sorted(labels[::20]) == [0, 1, 2, 3]
    np.testing.assert_array_equal(labels, np.repeat(labels[::20], 20))


def test_limits_that_do_not_bind_change_nothing(backend):
    X = backend.array(np.round(oracle.blobs(200, 2, 4)))
    free, limited = (KMeans(4, size_min=least, random_state=0).fit(X) for least in (None, 2))
    np.testing.assert_array_equal(backend.host(limited.labels_), backend.host(free.labels_))


def test_predict_is_still_the_nearest_centre():
    X = [[0.0], [1.0], [2.0], [3.0], [4.0], [20.0]]
    model = KMeans(2, size_min=3, scale="standard", n_init=2, random_state=0)
    assert model.fit_predict(X).tolist() == [0, 0, 0, 1, 1, 1]
    assert model.predict(X).tolist() == [0, 0, 0, 0, 0, 1]


@pytest.mark.parametrize("n_distinct", [1, 2, 7])
@pytest.mark.filterwarnings("ignore::kmeans_xp.exceptions.EmptyClusterWarning")
def test_copies_of_a_few_rows_converge(n_distinct):
    X = np.random.default_rng(0).random((n_distinct, 2))[np.arange(5000) % n_distinct]
    with config_context(kernels="fused"):
        model = KMeans(5, size_max=1300, tol=0, random_state=0).fit(X)
    assert model.converged_
    assert model.cluster_sizes_.max() <= 1300


def test_blank_rows_take_no_place():
    X = oracle.blobs(50, 3, 2)
    X[:10] = 0
    with pytest.warns(BlankRowsWarning):
        model = KMeans(4, metric="cosine", size_max=10, random_state=0).fit(X)
    assert np.bincount(model.labels_ + 1).tolist() == [10] * 5


def test_missing_cells_are_left_out_of_the_costs():
    X = oracle.with_gaps(oracle.blobs(60, 4, 2), share=0.1)
    model = KMeans(3, missing="ignore", size_min=18, random_state=0).fit(X)
    costs = oracle.costs(X, model.cluster_centers_)
    assert model.inertia_ == pytest.approx(least_cost(costs, 18, 60))


@pytest.mark.parametrize(
    ("limits", "message"),
    [
        ({"size_min": 4}, "3 clusters x 4 = 12 rows, but X has 10. It can be 3 at most"),
        ({"size_max": 3}, "3 clusters x 3 = 9 rows, but X has 10. It must be 4 at least"),
        ({"size_min": 3, "size_max": 2}, "size_min=3 is more than size_max=2"),
        ({"size_min": 0.2}, "size_min must be an integer"),
    ],
)
def test_impossible_limits_are_refused_with_the_arithmetic(limits, message):
    with pytest.raises(ValueError, match=message):
        KMeans(3, **limits).fit(oracle.blobs(10, 2, 2))


def test_dask_is_refused():
    X = pytest.importorskip("dask.array").from_array(oracle.blobs(40, 2, 2), chunks=(10, 2))
    with pytest.raises(ValueError, match="do not work on Dask"):
        KMeans(3, size_max=20).fit(X)
