"""Small inputs that other k-means libraries get wrong, with the right values."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from kmeans_xp import KMeans, choose_k, config_context, kmeans_plusplus
from kmeans_xp._blocks.open import open_rows
from kmeans_xp._blocks.options import BlockOptions
from kmeans_xp._io.inputs import as_table
from kmeans_xp._kernels.portable.distances import piece_sums
from kmeans_xp._runtime.plan import make_plan
from kmeans_xp._solver.sampling import Sampler
from kmeans_xp.exceptions import ConvergenceWarning, EmptyClusterWarning
from tests import oracle

TWO_TRIPLES = np.array([0, 1, 2, 10, 11, 12.0])


def column(values, dtype=np.float64):
    return np.asarray(values, dtype)[:, None]


def fit(backend, values, k=None, start=None, weights=None, dtype=np.float64, **options):
    if start is not None:
        k, options["init"] = len(start), column(start)
    options.setdefault("random_state", 0)
    return KMeans(k, **options).fit(backend.array(column(values, dtype)), sample_weight=weights)


def centers(backend, model):
    return np.sort(backend.host(model.cluster_centers_)[:, 0])


@pytest.mark.parametrize(("dtype", "offset"), [(np.float32, 1e5), (np.float64, 1.7e12)])
def test_an_offset_cancels_no_digits(backend, dtype, offset):
    if dtype == np.float64:
        backend.need_float64()
    X = backend.array(column(TWO_TRIPLES + offset, dtype))
    model = KMeans(2, random_state=0).fit(X)
    assert_array_equal(centers(backend, model), np.array([1, 11]) + offset)
    assert_array_equal(backend.host(model.predict(X)), backend.host(model.labels_))
    assert (model.score(X), model.inertia_) == (-4, pytest.approx(4))
    assert sorted(backend.host(model.transform(X))[0]) == [1, 11]


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_an_offset_costs_a_large_table_no_digits(backend, metric):
    backend.need_float64()
    X = np.round(oracle.blobs(4000, 9, 3), 2) + 1.7e12
    model = KMeans(3, metric=metric, init=X[:3], tol=0).fit(backend.array(X))
    found = backend.host(model.cluster_centers_)
    for cluster, center in enumerate(found):
        members = X[backend.host(model.labels_) == cluster] - 1.7e12
        assert_allclose(
            center - 1.7e12, oracle.center(members, np.ones(len(members)), metric), atol=2e-4
        )
    assert model.inertia_ == pytest.approx(oracle.inertia(X, found, metric), 1e-10)


def test_one_far_row(backend):
    model = fit(backend, [*TWO_TRIPLES, 1e6], start=[1, 11, 1e6], dtype=np.float32)
    assert model.inertia_ == 4


def test_a_far_row_leaves_no_trace_in_the_cluster_it_passed_through(backend):
    model = fit(backend, [0.1, 0.2, 0.3, 1e15], start=[0, -1], tol=0)
    assert_allclose(centers(backend, model), [0.2, 1e15], backend.rtol())
    assert model.inertia_ == pytest.approx(0.02, backend.rtol())


def test_sums_are_wider_than_float32(backend):
    model = fit(backend, np.repeat([0.1, 0.7], 500_000), start=[0, 1], dtype=np.float32)
    assert_array_equal(centers(backend, model), np.float32([0.1, 0.7]))


def test_the_sampler_reaches_late_rows(backend):
    values = np.ones(1_000_000, np.float32)
    values[:2] = 0, 4096
    table = as_table(backend.array(column(values, np.float32)))
    with make_plan(backend.device, 2**40) as plan:
        rows = open_rows(plan, table, BlockOptions("float32"))
        masses = rows.keep(lambda plan, block: block.values[:, 0] ** 2)
        sums = rows.map(lambda plan, block, kept: piece_sums(plan, kept), masses)
        uniforms = (np.arange(1000) + 0.5) / 1000
        drawn = Sampler(rows).draw_kept(masses, sums, uniforms)
    running = np.cumsum(values.astype(float) ** 2)
    assert_allclose(drawn, np.searchsorted(running, uniforms * running[-1]), atol=200)
    assert drawn.min() == 1
    assert drawn.max() > 990_000


@pytest.mark.parametrize(
    ("dtype", "factor"),
    [("float32", 1e20), ("float32", 1e-25), ("float64", 1e200), ("float64", 1e-200)],
)
def test_squares_that_overflow_or_vanish(backend, dtype, factor):
    if dtype == "float64":
        backend.need_float64()
    with pytest.raises(ValueError, match="Rescale"):
        fit(backend, np.array([0, 1, 10, 11]) * factor, 2, dtype=dtype)


@pytest.mark.parametrize("factor", [1e15, 1e-15])
def test_the_edges_of_the_safe_range(backend, factor):
    model = fit(backend, np.array([0, 1, 10, 11]) * factor, 2, dtype=np.float32)
    assert_allclose(centers(backend, model) / factor, [0.5, 10.5], 1e-6)


def test_an_outlier_does_not_inflate_tol(backend):
    assert 20_825 <= round(fit(backend, [*range(100), 1e6], start=[0, 1, 1e6]).inertia_) <= 20_850


def test_running_out_of_iterations_warns(backend):
    with pytest.warns(ConvergenceWarning, match="max_iter=2") as caught:
        model = fit(backend, range(100), start=[0, 1], max_iter=2)
    assert (model.converged_, model.n_iter_) == (False, 2)
    assert caught[0].filename == __file__


def test_labels_are_fresh_after_a_refill(backend):
    model = fit(backend, [13, 14, 19, 19], start=[6, 31, 36], tol=0)
    assert model.inertia_ == 0
    assert sorted(backend.host(model.cluster_sizes_)) == [1, 1, 2]


@pytest.mark.parametrize(("metric", "inertia"), [("euclidean", 0.5), ("manhattan", 1)])
def test_an_empty_cluster_is_refilled(backend, metric, inertia):
    plain = fit(backend, [0, 1, 10, 11], start=[0, 10, 500], metric=metric)
    padded = fit(
        backend, [0, 1, 10, 11, 1000], start=[0, 10, 500], weights=[1, 1, 1, 1, 0], metric=metric
    )
    assert plain.inertia_ == padded.inertia_ == inertia
    assert_array_equal(centers(backend, plain), centers(backend, padded))
    assert centers(backend, plain).max() <= 11


@pytest.mark.parametrize(
    "weights",
    [[2, -1, 1, 1], [1, np.nan, 1, 1], [1, np.inf, 1, 1], [0] * 4, [1e300] * 4, [1] * 3, ["a"] * 4],
)
def test_bad_weights(backend, weights):
    with pytest.raises(ValueError, match="sample_weight"):
        fit(backend, [0, 1, 10, 11], 2, weights=weights)


@pytest.mark.parametrize("factor", [1e-90, 1e19])
def test_the_scale_of_the_weights_changes_no_center(backend, factor):
    backend.need_float64()
    model = fit(backend, [0, 1, 10, 11], 2, weights=np.array([1, 3, 1, 1]) * factor)
    assert_allclose(centers(backend, model), [0.75, 10.5])


@pytest.mark.parametrize("init", ["auto", "k-means++", "random"])
def test_seeding_follows_the_weights(backend, init):
    X, weights = [0, 4, 900], [1e6, 1e6, 1e-9]
    for seed in range(3):
        model = fit(backend, X, 2, weights=weights, init=init, n_init=1, random_state=seed)
        assert_allclose(centers(backend, model), [0, 4], atol=1e-6)
        picked = kmeans_plusplus(
            backend.array(column(X)), 2, sample_weight=weights, random_state=seed
        )
        assert sorted(backend.host(picked[1])) == [0, 1]


def test_fit_and_predict_types_may_differ(backend):
    model = fit(backend, [0, 1, 10, 11], start=[0, 10], dtype=np.float32)
    assert model.predict([[3.0]]).tolist() == [0]
    assert model.predict([[5.5 + 1e-12]]).tolist() == [1]


@pytest.mark.parametrize("init", ["auto", "k-means++", "random", "gaussian"])
@pytest.mark.parametrize("low", [1, 0.1])
def test_fewer_distinct_rows_than_clusters(backend, init, metric, low):
    X = backend.array(np.repeat([[low, 3], [2, 0.7]], 3, axis=0))
    with pytest.warns(EmptyClusterWarning, match=r"distinct clusters \(2\)"):
        model = KMeans(4, init=init, metric=metric, n_init=1, random_state=0).fit(X)
    assert model.converged_
    assert model.inertia_ == pytest.approx(0, abs=1e-13 if metric == "cosine" else 0)
    assert np.isfinite(backend.host(model.cluster_centers_)).all()


def test_integers_do_not_wrap(backend):
    model = fit(backend, [0, 2, 250, 254], 2, dtype=np.uint8)
    assert centers(backend, model).tolist() == [1, 252]
    assert model.cluster_centers_.dtype == backend.device.wide


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_the_search_keeps_a_rare_far_group(backend, metric):
    values = np.random.default_rng(0).random(100_000)
    # Under L1 the group has to be farther off to deserve a centre.
    values[[7, 20_000, 20_001, 61_234, -1]] = far = 1000 if metric == "euclidean" else 10_000
    for seed in range(12 if backend.is_quick else 2):
        assert centers(backend, fit(backend, values, 2, random_state=seed, metric=metric))[1] == far


def test_a_far_group_does_not_hide_a_nearer_one(backend):
    values = np.random.default_rng(0).random(100_000)
    values[500:520], values[70_000:70_003] = 1e7, 1000
    for seed in range(12 if backend.is_quick else 2):
        assert centers(backend, fit(backend, values, 3, random_state=seed))[1:].tolist() == [
            1000,
            1e7,
        ]


@pytest.mark.parametrize(("center", "expected", "inertia"), [("auto", 0, 10), ("mean", 2, 16)])
def test_centers_under_l1(backend, center, expected, inertia):
    model = fit(backend, [0, 0, 0, 0, 10], 1, metric="manhattan", center=center)
    assert (centers(backend, model).item(), model.inertia_) == (expected, inertia)


def test_opposite_directions_leave_a_unit_center(backend):
    model = KMeans(1, metric="cosine", random_state=0).fit(backend.array([[1.0, 0], [-2, 0]]))
    assert np.abs(backend.host(model.cluster_centers_)).tolist() == [[1, 0]]
    assert model.inertia_ == 2


def test_more_than_two_billion_elements():
    n_rows = 2**21 + 5
    # Pages of zeros that are never written take no memory.
    X = np.zeros((n_rows, 2**10), np.float32)
    X[-3:] = 1
    labels = KMeans(2, init=X[[0, -1]]).fit(X).labels_
    assert np.flatnonzero(labels).tolist() == [n_rows - 3, n_rows - 2, n_rows - 1]


def test_a_far_row_of_no_weight_leaves_the_column_means_alone(backend, metric):
    model = fit(backend, [1e15, 1.1, 2, 9.2], 1, weights=[0, 1, 1, 1], metric=metric)
    assert model.feature_means_ == pytest.approx([4.1], backend.rtol())


@pytest.mark.parametrize(("n_rows", "n_features", "k"), [(60, 200, 3), (2000, 384, 8)])
def test_blobs_in_many_columns_are_split(n_rows, n_features, k):
    random, truth = np.random.default_rng(0), np.arange(n_rows) % k
    X = random.normal(size=(n_rows, n_features))
    X += random.normal(scale=(3 / k) ** 1.2, size=(k, n_features))[truth]
    for seed in range(4):
        sweep = choose_k(X, range(2, k + 2), silhouette=None, random_state=seed)
        for model in (sweep.models[k], KMeans(k, random_state=seed).fit(X)):
            assert len(set(zip(truth, model.labels_, strict=True))) == len(set(model.labels_)) == k


@pytest.mark.parametrize(("n_rows", "n_features"), [(3, 1), (2000, 6)])
def test_a_distance_whose_square_underflows(backend, n_rows, n_features):
    X = np.zeros((n_rows, n_features), np.float32)
    X[:3, 0] = 2e-22, 1e-12, 3e-30
    start = backend.array(np.outer([0, 1e-12], np.eye(n_features)[0]), np.float32)
    model = KMeans(2, init=start).fit(start)
    expected = oracle.distances(X, backend.host(start))
    assert_allclose(backend.host(model.transform(backend.array(X))), expected, 1e-6)
    backend.need_float64()
    own = backend.host(model.predict(backend.array(X), return_distance=True)[1])
    assert_allclose(own, expected.min(axis=1), 1e-6)


@pytest.mark.parametrize("kernels", ["portable", "fused"])
def test_medians_of_a_wide_table_keep_to_the_budget(kernels):
    X, model = oracle.blobs(100, 6000, 3), KMeans(3, metric="manhattan", random_state=0)
    with config_context(kernels=kernels, working_memory=8):
        model.fit(X)
        tracemalloc.start()
        model.fit(X)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 8 * 2**20
    medians = [np.median(X[model.labels_ == cluster], axis=0) for cluster in range(3)]
    assert_array_equal(model.cluster_centers_, medians)


@pytest.mark.parametrize("n_rows", [1, 3, 16])
@pytest.mark.parametrize("offset", [0, 1e4])
def test_a_few_rows_between_many_wide_centers(backend, metric, n_rows, offset):
    backend.need_float64()
    start = (oracle.blobs(40, 300, 40) + offset).astype(np.float32)
    model = KMeans(1, metric=metric).fit(start)
    model.cluster_centers_ = start
    halfway = (start[:n_rows] + start[1 : n_rows + 1]) / 2
    for rows in halfway, start[5 : 5 + n_rows]:
        labels = backend.host(model.predict(backend.array(rows)))
        costs = oracle.costs(rows, start, metric)
        assert_allclose(costs[np.arange(n_rows), labels], costs.min(axis=1), 1e-9, 1e-30)
