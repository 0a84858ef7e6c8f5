"""Exact weighted medians, through every branch of the bracket search."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from kmeans_xp import KMeans, config_context
from kmeans_xp._solver import medians
from tests import oracle

pytestmark = pytest.mark.filterwarnings("ignore::kmeans_xp.exceptions.ConvergenceWarning")


def awkward_columns(n_rows, random):
    return np.column_stack(
        [
            random.normal(size=n_rows) * 3,
            random.integers(0, 4, n_rows),
            np.arange(n_rows) % 2,
            np.sort(random.exponential(size=n_rows)),
            random.normal(size=n_rows) * (random.random(n_rows) < 0.3),
            np.full(n_rows, -7.0),
        ]
    ).astype(np.float32)


WEIGHTS = {
    "none": lambda n, random: None,
    "counts": lambda n, random: random.integers(0, 4, n).astype(float),
    "skewed": lambda n, random: 2.0 ** random.integers(0, 9, n) * (random.random(n) < 0.5),
}


@pytest.mark.parametrize("weighting", WEIGHTS)
@pytest.mark.parametrize("k", [1, 3])
@pytest.mark.parametrize("few_values", [8, 2**15], ids=["brackets", "at-once"])
def test_k_medians_matches_the_oracle(backend, monkeypatch, weighting, k, few_values):
    monkeypatch.setattr(medians, "_FEW_VALUES", few_values)
    random = np.random.default_rng(k)
    X, weights = awkward_columns(3000, random), WEIGHTS[weighting](3000, random)
    start = X[[5, 1500, 2990][:k]] + np.float32(0.25)
    model = KMeans(k, metric="manhattan", init=start, tol=0, max_iter=5)
    with config_context(working_memory=2):
        model.fit(backend.array(X), sample_weight=weights)
    expected = oracle.lloyd(X, start, "manhattan", weights, max_iter=5)
    assert_array_equal(backend.host(model.cluster_centers_), expected)
    assert_allclose(
        model.inertia_, oracle.inertia(X, expected, "manhattan", weights), backend.rtol()
    )


@pytest.mark.parametrize(
    ("weights", "median"),
    [(None, 3), ([0.1] * 4, 3), ([1, 1, 0, 2], 5), ([1, 1, 1, 3.5], 8), ([3, 0, 0, 3], 4.5)],
)
def test_an_even_split_gives_the_midpoint(backend, weights, median):
    X = backend.array([[1.0], [2.0], [4.0], [8.0]])
    model = KMeans(1, metric="l1").fit(X, sample_weight=weights)
    assert backend.host(model.cluster_centers_).item() == median


def test_one_row_outweighs_all_the_others(backend):
    X = np.random.default_rng(0).normal(size=(40_000, 2)).astype(np.float32)
    weights = np.full(len(X), 1e-9)
    weights[12_345] = 1e6
    model = KMeans(1, metric="l1").fit(backend.array(X), sample_weight=weights)
    assert_array_equal(backend.host(model.cluster_centers_)[0], X[12_345])


@pytest.mark.parametrize("seed", range(3))
def test_wildly_uneven_weights(backend, seed):
    backend.need_float64()
    random = np.random.default_rng(seed)
    X, weights = random.standard_cauchy((3000, 70)), np.exp(5 * random.normal(size=3000))
    model = KMeans(5, metric="l1", init=X[:5], max_iter=2)
    model.fit(backend.array(X), sample_weight=weights)
    expected = oracle.lloyd(X, X[:5], "manhattan", weights, max_iter=2)
    assert_array_equal(backend.host(model.cluster_centers_), expected)
