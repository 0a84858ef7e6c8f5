"""The default search: separate groups at any k and width, and the exact optimum of one column."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from kmeans_xp import KMeans, MiniBatchKMeans, choose_k, config_context
from kmeans_xp._solver.sampling import spread_rows
from tests import oracle


def groups(n_rows, n_features, k, imbalance=1, spread=5):
    """Unit noise about separate centres, and each row's group."""
    random = np.random.default_rng(0)
    centers = spread * random.standard_normal((k, n_features))
    if n_features == 2:
        centers = 20.0 * np.c_[np.divmod(random.choice(4 * k, k, replace=False), 16)] + 20
    shares = imbalance ** random.random(k)
    truth = np.repeat(np.arange(k), np.ceil(n_rows * shares / shares.sum()).astype(int))
    noise = random.standard_normal((len(truth), n_features))
    return np.float32(centers[truth] + noise), truth


def true_inertia(X, truth, metric="euclidean"):
    parts = np.split(X.astype(float), np.bincount(truth).cumsum()[:-1])
    middle = np.median if metric == "manhattan" else np.mean
    embed = oracle.unit if metric == "cosine" else np.asarray
    return sum(oracle.inertia(part, middle(embed(part), axis=0)[None], metric) for part in parts)


@pytest.mark.parametrize(
    "shape",
    [
        (3_000, 256, 60),
        (12_000, 32, 300),
        (40_000, 16, 60, 300),
        (10_000, 2, 150, 30),
        (6_000, 64, 80, 10, 1),
    ],
    ids=str,
)
def test_every_separate_group_gets_a_centre(metric, shape):
    X, truth = groups(*shape)
    with config_context(kernels="fused"):
        models = [KMeans(shape[2], metric=metric, random_state=seed).fit(X) for seed in range(3)]
    assert max(model.inertia_ for model in models) < 1.01 * true_inertia(X, truth, metric)


def test_every_backend_finds_unequal_groups_in_a_sample(backend):
    X, truth = groups(40_000, 8, 12, 300, spread=20)
    model = KMeans(12, random_state=0).fit(backend.array(X))
    assert model.inertia_ < 1.01 * true_inertia(X, truth)


def test_the_sweep_and_mini_batches_find_the_groups_too():
    X, truth = groups(12_000, 64, 70, 10)
    assert choose_k(X, range(68, 73), random_state=0).best_k == 70
    assert MiniBatchKMeans(70, random_state=0).fit(X).inertia_ < 1.02 * true_inertia(X, truth)


def test_the_history_of_a_default_fit_never_rises():
    X = oracle.blobs(3000, 8, 3, spread=1)
    steps = KMeans(12, history=True, tol=0, random_state=0).fit(X).history_
    assert steps[0].n_changed == len(X)
    assert np.all(np.diff([step.inertia for step in steps]) <= 0)


def least_inertia(column, weights, k, metric):
    """By trying every interval."""
    order = column.argsort()
    column, weights = column[order], weights[order]
    costs = np.full((len(column) + 1,) * 2, np.inf)
    for start, stop in zip(*np.triu_indices(len(costs), 1), strict=True):
        x, w = column[start:stop], weights[start:stop]
        if metric == "euclidean":
            costs[start, stop] = w @ (x - w @ x / w.sum()) ** 2
        else:
            costs[start, stop] = w @ abs(x - x[w.cumsum().searchsorted(w.sum() / 2)])
    totals = costs[0]
    for _ in range(k - 1):
        totals = (totals[:, None] + costs).min(axis=0)
    return totals[-1]


@pytest.mark.parametrize("name", ["euclidean", "manhattan"])
@pytest.mark.parametrize("seed", range(4))
def test_one_column_is_cut_at_its_optimum_and_numbered_upwards(name, seed):
    random = np.random.default_rng(seed)
    column, k = random.lognormal(0, seed / 2 + 0.3, 160), 4 + 5 * seed
    column[: 10 * (seed % 2)] -= 1e9  # Running sums over such a gap would lose every digit.
    weights = random.integers(1, 9, 160) if seed > 1 else np.ones(160)
    model = KMeans(k, metric=name, random_state=seed).fit(column[:, None], sample_weight=weights)
    assert model.inertia_ == pytest.approx(least_inertia(column, weights, k, name), rel=1e-3)
    assert np.all(np.diff(model.cluster_centers_[:, 0]) > 0)


def test_a_long_column_gives_one_optimum_on_every_seed(backend):
    column = backend.array(np.random.default_rng(0).lognormal(0, 1.5, (20_000, 1)), np.float32)
    first, second = (KMeans(9, random_state=seed).fit(column) for seed in range(2))
    assert first.inertia_ == pytest.approx(second.inertia_, rel=1e-3)
    assert np.all(np.diff(backend.host(first.cluster_centers_)[:, 0]) > 0)


@pytest.mark.parametrize(("n_rows", "count"), [(10, 10), (5000, 700), (1_000_003, 90_000)])
def test_spread_rows_cover_the_table_evenly(n_rows, count):
    numbers = spread_rows(n_rows, count, np.random.default_rng(0))
    assert count <= len(numbers) <= 1.001 * count
    assert 0 <= numbers.min() <= numbers.max() < n_rows
    assert_allclose(np.bincount(numbers * 10 // n_rows), count / 10, rtol=0.02)
