"""Sparse tables give what their dense forms give."""

import tracemalloc

import numpy as np
import pytest
from scipy import sparse

from kmeans_xp import KMeans, MiniBatchKMeans, config_context, kmeans_plusplus
from kmeans_xp._estimators.training import open_training
from kmeans_xp._runtime.metric import COSINE
from kmeans_xp._solver.partition import sum_stats
from kmeans_xp.exceptions import BlankRowsWarning, EmptyClusterWarning
from tests import oracle

both_metrics = pytest.mark.parametrize("metric", ["euclidean", "cosine"])
both_types = pytest.mark.parametrize("dtype", [np.float32, np.float64])


@pytest.fixture(autouse=True, params=["portable", "fused"])
def kernels(request):
    with config_context(kernels=request.param):
        yield request.param


def documents(n_rows=300, n_features=603, n_topics=5, length=6, dtype=np.float64, seed=0):
    """Rows of length 1 with unsorted columns, most of which share no column, as TF-IDF's do."""
    random = np.random.default_rng(seed)
    topics, width = random.integers(n_topics, size=n_rows), n_features // n_topics
    columns = random.random((n_rows, width)).argsort(axis=1)[:, :length] + width * topics[:, None]
    data = 0.2 + random.random((n_rows, length))
    data /= np.linalg.norm(data, axis=1, keepdims=True)
    parts = (
        data.astype(dtype).ravel(),
        n_features - 1 - columns.ravel(),
        np.arange(n_rows + 1) * length,
    )
    return sparse.csr_array(parts, (n_rows, n_features))


def assert_same_fit(one, other, rtol=1e-9):
    np.testing.assert_array_equal(one.labels_, other.labels_)
    np.testing.assert_allclose(one.cluster_centers_, other.cluster_centers_, rtol, atol=rtol)
    np.testing.assert_allclose(one.feature_means_, other.feature_means_, rtol, atol=rtol)
    np.testing.assert_array_equal(one.cluster_sizes_, other.cluster_sizes_)
    assert one.inertia_ == pytest.approx(other.inertia_, rel=rtol, abs=1e-25)
    assert one.cluster_centers_.dtype == other.cluster_centers_.dtype
    assert one.cluster_centers_.flags.c_contiguous


@both_metrics
@both_types
@pytest.mark.parametrize("weighted", [False, True])
def test_a_fit_from_rows_takes_the_course_of_the_dense_one(metric, dtype, weighted):
    X = documents(dtype=dtype)
    weights = np.random.default_rng(1).integers(4, size=300) * 0.3 if weighted else None
    fits = [
        KMeans(19, metric=metric, init=X[:19], tol=0, history=True).fit(form, sample_weight=weights)
        for form in (X, X.toarray())
    ]
    assert_same_fit(*fits, rtol=1e-9 if dtype == np.float64 else 1e-5)
    assert fits[0].n_iter_ == fits[1].n_iter_ > 1
    np.testing.assert_array_equal(fits[0].predict(X), fits[0].labels_)
    np.testing.assert_array_equal(fits[0].history_[0].centers != 0, X[:19].toarray() != 0)


@both_metrics
@pytest.mark.parametrize("n_features", [263, 1024, 8999])
def test_ties_within_rounding_go_as_in_the_dense_form(metric, n_features):
    X = documents(260, n_features, n_topics=2, length=9)
    model = KMeans(7, metric=metric, init=X[:7], history=True).fit(X[:7])
    labels = model.history_[0].predict(X)
    np.testing.assert_array_equal(labels, model.history_[0].predict(X.toarray()))


@both_metrics
@both_types
def test_new_rows_are_measured_as_their_dense_form_is(metric, dtype):
    X = documents(dtype=dtype) * dtype(3)
    model = KMeans(40, metric=metric, init=X[:40]).fit(X[:50].toarray())
    for rows in (X, X[[3]]):
        dense, rtol = rows.toarray(), 1e-9 if dtype == np.float64 else 1e-4
        labels, distances = model.predict(rows, return_distance=True)
        np.testing.assert_array_equal(labels, model.predict(dense))
        found = model.transform(rows)
        np.testing.assert_allclose(found, model.transform(dense), rtol, atol=1e-12)
        np.testing.assert_allclose(distances, found.min(axis=1), rtol, atol=1e-12)
        assert found.dtype == distances.dtype == dtype
        assert model.score(rows) == pytest.approx(model.score(dense), rel=rtol, abs=1e-12)


@pytest.mark.parametrize("form", ["csr", "csc", "coo", "lil", "dok", "bsr", "dia"])
@pytest.mark.parametrize("kind", ["array", "matrix"])
@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
def test_any_format_of_counts(form, kind):
    dense = np.ceil(documents(120).toarray() * 5).astype(np.int16)
    given = getattr(sparse, f"{form}_{kind}")(dense)
    assert_same_fit(*(KMeans(4, init=dense[:4]).fit(X) for X in (given, dense)))


def test_repeated_cells_add_up_and_the_input_is_left_alone():
    X = documents()
    X.indices[1::6] = X.indices[::6]
    X = sparse.csr_array((X.data, X.indices.astype(np.int64), X.indptr.astype(np.int64)), X.shape)
    for part in (X.data, X.indices, X.indptr):
        part.flags.writeable = False
    dense = X.toarray()
    assert_same_fit(*(KMeans(4, init=dense[:4]).fit(form) for form in (X, dense)))


@pytest.mark.parametrize("offset", [1e4, 1e8])
def test_a_column_far_from_zero_costs_no_digits(offset):
    dense = documents().toarray()
    dense[:, 0] = offset
    fits = [KMeans(5, init=dense[:5] * 1.0, tol=0).fit(X) for X in (sparse.csr_array(dense), dense)]
    np.testing.assert_array_equal(fits[0].labels_, oracle.labels(dense, fits[0].cluster_centers_))
    direct = np.square(dense - fits[0].cluster_centers_[fits[0].labels_]).sum()
    assert fits[0].inertia_ == pytest.approx(direct, rel=1e-9)
    assert_same_fit(*fits, rtol=1e-7)


def test_sums_under_cosine_are_right_about_anchors_of_any_length():
    X, labels = documents(), np.arange(300, dtype=np.int32) % 3
    anchors = np.random.default_rng(0).random((3, X.shape[1]))
    tables = []
    for form in (X, X.toarray()):
        with open_training(form, None, 3, COSINE) as training:
            tables.append(sum_stats(training.rows, COSINE, anchors, [labels]).table)
    np.testing.assert_allclose(*tables, rtol=1e-12, atol=1e-12)


def test_a_far_row_that_passes_through_a_cluster_leaves_no_trace():
    dense = documents().toarray()
    dense[7] *= 1e9
    start = np.concatenate([dense[:4], dense[:1] + 1e3])
    assert_same_fit(
        *(KMeans(5, init=start, tol=0).fit(X) for X in (sparse.csr_array(dense), dense))
    )


@both_metrics
@pytest.mark.parametrize("init", ["auto", "k-means++"])
def test_copies_of_a_few_rows_end_with_no_inertia(metric, init):
    X = documents(6)[np.arange(300) % 6]
    model = KMeans(6, metric=metric, init=init, random_state=0).fit(X)
    assert model.inertia_ < 1e-25
    assert model.cluster_sizes_.tolist() == [50] * 6


def test_empty_documents():
    dense = documents().toarray()
    dense[[0, 17, 299]] = 0
    X = sparse.csr_array(dense)
    assert_same_fit(*(KMeans(5, init=dense[1:6]).fit(form) for form in (X, dense)))
    with pytest.warns(BlankRowsWarning):
        fits = [KMeans(5, metric="cosine", init=dense[1:6]).fit(form) for form in (X, dense)]
    assert_same_fit(*fits)
    assert np.flatnonzero(fits[0].labels_ < 0).tolist() == [0, 17, 299]


@both_metrics
@pytest.mark.parametrize("init", ["auto", "k-means++", "random", "gaussian"])
@pytest.mark.parametrize("estimator", [KMeans, MiniBatchKMeans])
def test_every_start_ends_consistent(metric, init, estimator):
    X = documents(length=30)
    model = estimator(5, metric=metric, init=init, n_init=1, random_state=0).fit(X)
    costs = oracle.costs(X.toarray(), model.cluster_centers_, metric)
    np.testing.assert_array_equal(model.labels_, costs.argmin(axis=1))
    assert model.inertia_ == pytest.approx(-model.score(X.toarray()), rel=1e-9)


@both_metrics
def test_plusplus_picks_the_rows_of_the_dense_form(metric):
    X = documents(length=60, n_topics=2) * np.linspace(1, 2, 300)[:, None]
    centers, numbers = kmeans_plusplus(X, 8, metric=metric, random_state=0)
    expected = kmeans_plusplus(X.toarray(), 8, metric=metric, random_state=0)
    np.testing.assert_array_equal(numbers, expected[1])
    np.testing.assert_array_equal(centers, expected[0])


@both_metrics
@both_types
@pytest.mark.parametrize("batch", [1, 8, 150])  # They use few columns, some, or nearly all.
def test_a_stream_follows_that_of_the_dense_form(metric, dtype, batch):
    X = documents(n_features=20_000, length=200, dtype=dtype)
    weights = np.random.default_rng(0).integers(1, 4, X.shape[0])
    start = X[:5].toarray() + 1e-3
    ours, dense = (MiniBatchKMeans(5, metric=metric, init=start) for _ in range(2))
    for rows in (slice(100), *(slice(100 + i * batch, 100 + (i + 1) * batch) for i in range(2))):
        ours.partial_fit(X[rows], sample_weight=weights[rows])
        dense.partial_fit(X[rows].toarray(), sample_weight=weights[rows])
        np.testing.assert_allclose(ours.cluster_centers_, dense.cluster_centers_, 1e-6, 1e-12)
        np.testing.assert_array_equal(ours.labels_, dense.labels_)
        np.testing.assert_array_equal(ours.cluster_sizes_, dense.cluster_sizes_)
        assert ours.inertia_ == pytest.approx(dense.inertia_, rel=1e-6)


def test_size_limits():
    X = documents(length=30)
    limited = [KMeans(4, init=X[:4] * 0.9, size_max=75).fit(form) for form in (X, X.toarray())]
    assert [each.cluster_sizes_.tolist() for each in limited] == [[75] * 4] * 2
    assert limited[0].inertia_ == pytest.approx(limited[1].inertia_, rel=1e-2)


def test_a_wide_table_is_never_made_dense():
    X = sparse.random_array((10_000, 20_000), density=5e-4, format="csr", rng=0)
    model = KMeans(3, tol=1e-3, random_state=0)
    model.fit(X[:500]).transform(X)
    tracemalloc.start()
    with config_context(working_memory=32):
        model.fit(X).transform(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 32 * 2**20 + 100 * X.shape[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metric": "manhattan"}, "Manhattan metric does not take sparse"),
        ({"scale": "standard"}, "would make the sparse X dense"),
        ({"device": "cuda"}, "CPU only"),
    ],
)
def test_what_is_not_supported_says_so(options, message):
    with pytest.raises(ValueError, match=message):
        KMeans(3, **options).fit(documents())


@pytest.mark.parametrize(
    ("value", "message"), [(np.nan, "NaN"), (np.inf, "infinity"), (1e200, "1e.200")]
)
def test_a_bad_value_is_named(value, message):
    X = documents()
    model = KMeans(3, init=X[:3], missing="ignore").fit(X)
    X.data[6 * 41 + 2] = value
    for call in (model.fit, model.predict, model.transform):
        with pytest.raises(ValueError, match=f"{message}.* row 41, column {X.indices[6 * 41 + 2]}"):
            call(X)


@pytest.mark.parametrize("index", [-1, 603])
def test_an_index_out_of_range_is_refused(index):
    X = documents()
    X.indices[5] = index
    with pytest.raises(ValueError, match="damaged"):
        KMeans(3).fit(X)


def test_a_seed_gives_both_forms_of_a_small_table_one_result():
    X = documents()
    assert_same_fit(*(KMeans(5, random_state=0).fit(form) for form in (X, X.toarray())))


@both_metrics
@pytest.mark.parametrize("weighted", [False, True])
def test_the_search_on_a_large_table_is_as_good_as_the_true_topics(metric, weighted):
    X = documents(1500, 3000, n_topics=12, length=24)
    topics = (2999 - X.indices[::24]) // 250
    weights = np.arange(1500) % 3 if weighted else None
    model = KMeans(12, metric=metric, random_state=0).fit(X, sample_weight=weights)
    means = np.stack([X[topics == topic].mean(axis=0) for topic in range(12)])
    truth = KMeans(12, metric=metric, init=means).fit(X, sample_weight=weights)
    assert model.inertia_ <= truth.inertia_ * (1 + 1e-9)


@both_metrics
@pytest.mark.parametrize("n_rows", [6, 9, 200])
def test_the_search_copes_with_few_distinct_rows(metric, n_rows):
    X = documents(3, 3000)[np.arange(n_rows) % 3]
    with config_context(working_memory=0.25), pytest.warns(EmptyClusterWarning):
        model = KMeans(5, metric=metric, random_state=0).fit(X)
    assert model.inertia_ < 1e-25
