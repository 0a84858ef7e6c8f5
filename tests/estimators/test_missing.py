"""Missing cells, and blank rows: those with no value, or under cosine no direction."""

from importlib import import_module

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from kmeans_xp import KMeans, config_context
from kmeans_xp.exceptions import BlankRowsWarning
from tests import oracle

nan = np.nan
COMPLETE = oracle.blobs(900, 7, 4, spread=1.5)
X = oracle.with_gaps(COMPLETE)


def ignoring(n_clusters, **options):
    return KMeans(n_clusters, missing="ignore", **{"tol": 0, "random_state": 0} | options)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_equals_the_oracle(backend, metric, weighted):
    dtype = np.float64 if backend.has_float64 else np.float32
    offset = 1e9 if backend.has_float64 else 0
    table, start = (X + offset).astype(dtype), (COMPLETE[:4] + offset).astype(dtype)
    weights = np.random.default_rng(1).integers(4, size=len(X)).astype(float) if weighted else None
    given, rtol = backend.array(table), 1e-6 if backend.has_float64 else 1e-4
    model = ignoring(4, metric=metric, init=start).fit(given, sample_weight=weights)
    centers = oracle.lloyd(table, start, metric, weights)
    assert_allclose(backend.host(model.cluster_centers_) - offset, centers - offset, atol=1e-5)
    assert_array_equal(backend.host(model.labels_), oracle.labels(table, centers, metric))
    assert model.inertia_ == pytest.approx(oracle.inertia(table, centers, metric, weights), rtol)
    assert -model.score(given, sample_weight=weights) == pytest.approx(model.inertia_, rtol)
    labels, own = map(backend.host, model.predict(given, return_distance=True))
    distances = oracle.distances(table, centers, metric)
    assert_array_equal(labels, backend.host(model.labels_))
    assert_allclose(own, distances.min(axis=1), atol=1e-4)
    assert_allclose(backend.host(model.transform(given)), distances, atol=1e-4)
    assert_allclose(
        model.feature_means_, oracle.center(table, weights if weighted else np.ones(900), ""), rtol
    )


@pytest.mark.parametrize("init", ["auto", "k-means++", "random", "gaussian"])
def test_every_start_is_complete(init):
    truth = np.arange(600) % 3
    table = oracle.with_gaps(np.random.default_rng(0).normal(size=(600, 5)) + 20 * truth[:, None])
    model = ignoring(3, init=init, n_init=5).fit(table)
    assert len(set(zip(truth, model.labels_, strict=True))) == 3


def test_a_complete_table_is_untouched(backend, metric):
    table = backend.array(COMPLETE[:200])
    plain = KMeans(3, metric=metric, init=COMPLETE[:3], tol=0).fit(table)
    model = ignoring(3, metric=metric, init=COMPLETE[:3]).fit(table)
    assert_array_equal(backend.host(model.cluster_centers_), backend.host(plain.cluster_centers_))
    assert model.backend_ == plain.backend_


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
@pytest.mark.parametrize("weights", [None, [0.1, 0.2, 0.3, 0.7]])
def test_a_column_that_a_cluster_lacks_stays_put(backend, metric, weights):
    table = backend.array([[0, nan], [2, nan], [10, 4], [10, 4]])
    model = ignoring(2, metric=metric, init=[[0, 7], [9, 0]]).fit(table, sample_weight=weights)
    assert backend.host(model.cluster_centers_)[:, 1].tolist() == [7, 4]


def test_an_empty_cluster_is_refilled_without_nan(backend):
    table = backend.array([[0, 0], [1, 0], [10, nan], [30, nan]])
    model = ignoring(3, init=[[0, 0], [10, 0], [500, 500]]).fit(table)
    assert np.isfinite(backend.host(model.cluster_centers_)).all()
    assert model.inertia_ == pytest.approx(0.5)


def test_blank_rows_belong_nowhere(backend, metric):
    rest = COMPLETE[:60] if metric == "cosine" else X[:60]
    table = np.insert(rest, [0, 30, 60], 0 if metric == "cosine" else nan, axis=0)
    given, options = backend.array(table), {"metric": metric, "init": COMPLETE[:3]}
    clean = ignoring(3, **options).fit(backend.array(rest))
    expected = np.insert(backend.host(clean.labels_), [0, 30, 60], -1)
    with pytest.warns(BlankRowsWarning, match="3 of the 63 rows") as caught:
        distances = backend.host((model := ignoring(3, **options)).fit_transform(given))
    assert len(caught) == 1
    assert_array_equal(backend.host(model.labels_), expected)
    assert_array_equal(np.isnan(distances).any(axis=1), expected < 0)
    assert_array_equal(backend.host(model.cluster_sizes_), backend.host(clean.cluster_sizes_))
    assert_allclose(*map(backend.host, (model.cluster_centers_, clean.cluster_centers_)), atol=1e-5)
    assert [model.inertia_, -model.score(given)] == pytest.approx([clean.inertia_] * 2, 1e-4)
    with pytest.warns(BlankRowsWarning, match="3 of the 63 rows"):
        labels, own = map(backend.host, model.predict(given, return_distance=True))
    assert_array_equal(labels, expected)
    assert_array_equal(np.isnan(own), expected < 0)


@pytest.mark.filterwarnings("ignore::kmeans_xp.exceptions.BlankRowsWarning")
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_no_start_is_a_blank_row(metric):
    table = np.full((5000, 2), 0.0 if metric == "cosine" else nan)
    table[[7, 4000]] = [[1, 0], [0, 1]]
    for init in ("auto", "k-means++", "random"):
        model = ignoring(2, metric=metric, init=init, n_init=1).fit(table)
        assert sorted(model.cluster_centers_.tolist()) == [[0, 1], [1, 0]]


@pytest.mark.filterwarnings("ignore::kmeans_xp.exceptions.BlankRowsWarning")
@pytest.mark.parametrize("scale", [None, "standard"])
def test_every_source_agrees(tmp_path, scale):
    # The first blocks are complete.
    table = np.vstack([COMPLETE[:500], X[500:], np.full((1, 7), nan)])
    options = {"init": COMPLETE[:4], "scale": scale}
    expected = ignoring(4, **options).fit(table)
    frame = pd.DataFrame(table).add_prefix("c").astype("Float64")
    frame.to_parquet(tmp_path / "table.parquet", row_group_size=250)
    for source in (
        frame,
        tmp_path / "table.parquet",
        import_module("dask.array").from_array(table, chunks=(300, 7)),
    ):
        with config_context(working_memory=0.1, kernels="portable"):
            model = ignoring(4, **options).fit(source)
            assert_array_equal(model.labels_, expected.labels_)
            assert_array_equal(model.predict(source), expected.labels_)
        assert_allclose(model.cluster_centers_, expected.cluster_centers_)
    if scale:
        assert_allclose(expected.feature_scales_, np.nanstd(table, axis=0))
    assert_allclose(expected.feature_means_, np.nanmean(table, axis=0))


@pytest.mark.parametrize(
    ("options", "table", "message"),
    [
        ({"missing": "raise"}, [[1, 2], [3, nan]], r"row 1, column 1.*missing='ignore'"),
        ({"missing": "raise", "scale": "auto"}, [[1, 2], [3, nan]], "missing='ignore'"),
        ({"missing": "drop"}, [[1, 2], [3, 4]], "missing must be"),
        ({"metric": "cosine"}, [[1, 2], [3, nan]], "row 1, column 1. The cosine metric"),
        ({}, [[nan, 2], [3, np.inf]], "infinity at row 1, column 1"),
        ({}, [[nan, 2], [1e200, 3]], "too large"),
        ({}, [[1, nan], [3, nan]], "columns with no value.*: 1"),
        ({"scale": "log"}, [[1, nan], [3, nan]], "columns with no value.*: 1"),
        ({}, [[1, 2], [nan, nan]], "Only 1 of the 2 rows"),
        ({"metric": "cosine"}, [[1, 2], [0, 0], [1e-200, 0]], "row 2 is too small"),
        ({"init": [[1, nan], [3, 4]]}, [[1, 2], [3, nan]], "init contains NaN"),
    ],
)
def test_refusals(options, table, message):
    with pytest.raises(ValueError, match=message):
        KMeans(2, **{"missing": "ignore"} | options).fit(table)


def test_new_rows_may_be_the_first_with_gaps():
    model = ignoring(4).fit(COMPLETE)
    assert_array_equal(model.predict(X), oracle.labels(X, model.cluster_centers_))
    with pytest.raises(ValueError, match="infinity at row 0"):
        model.predict(np.where(np.isnan(X), nan, np.inf))
    with pytest.raises(ValueError, match="missing='ignore'"):
        model.set_params(missing="raise").predict(X)
