import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn import datasets as bundled
from sklearn import metrics as peer

from kmeans_xp import KMeans, choose_k, config_context, metrics
from kmeans_xp.exceptions import BlankRowsWarning, EmptyClusterWarning
from kmeans_xp.selection import _scores
from kmeans_xp.selection._votes import choose, elbow
from tests import oracle


def groups(sizes, n_features=None, gap=12.0):
    """Unit Gaussians, each out along an axis of its own."""
    centers = gap * np.eye(len(sizes), n_features)
    noise = np.random.default_rng(0).normal(size=(sum(sizes), centers.shape[1]))
    return centers.repeat(sizes, axis=0) + noise


def test_it_finds_plain_clusters_and_scores_them_rightly(backend, metric):
    X = groups([30, 20, 25])
    sweep = choose_k(backend.array(X), [4, 1, 3, 2, 3], metric=metric, random_state=0)
    assert (sweep.best_k, sweep.clustered, sweep.silhouette) == (3, True, "exact")
    assert sweep.model is sweep.models[3]
    table = pd.DataFrame(sweep.scores).set_index("k")
    assert list(table.index) == list(sweep.models) == [1, 2, 3, 4]
    assert table.loc[1, ["silhouette", "calinski_harabasz", "davies_bouldin"]].isna().all()
    for k in (2, 3, 4):
        model = sweep.models[k]
        labels, centers = backend.host(model.labels_), backend.host(model.cluster_centers_)
        expected = {
            "inertia": oracle.inertia(X, centers, metric),
            "distortion": oracle.distances(X, centers, metric).min(axis=1).mean(),
            "silhouette": peer.silhouette_score(X, labels, metric=metric),
            "calinski_harabasz": peer.calinski_harabasz_score(X, labels),
            "davies_bouldin": peer.davies_bouldin_score(X, labels),
            "smallest_cluster": np.bincount(labels).min(),
        }
        assert dict(table.loc[k, list(expected)]) == pytest.approx(expected, rel=backend.rtol())
    silent = {name for name, vote in sweep.votes.items() if vote is None}
    assert silent == (
        set() if metric == "euclidean" else sweep.votes.keys() - {"elbow", "silhouette"}
    )


def test_bic_is_that_of_spherical_gaussians():
    X = groups([30, 20, 25])
    sweep = choose_k(X, [3], random_state=0)
    model, (n, d) = sweep.model, X.shape
    variance = model.inertia_ / (d * (n - 3))
    densities = -oracle.costs(X, model.cluster_centers_).min(axis=1) / (2 * variance)
    densities += np.log(model.cluster_sizes_[model.labels_] / n / (2 * np.pi * variance) ** (d / 2))
    assert sweep.scores["bic"][0] == pytest.approx(-2 * densities.sum() + 3 * (d + 1) * np.log(n))


@pytest.mark.parametrize("init", ["auto", "random", "gaussian"])
def test_inertia_never_rises(init, metric):
    X = oracle.blobs(150, 3, 6, spread=30)
    sweep = choose_k(X, [*range(1, 10), 12], init=init, n_init=1, metric=metric, random_state=0)
    assert np.all(np.diff(sweep.scores["inertia"]) < 0)


@pytest.mark.parametrize("last", [5, 10, 40])
def test_the_elbow_does_not_move_with_the_range(last):
    assert elbow({1: 100, 2: 45, 3: 20} | {k: 60 / k for k in range(4, last + 1)}) == 3


@pytest.mark.parametrize("curve", [lambda k: 100 - 9 * k, lambda k: 100 / k, lambda k: 5.0])
def test_a_straight_line_has_no_elbow(curve):
    assert elbow({k: curve(k) for k in range(1, 11)}) is None


def voted(ks=(3, 4, 5, 6), **peaks):
    """The choice among `ks` when each score peaks at the given k, and the inertia has no elbow."""
    tried = np.arange(ks[0] - 1, ks[-1] + 2)
    signs = {"calinski_harabasz": -1, "silhouette": -1, "bic": 1, "davies_bouldin": 1}
    scores = {name: sign * abs(tried - peaks.get(name, np.nan)) for name, sign in signs.items()}
    return choose({"k": tried, **scores}, {k: 1 / k for k in (1, *tried)}, list(ks), True)


def test_the_most_votes_win_and_the_first_criterion_breaks_a_tie():
    assert voted(calinski_harabasz=3, bic=5, davies_bouldin=5).shortlist == [5, 3]
    assert voted(calinski_harabasz=6, silhouette=4, bic=4, davies_bouldin=6).shortlist == [6, 4]
    assert voted().shortlist == [3]


def test_a_criterion_that_only_improves_does_not_vote():
    choice = voted(calinski_harabasz=6, silhouette=3, bic=99, davies_bouldin=1)
    assert list(choice.votes.values()) == [6, None, 3, None, None]
    past = voted(calinski_harabasz=99, silhouette=99, bic=99, davies_bouldin=99)
    assert (past.shortlist, past.beyond, past.is_firm) == ([6], 1, False)


def test_two_good_answers_are_not_clear():
    ks, inertias = np.arange(2, 7), [2500, 1374, 560, 424, 387, 358, 331, 313, 300, 290, 282]
    three, four = -abs(ks - 3.0), abs(ks - 4.0)
    scores = {"calinski_harabasz": three, "silhouette": three, "davies_bouldin": -three}
    choice = choose(
        {"k": ks, "bic": four, **scores}, dict(enumerate(inertias, 1)), [2, 3, 4, 5], True
    )
    assert (choice.shortlist, choice.is_firm) == ([3, 4], False)


def test_many_clusters_of_unequal_size():
    sizes = [400, 400, 400, *[20] * 9]
    centers = 14.0 * np.array([(x, y) for x in range(4) for y in range(3)])
    X = centers.repeat(sizes, axis=0) + np.random.default_rng(0).normal(size=(sum(sizes), 2))
    sweep = choose_k(X, range(2, 20), random_state=0)
    assert (sweep.best_k, sweep.clustered) == (12, True)


def test_two_clusters_show_through_columns_of_noise():
    sweep = choose_k(groups([300, 300], n_features=100, gap=6), range(1, 5), random_state=0)
    assert (sweep.best_k, sweep.clustered) == (2, True)


def test_a_rare_far_group_is_found_in_many_rows():
    X = np.random.default_rng(0).random((100_000, 1))
    X[50_000:50_005] = 1000
    sweep = choose_k(X, range(2, 5), random_state=0)
    assert all(model.cluster_centers_.max() == 1000 for model in sweep.models.values())
    assert sweep.clustered


@pytest.mark.parametrize("kind", ["uniform", "normal"])
@pytest.mark.parametrize("shape", [(60, 2), (3000, 2), (500, 12)])
@pytest.mark.parametrize("stretch", [1, 10])
def test_a_single_cloud_is_not_clustered(kind, shape, stretch):
    random = np.random.default_rng(0)
    X = getattr(random, kind)(size=shape) * np.geomspace(stretch, 1, shape[1])
    X = X @ np.linalg.qr(random.normal(size=(shape[1], shape[1]))).Q
    sweep = choose_k(X, range(1, 7), random_state=0)
    assert (sweep.clustered, sweep.best_k) == (False, 1)
    assert "single cloud" in str(sweep)


def test_a_single_cloud_under_other_metrics(metric):
    X = np.random.default_rng(0).normal(size=(600, 2))
    assert not choose_k(X, range(2, 6), metric=metric, random_state=0).clustered


def test_a_table_wider_than_it_is_long(metric):
    cloud = np.random.default_rng(0).normal(size=(60, 200))
    assert not choose_k(cloud, range(2, 5), metric=metric, random_state=0).clustered
    assert choose_k(groups([30, 30], 200, gap=60), [2], metric=metric, random_state=0).clustered


def test_one_odd_row_among_equal_ones_is_a_cluster():
    X = np.zeros((200_000, 1))
    X[77] = 1
    assert choose_k(X, [1, 2], silhouette=None, random_state=0).best_k == 2


def test_scores_are_measured_after_scaling():
    frame = bundled.load_wine(as_frame=True).data
    sweep = choose_k(frame, range(2, 7), scale="standard", random_state=0)
    scaled = (frame - frame.mean()) / frame.std(ddof=0)
    assert sweep.best_k == 3
    assert sweep.scores["silhouette"][1] == pytest.approx(
        peer.silhouette_score(scaled, sweep.model.labels_), rel=1e-9
    )
    np.testing.assert_array_equal(sweep.model.predict(frame), sweep.model.labels_)
    assert sweep.model.get_params() == KMeans(3, scale="standard", random_state=0).get_params()


def test_estimates_are_marked_and_near(metric, monkeypatch):
    monkeypatch.setattr(_scores, "_SILHOUETTE_WORK", 1)
    monkeypatch.setattr(_scores, "_SAMPLE_SIZES", (300, 300))
    X = groups([1500, 490, 10], gap=6)
    guess, exact = (
        choose_k(X, range(2, 6), metric=metric, silhouette=method, random_state=0)
        for method in ("auto", "exact")
    )
    assert (guess.silhouette, exact.silhouette) == ("estimate", "exact")
    assert ("95% intervals" in str(guess), "95% intervals" in str(exact)) == (True, False)
    widths = guess.scores["silhouette_high"] - guess.scores["silhouette_low"]
    assert np.all(abs(guess.scores["silhouette"] - exact.scores["silhouette"]) < widths)
    assert np.all(widths < 0.1)


def test_the_silhouette_can_be_left_out():
    sweep = choose_k(groups([30, 20, 25]), range(2, 5), silhouette=None, random_state=0)
    assert (sweep.best_k, sweep.silhouette, sweep.votes["silhouette"]) == (3, None, None)
    assert np.isnan(sweep.scores["silhouette"]).all()
    assert "silhouette" not in str(sweep)


def test_the_table_speaks_of_disagreement_and_edges():
    X = groups([30] * 5)
    assert "Try larger k" in str(choose_k(X, range(2, 6), random_state=0))
    assert "Try smaller k" in str(choose_k(X, range(5, 9), random_state=0))
    plain = choose_k(X, range(2, 9), random_state=0)
    assert "Best k: 5, with 5 of 5 votes" in str(plain)
    assert "edge" not in str(plain)
    assert "disagree" not in str(plain)
    assert plain._repr_html_().count("<tr>") == 8
    iris = choose_k(bundled.load_iris().data, random_state=0)
    assert "The criteria disagree: Calinski-Harabasz 3," in str(iris)


def test_fewer_distinct_rows_than_k(backend):
    with pytest.warns(EmptyClusterWarning):
        sweep = choose_k(backend.array([[1.0], [2], [7]] * 3), range(1, 6), random_state=0)
    assert sweep.best_k == 3
    assert sweep.scores["smallest_cluster"].tolist() == [9, 3, 3, 0, 0]


@pytest.mark.parametrize(
    ("X", "ks"), [([[1.0]], [1]), ([[1.0], [2]], [1, 2]), ([[1], [2], [9]], [3])]
)
def test_the_smallest_tables(X, ks):
    sweep = choose_k(X, ks, random_state=0)
    assert (sweep.best_k, sweep.clustered) == (ks[0], False)
    assert "Best k" in str(sweep)


def test_one_seed_gives_one_result_on_any_threads():
    X, found = oracle.blobs(6000, 4, 5), []
    for n_threads in (1, 3):
        with config_context(n_threads=n_threads):
            found.append(choose_k(X, range(2, 7), random_state=1))
    np.testing.assert_equal(found[0].scores, pickle.loads(pickle.dumps(found[1])).scores)


@pytest.mark.parametrize("source", ["dask", "file"])
def test_rows_in_blocks(source, tmp_path):
    import dask.array as da

    X = groups([300, 200, 250])
    np.save(tmp_path / "X.npy", X)
    given = da.from_array(X, (300, 3)) if source == "dask" else tmp_path / "X.npy"
    sweep = choose_k(given, range(2, 5), random_state=0)
    assert (sweep.best_k, sweep.clustered) == (3, True)
    expected = metrics.silhouette_score(X, np.asarray(sweep.model.labels_))
    assert sweep.scores["silhouette"][1] == pytest.approx(expected)


def test_verbose_shows_one_bar(capsys):
    choose_k(groups([30, 20]), [2, 3], random_state=0)
    assert capsys.readouterr() == ("", "")
    choose_k(groups([30, 20]), [2, 3], random_state=0, verbose=1)
    shown = capsys.readouterr().err
    assert "choose_k: 100%" in shown
    assert "KMeans" not in shown


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"ks": 5}, TypeError, "ks must list"),
        ({"ks": []}, ValueError, "ks is empty"),
        ({"ks": [0, 2]}, ValueError, "at least 1; got 0"),
        ({"ks": [2.5]}, ValueError, "integer"),
        ({"ks": range(2, 10**12)}, ValueError, "n_samples=50 should be >= n_clusters=51"),
        ({"silhouette": "fast"}, ValueError, "silhouette must be one of"),
        ({"n_clusters": 3}, TypeError, "no option 'n_clusters'"),
        ({"init": np.zeros((2, 2))}, ValueError, "given centres suit only one k"),
        ({"init": "best"}, ValueError, "init must be one of"),
        ({"metric": "l3"}, ValueError, "metric must be one of"),
    ],
)
def test_bad_arguments(options, error, message):
    with pytest.raises(error, match=message):
        choose_k(groups([30, 20]), **options)


def test_too_long_a_range_is_refused_at_once():
    with pytest.raises(ValueError, match="over 1,000 numbers of clusters"):
        choose_k(np.zeros((200_000, 1)), range(2, 100_001))


def test_size_limits_are_refused():
    with pytest.raises(ValueError, match="Size limits suit only one k"):
        choose_k(groups([30, 20]), size_max=30)


def test_with_no_range_it_widens_to_many_groups(metric):
    centers = 5 * np.random.default_rng(0).normal(size=(32, 12))
    X = centers.repeat(25, axis=0) + np.random.default_rng(1).normal(size=(800, 12))
    sweep = choose_k(X, metric=metric, random_state=0)
    assert (sweep.best_k, sweep.clear, sweep.shortlist) == (32, True, [32])


@pytest.mark.parametrize("kind", ["uniform", "lognormal", "poisson"])
def test_noise_is_unclear_and_does_not_run_away(kind):
    X = getattr(np.random.default_rng(0), kind)(size=(1500, 2))
    sweep = choose_k(X, random_state=0)
    assert (sweep.clear, list(sweep.models)) == (False, list(range(2, 11)))
    assert sweep.shortlist[0] == sweep.best_k
    assert "The choice is unclear" in str(sweep)


def test_a_peak_at_the_end_votes_and_a_slope_does_not():
    X = groups([30] * 5)
    assert choose_k(X, range(2, 6), random_state=0).clear
    short = choose_k(X, range(2, 5), random_state=0)
    assert (short.best_k, short.clear, set(short.votes.values())) == (4, False, {None})


def test_with_no_range_few_distinct_rows_end_it_quietly():
    sweep = choose_k([[1.0], [2], [7]] * 9, scale="standard", random_state=0)
    assert (list(sweep.models), sweep.best_k) == ([2, 3], 3)
    assert choose_k([[4.0]] * 5).best_k == 1


def test_weights_count_as_copies(backend):
    X = groups([30, 20, 25, 9])
    weights = np.random.default_rng(0).integers(1, 4, size=84) * (np.arange(84) < 75)
    sweep = choose_k(backend.array(X), [2, 3], sample_weight=weights, random_state=0)
    copies = choose_k(X.repeat(weights, axis=0), [2, 3], random_state=0)
    assert (sweep.best_k, sweep.clear) == (3, True)
    for name in sweep.scores.keys() - {"smallest_cluster"}:
        assert sweep.scores[name][1] == pytest.approx(copies.scores[name][1], rel=backend.rtol())


def test_gaps_and_blank_rows(backend):
    X = oracle.with_gaps(groups([30, 20, 25], 9) @ np.random.default_rng(0).normal(size=(9, 9)))
    X[4] = np.nan
    with pytest.warns(BlankRowsWarning) as caught:
        sweep = choose_k(backend.array(X), [2, 3, 4], missing="ignore", random_state=0)
    assert (len(caught), sweep.best_k, sweep.clear) == (1, 3, True)
    expected = metrics.silhouette_score(backend.array(X), sweep.model)
    assert sweep.scores["silhouette"][1] == pytest.approx(expected, rel=1e-4)


def test_gaps_do_not_make_a_cloud_look_clustered():
    X = np.random.default_rng(0).normal(size=(2000, 2))
    X[:400, 0] = X[400:800, 1] = np.nan
    assert not choose_k(X, range(2, 7), missing="ignore", silhouette=None, random_state=0).clustered
