import math
import tracemalloc
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn import metrics as peer

from kmeans_xp import KMeans, config_context, metrics
from kmeans_xp.exceptions import BlankRowsWarning
from tests import oracle

BY_LABELS = [
    metrics.inertia,
    metrics.within_cluster_variation,
    metrics.silhouette_score,
    metrics.silhouette_estimate,
    metrics.calinski_harabasz_score,
    metrics.davies_bouldin_score,
]
SIX = np.array([[0.0], [1], [2], [10], [11], [12]])
HALVES = [0, 0, 0, 1, 1, 1]


def labelled(n_rows=300, n_features=6, k=5, dtype=np.float64):
    X = oracle.blobs(n_rows, n_features, k, spread=1.0, dtype=dtype)
    return X, oracle.labels(X, X[:k])


def naive_silhouettes(X, labels, metric="euclidean"):
    pairs = oracle.distances(X, X, metric)
    return peer.silhouette_samples(pairs, labels, metric="precomputed")


def score(backend, function, X, labels, **options):
    return function(backend.array(X), backend.array(labels), **options)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_silhouettes_equal_scikit_learns(backend, metric, dtype):
    X, labels = labelled(dtype=dtype)
    expected = peer.silhouette_samples(X.astype(np.float64), labels, metric=metric)
    found = backend.host(score(backend, metrics.silhouette_samples, X, labels, metric=metric))
    assert found.dtype == (dtype if backend.has_float64 else np.float32)
    np.testing.assert_allclose(found, expected, atol=backend.rtol(dtype) / 10, rtol=0)
    mean = score(backend, metrics.silhouette_score, X, labels, metric=metric)
    assert mean == pytest.approx(expected.mean(), rel=backend.rtol(dtype))


@pytest.mark.parametrize("name", ["calinski_harabasz_score", "davies_bouldin_score"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_linear_scores_equal_scikit_learns(backend, name, dtype):
    X, labels = labelled(dtype=dtype)
    expected = getattr(peer, name)(X.astype(np.float64), labels)
    found = score(backend, getattr(metrics, name), X, labels)
    assert found == pytest.approx(expected, rel=backend.rtol())


@pytest.mark.parametrize(
    ("n_rows", "n_features", "k"),
    [(3, 1, 2), (65, 2, 60), (1025, 3, 4), (1601, 6, 700), (2100, 5, 9), (700, 300, 5)],
)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_kernels_at_the_edges_of_tiles_and_parts(n_rows, n_features, k, dtype, metric):
    X = oracle.blobs(n_rows, n_features + (metric == "cosine"), 3, dtype=dtype)
    labels = np.random.default_rng(0).permutation(n_rows) % k
    with config_context(kernels="fused"):
        found = metrics.silhouette_samples(np.asfortranarray(X), labels, metric=metric)
    expected = naive_silhouettes(X, labels, metric)
    np.testing.assert_allclose(found, expected, atol=1e-5 if dtype == np.float32 else 1e-10)


def test_a_small_budget_gives_the_same_silhouettes(backend, metric):
    X, labels = labelled(n_rows=150, n_features=3)
    with config_context(working_memory=0.03):
        found = score(backend, metrics.silhouette_samples, X, labels, metric=metric)
    expected = naive_silhouettes(X, labels, metric)
    np.testing.assert_allclose(backend.host(found), expected, atol=backend.rtol())


def test_threads_change_no_bit(metric):
    X, labels = labelled(n_rows=5000)
    found = []
    for n_threads in (1, 2, 4):
        with config_context(n_threads=n_threads):
            found.append(metrics.silhouette_samples(X, labels, metric=metric).tobytes())
    assert len(set(found)) == 1


@pytest.mark.parametrize("kernels", ["portable", "fused"])
def test_memory_stays_within_the_budget(kernels, metric):
    X, labels = labelled(n_rows=3000, n_features=2, k=200)
    with config_context(kernels=kernels, working_memory=4):
        metrics.silhouette_score(X[:300], labels[:300], metric=metric)
        tracemalloc.start()
        metrics.silhouette_score(X, labels, metric=metric)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 4 * 2**20


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_silhouette_at_an_offset(backend, metric):
    X = SIX + (1.7e9 if backend.has_float64 else 1e6)
    found = score(backend, metrics.silhouette_score, X, HALVES, metric=metric)
    assert found == pytest.approx(0.865657, abs=1e-6)


@pytest.mark.parametrize("function", BY_LABELS)
def test_an_offset_changes_no_score(backend, function):
    backend.need_float64()
    X, labels = labelled()
    X = np.round(X * 64) / 64
    expected = score(backend, function, X, labels)
    # Davies-Bouldin measures to means that are rounded as the rows are, here to 2e-4.
    rel = 1e-5 if function is metrics.davies_bouldin_score else 1e-9
    assert score(backend, function, X + 1.7e12, labels) == pytest.approx(expected, rel=rel)


def test_a_far_row_costs_the_others_no_digits(backend, metric):
    X, labels = labelled(n_rows=100)
    X[0], labels[0] = -1e15, 9
    found = score(backend, metrics.silhouette_samples, X, labels, metric=metric)
    expected = naive_silhouettes(X, labels, metric)
    np.testing.assert_allclose(backend.host(found), expected, atol=backend.rtol())


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_tight_clusters_far_apart_lose_no_digits(backend, dtype):
    X, labels = labelled(n_rows=200, n_features=8)
    X = (X + 1e4 * np.arange(4).repeat(50)[:, None]).astype(dtype if backend.has_float64 else "f4")
    labels = 2 * np.arange(4).repeat(50) + labels % 2
    found = backend.host(score(backend, metrics.silhouette_samples, X, labels))
    np.testing.assert_allclose(found, naive_silhouettes(X, labels), atol=backend.rtol(dtype) / 10)


def test_singletons_and_gaps_in_labels(backend):
    found = score(backend, metrics.silhouette_samples, [[0.0], [2], [9]], [5, 5, 40])
    np.testing.assert_allclose(backend.host(found), [7 / 9, 5 / 7, 0], rtol=1e-6)


def test_equal_rows_have_no_silhouette(backend, metric):
    X = np.tile([0.1, 0.7, 0.3], (6, 1))
    assert score(backend, metrics.silhouette_score, X, HALVES, metric=metric) == 0


@pytest.mark.parametrize("X", [[0.0, 0, 0, 5, 5, 5], [0.1, 0.1, 0.1, 0.7, 0.7, 0.7]])
def test_clusters_with_no_spread(backend, X):
    X = np.array(X)[:, None]
    assert score(backend, metrics.calinski_harabasz_score, X, HALVES) == math.inf
    assert score(backend, metrics.davies_bouldin_score, X, HALVES) == 0
    assert score(backend, metrics.inertia, X, HALVES) == 0


def test_davies_bouldin_ignores_units_and_punishes_a_shared_mean(backend):
    assert score(backend, metrics.davies_bouldin_score, SIX * 1e-10, HALVES) == pytest.approx(
        2 / 15
    )
    rings = [[-1.0], [1], [-5], [5]]
    assert score(backend, metrics.davies_bouldin_score, rings, [0, 0, 1, 1]) == math.inf


@pytest.mark.parametrize("weighted", [False, True])
def test_inertia_and_distortion(backend, metric, weighted):
    X, labels = labelled()
    weights = np.random.default_rng(0).integers(4, size=len(X)) if weighted else np.ones(len(X))
    options = {"metric": metric, "sample_weight": backend.array(weights) if weighted else None}
    centers = np.array(
        [oracle.center(X[labels == c], weights[labels == c], metric) for c in range(5)]
    )
    expected = oracle.costs(X, centers, metric)[np.arange(len(X)), labels] @ weights
    found = score(backend, metrics.inertia, X, labels, **options)
    assert found == pytest.approx(expected, rel=backend.rtol())
    expected = np.average(oracle.distances(X, centers, metric).min(axis=1), weights=weights)
    found = metrics.distortion(backend.array(X), centers, **options)
    assert found == pytest.approx(expected, rel=backend.rtol())


def test_within_cluster_variation_is_the_sum_over_pairs(backend):
    X, labels = labelled()
    clusters = [X[labels == cluster] for cluster in range(5)]
    expected = [oracle.costs(rows, rows).sum() / len(rows) for rows in clusters]
    each = score(backend, metrics.within_cluster_variation, X, labels, per_cluster=True)
    np.testing.assert_allclose(backend.host(each), expected, rtol=backend.rtol())
    total = score(backend, metrics.within_cluster_variation, X, labels)
    assert total == pytest.approx(sum(expected), rel=backend.rtol())


@pytest.mark.parametrize(
    "labels",
    [
        list("aaabbb"),
        [-3, -3, -3, 8, 8, 8],
        [True] * 3 + [False] * 3,
        [1] * 3 + ["1"] * 3,
        [2**53] * 3 + [2**53 + 1] * 3,
        np.array([2**64 - 1] * 3 + [2**64 - 2] * 3, np.uint64),
        np.array([0.5] * 3 + [1.0] * 3),
        np.array(HALVES)[:, None],
        np.array(["2024-01-01"] * 3 + ["2025-01-01"] * 3, "datetime64[ns]"),
        pd.Series(list("bbbaaa"), dtype=pd.CategoricalDtype(list("abc")), index=range(6, 0, -1)),
        pd.Series([1] * 3 + ["1"] * 3),
        pd.Categorical([7] * 3 + [2] * 3),
        pd.DataFrame({"kind": list("aaabbb")}),
        np.array(list("axaxaxbxbxbx"))[::2],
        np.array([b""] * 3 + [b"ab"] * 3),
        np.array(list("aaabbb"), np.dtypes.StringDType()),
        pa.chunked_array([list("bb"), list("baaa")]),
    ],
    ids=lambda labels: type(labels).__name__,
)
def test_labels_of_any_type(backend, labels):
    assert metrics.silhouette_score(backend.array(SIX), labels) == pytest.approx(0.865657, abs=1e-6)
    assert metrics.adjusted_rand_score(labels, backend.array(HALVES)) == 1


@pytest.mark.parametrize("hold", [list, np.array, pd.Series, pd.Categorical])
def test_text_labels_come_back_sorted(hold):
    majorities = metrics.majority_labels(hold(list("zyxxwz")), hold(list("ccaabb")))
    assert list(majorities.items()) == [("a", "x"), ("b", "w"), ("c", "y")]


def test_times_come_back_as_times():
    days = np.array(["2024-01-01", "2025-01-01"], "datetime64[ns]")
    assert metrics.majority_labels(days, pd.Series(days[::-1])) == {
        days[0]: days[1],
        days[1]: days[0],
    }


def test_labels_from_a_dask_frame():
    import dask.dataframe as dd

    frame = dd.from_pandas(pd.DataFrame({"x": SIX[:, 0], "id": HALVES, "kind": list("bbbaaa")}), 2)
    for labels in (frame["id"], frame["id"].to_dask_array(), frame["kind"]):
        assert metrics.inertia(frame[["x"]], labels) == 4


def test_strings_with_one_hash_stay_apart():
    # The two Thue-Morse words collide under every polynomial hash of 64 bits.
    words = ["".join(pair[n.bit_count() % 2] for n in range(2048)) for pair in ("ab", "ba")]
    assert metrics.adjusted_rand_score(np.repeat(words, 3), HALVES) == 1


def test_polars_frames_and_labels():
    import polars as pl

    for kind in (pl.String, pl.Categorical):
        found = metrics.silhouette_score(pl.DataFrame(SIX), pl.Series(list("bbbaaa"), dtype=kind))
        assert found == pytest.approx(0.865657, abs=1e-6)
    majorities = metrics.majority_labels(pl.Series(list("zyxxwz")), pl.Series(list("ccaabb")))
    assert list(majorities.items()) == [("a", "x"), ("b", "w"), ("c", "y")]
    with pytest.raises(ValueError, match="labels has a missing value at row 2"):
        metrics.inertia(SIX, pl.Series(["a", "a", None, "b", "b", "b"]))


@pytest.mark.parametrize("source", ["dask", "file"])
def test_rows_in_blocks_give_the_same_scores(source, tmp_path):
    import dask.array as da

    X, labels = labelled()
    labels = 3 * labels - 4
    np.save(tmp_path / "X.npy", X)
    given = tmp_path / "X.npy", labels
    if source == "dask":
        given = da.from_array(X, ((0, 100, 200), 6)), da.from_array(labels, 70)
    estimate = partial(metrics.silhouette_estimate, sample_size=30, random_state=0)
    estimates = [partial(estimate, metric=name) for name in ("euclidean", "manhattan", "cosine")]
    with config_context(working_memory=0.05 if source == "file" else None):
        for function in [*BY_LABELS, *estimates, metrics.silhouette_samples]:
            np.testing.assert_allclose(function(*given), function(X, labels), rtol=1e-9)
        assert metrics.distortion(given[0], X[:3]) == pytest.approx(metrics.distortion(X, X[:3]))
    assert metrics.adjusted_rand_score(given[1], given[1]) == metrics.purity(labels, given[1]) == 1


@pytest.mark.parametrize(
    "labels",
    [
        [0, 0, None, 1, 1, 1],
        np.array([0, 0, np.nan, 1, 1, 1]),
        pd.Series(["a", "a", None, "b", "b", "b"], dtype="string"),
        pd.Series([0, 0, None, 1, 1, 1], dtype="Int64"),
        pd.Series(["a", "a", None, "b", "b", "b"], dtype="category"),
        np.ma.masked_equal([0, 0, 9, 1, 1, 1], 9),
    ],
    ids=lambda labels: type(labels).__name__,
)
def test_a_missing_label_is_named(labels):
    with pytest.raises(ValueError, match="labels has a missing value at row 2"):
        metrics.inertia(SIX, labels)


@pytest.mark.parametrize("function", BY_LABELS)
def test_bad_input_is_refused(function):
    with pytest.raises(ValueError, match="6 rows, but there are 5 labels"):
        function(SIX, HALVES[1:])
    with pytest.raises(ValueError, match="one label per row"):
        function(SIX, np.zeros((6, 2)))
    with pytest.raises(ValueError, match=r"NaN .* row 1"):
        function(np.where(SIX == 1, np.nan, SIX), HALVES)
    with pytest.raises(ValueError, match="Rescale"):
        function((SIX * 1e-25).astype(np.float32), HALVES)


@pytest.mark.parametrize("function", BY_LABELS[2:])
@pytest.mark.parametrize("labels", [[0] * 6, range(6)])
def test_comparing_needs_other_clusters_and_fellow_rows(function, labels):
    with pytest.raises(ValueError, match="Valid values are 2 to n_samples - 1"):
        function(SIX, labels)


def test_distortion_checks_its_centres():
    with pytest.raises(ValueError, match="X has 1 features, but centers has 2"):
        metrics.distortion(SIX, [[0, 1]])
    with pytest.raises(ValueError, match="centers contains NaN"):
        metrics.distortion(SIX, [[np.nan]])
    frame = pd.DataFrame({"a": [0, 1], "b": [2, 3]})
    with pytest.raises(ValueError, match="centers has the columns"):
        metrics.distortion(frame, frame[["b", "a"]])


@pytest.mark.parametrize(
    ("truth", "majorities"), [([-3, -3, 8, 8, 5], {0: -3, 1: 5}), (list("bbaac"), {0: "a", 1: "c"})]
)
def test_labels_are_not_indices(backend, truth, majorities):
    labels = backend.array([0, 0, 0, 0, 1])
    assert metrics.purity(truth, labels) == 0.6
    assert metrics.clustering_error(truth, labels) == 0.4
    assert metrics.majority_labels(truth, labels) == majorities


@pytest.mark.parametrize(
    ("n_rows", "k"), [(1, 1), (9, 1), (500, 7), (200_000, 2), (99_000, 99_000)]
)
def test_adjusted_rand_equals_scikit_learns(backend, n_rows, k):
    random = np.random.default_rng(0)
    truth = random.integers(k, size=n_rows)
    labels = np.where(random.random(n_rows) < 0.5, truth, random.integers(k, size=n_rows))
    found = metrics.adjusted_rand_score(backend.array(truth), backend.array(labels))
    assert found == pytest.approx(peer.adjusted_rand_score(truth, labels), rel=1e-12)


def test_an_estimate_is_exact_on_few_rows(backend, metric):
    X, labels = labelled(n_rows=60)
    found = score(backend, metrics.silhouette_estimate, X, labels, metric=metric)
    assert found.low == found.value == found.high
    assert found.value == pytest.approx(naive_silhouettes(X, labels, metric).mean(), rel=1e-4)


def test_an_estimate_is_near_and_repeatable(backend, metric):
    X, labels = labelled(n_rows=600)
    options = {"metric": metric, "sample_size": 200, "random_state": 0}
    found = score(backend, metrics.silhouette_estimate, X, labels, **options)
    assert found.low < naive_silhouettes(X, labels, metric).mean() < found.high < found.low + 0.08
    assert found == score(backend, metrics.silhouette_estimate, X, labels, **options)


def test_an_estimate_misses_no_cluster(backend):
    X = np.append(np.linspace(0, 1, 998), [50, 51])[:, None]
    labels = np.repeat([0, 1], [998, 2])
    for seed in range(5):
        options = {"sample_size": 50, "random_state": seed}
        found = score(backend, metrics.silhouette_estimate, X, labels, **options)
        assert found.value == pytest.approx(0.993, abs=0.002)


@pytest.mark.parametrize(
    ("sizes", "gap", "n_wrong"),
    [([700, 700, 600], 2, 0), ([1900, 90, 10], 3, 0), ([1000, 1000], 100, 20), ([40] * 50, 4, 0)],
)
def test_the_interval_holds(sizes, gap, n_wrong):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    X = np.random.default_rng(0).normal(size=(len(labels), 2)) + gap * labels[:, None]
    labels[:n_wrong] = 1
    exact = metrics.silhouette_score(X, labels)
    trials = [
        metrics.silhouette_estimate(X, labels, sample_size=200, random_state=seed)
        for seed in range(200)
    ]
    assert np.mean([low <= exact <= high for _, low, high in trials]) >= 0.92
    assert np.mean([value for value, *_ in trials]) == pytest.approx(exact, abs=0.003)


WEIGHTED = [
    metrics.inertia,
    metrics.silhouette_score,
    metrics.calinski_harabasz_score,
    metrics.davies_bouldin_score,
]


def test_a_model_is_scored_as_it_measures(backend, metric):
    X = oracle.blobs(90, 3, 3) * [1, 100, 1e4]
    model = KMeans(3, metric=metric, scale="standard", random_state=0).fit(backend.array(X))
    scaled, labels = (X - X.mean(axis=0)) / X.std(axis=0), backend.host(model.labels_)
    for function in BY_LABELS:
        options = {"metric": metric} if "metric" in function.__kwdefaults__ else {}
        expected = function(scaled, labels, **options)
        assert function(backend.array(X), model) == pytest.approx(expected, rel=10 * backend.rtol())
    expected = backend.host(model.transform(backend.array(X))).min(axis=1).mean()
    assert metrics.distortion(backend.array(X), model) == pytest.approx(expected, rel=1e-4)


def test_a_model_where_it_does_not_belong():
    model = KMeans(2).fit(SIX)
    with pytest.raises(ValueError, match="the model measures euclidean"):
        metrics.silhouette_score(SIX, model, metric="cosine")
    with pytest.raises(TypeError, match="the table first"):
        metrics.silhouette_score(model, SIX)
    with pytest.raises(TypeError, match=r"table\['kind'\]"):
        metrics.silhouette_score(SIX, "kind")


def test_weights_count_as_copies(backend, metric):
    X, labels = labelled(n_rows=80)
    weights = np.random.default_rng(0).integers(4, size=80)
    for function in WEIGHTED if metric == "euclidean" else WEIGHTED[:2]:
        options = {"metric": metric} if metric != "euclidean" else {}
        expected = function(X.repeat(weights, axis=0), labels.repeat(weights), **options)
        found = score(backend, function, X, labels, sample_weight=weights, **options)
        assert found == pytest.approx(expected, rel=10 * backend.rtol())


@pytest.mark.parametrize("function", WEIGHTED[1:])
def test_equal_shares_are_no_weights(function):
    X, labels = labelled()
    assert function(X, labels, sample_weight=1 / len(X)) == pytest.approx(function(X, labels))


@pytest.mark.parametrize(("metric", "power"), [("euclidean", 2), ("manhattan", 1)])
def test_silhouettes_with_gaps_use_the_shared_columns(backend, metric, power):
    X, labels = labelled(n_rows=90)
    X[:, 1:][np.random.default_rng(0).random((90, 5)) < 0.3] = np.nan
    pairs = (6 * np.nanmean(np.abs(X[:, None] - X) ** power, axis=2)) ** (1 / power)
    expected = peer.silhouette_samples(pairs, labels, metric="precomputed")
    X, labels = np.vstack([X, [np.nan] * 6]), np.append(labels, -1)
    with pytest.warns(BlankRowsWarning):
        found = score(
            backend, metrics.silhouette_samples, X, labels, metric=metric, missing="ignore"
        )
    np.testing.assert_allclose(backend.host(found), [*expected, np.nan], atol=100 * backend.rtol())


def test_linear_scores_leave_out_gaps(backend):
    X, labels = labelled()
    X[::3, 2] = X[labels == 0, 4] = np.nan
    means = pd.DataFrame(X).groupby(labels).transform("mean").to_numpy()
    within = np.nansum((X - means) ** 2)
    between = np.nansum((X - np.nanmean(X, axis=0)) ** 2) - within
    found = [score(backend, each, X, labels, missing="ignore") for each in WEIGHTED[::2]]
    assert found == pytest.approx([within, between / within * 295 / 4], rel=backend.rtol())


def test_a_sample_size_as_in_scikit_learn(backend):
    X = np.append(np.linspace(0, 1, 998), [50, 51])[:, None]
    for seed in range(3):
        options = {"sample_size": 50, "random_state": seed}
        found = score(backend, metrics.silhouette_score, X, np.repeat([0, 1], [998, 2]), **options)
        assert found == pytest.approx(0.993, abs=0.003)
    found = score(backend, metrics.silhouette_score, SIX, HALVES, sample_size=500)
    assert found == pytest.approx(0.865657, abs=1e-6)


def test_a_weighted_estimate_covers_the_exact_score():
    X, labels = labelled(n_rows=600, n_features=2)
    weights = np.exp(X[:, 0]) * np.where(labels == 0, 1e-3, 1)
    exact = metrics.silhouette_score(X, labels, sample_weight=weights)
    estimate = partial(metrics.silhouette_estimate, sample_size=150, sample_weight=weights)
    trials = [estimate(X, labels, random_state=seed) for seed in range(30)]
    assert sum(low <= exact <= high for _, low, high in trials) >= 27
    assert np.mean([value for value, *_ in trials]) == pytest.approx(exact, abs=0.01)
