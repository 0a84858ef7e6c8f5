from dataclasses import replace
from importlib import import_module
from itertools import pairwise

import matplotlib
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.decomposition import PCA
from sklearn.metrics import adjusted_rand_score, silhouette_samples

matplotlib.use("agg")
import matplotlib.pyplot as plt

from kmeans_xp import KMeans, choose_k, metrics, plot
from kmeans_xp._runtime.arrays import to_host


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def blobs(n_features=2, n_rows=150):
    rng = np.random.default_rng(0)
    return rng.normal(0, 6, (3, n_features))[np.arange(n_rows) % 3] + rng.normal(
        size=(n_rows, n_features)
    )


def with_history(X, **options):
    return KMeans(3, init=X[[0, 3, 6]], history=True, tol=0, **options).fit(X)


def points(ax):
    """The rows: the first scatter in the picture."""
    return next(c for c in ax.collections if c.get_zorder() == 2)


def assert_coloured_by(ax, labels):
    _, colours = np.unique(points(ax).get_facecolors(), axis=0, return_inverse=True)
    assert adjusted_rand_score(labels, colours) == 1


def assert_draws(X, table):
    model = KMeans(3, random_state=0).fit(table)
    ax = plt.gca()
    assert plot.clusters(model, table, ax=ax) is ax
    np.testing.assert_allclose(points(ax).get_offsets(), X, rtol=1e-6)
    assert_coloured_by(ax, to_host(model.labels_))
    assert [text.get_text() for text in ax.texts] == ["0", "1", "2"]


def test_clusters_on_any_backend(backend):
    assert_draws(blobs(), backend.array(blobs()))


@pytest.mark.parametrize("maker", ["pandas:DataFrame", "polars:DataFrame", "dask.array:from_array"])
def test_clusters_from_other_tables(maker):
    module, name = maker.split(":")
    assert_draws(blobs(), getattr(import_module(module), name)(blobs()))


def test_the_projection_is_pca_after_the_models_scaling():
    X = blobs(5) * [1, 1, 1, 1, 1e6]
    ax = plot.clusters(KMeans(3, scale="standard").fit(X), X)
    expected = PCA(2).fit_transform(X / X.std(axis=0))
    np.testing.assert_allclose(np.abs(points(ax).get_offsets()), np.abs(expected), atol=1e-8)


def test_a_wide_table_gets_its_principal_plane():
    X = blobs(300) * 1e100
    ax = plot.clusters(KMeans(3).fit(X), X)
    pca = PCA(2, svd_solver="full").fit(X)
    np.testing.assert_allclose(np.abs(points(ax).get_offsets()), np.abs(pca.transform(X)), 1e-6)
    assert f"{pca.explained_variance_ratio_[1]:.0%}" in ax.get_ylabel()


def test_thinning_keeps_a_rare_cluster():
    X = np.vstack([blobs(n_rows=30_000), [[900, 900]] * 3])
    ax = plot.clusters(KMeans(4, random_state=0).fit(X), X, max_points=300)
    shown = points(ax).get_offsets()
    assert 290 < len(shown) < 310
    assert (shown[:, 0] == 900).sum() == 3
    assert "of 30,003 rows" in ax.get_title()


@pytest.mark.parametrize(("metric", "order"), [("euclidean", 2), ("manhattan", 1)])
def test_boundaries_lie_between_centres_under_the_metric(metric, order):
    X = blobs()
    model = with_history(X, metric=metric)
    for step, centers in (None, model.cluster_centers_), (0, X[[0, 3, 6]]):
        ax = plot.boundaries(model, X, step)
        lines = [c for c in ax.collections if c.get_zorder() == 1]
        on_lines = np.vstack([path.vertices for line in lines for path in line.get_paths()])
        distances = np.sort(np.linalg.norm(on_lines[:, None] - centers, order, axis=2))
        assert len(on_lines) > 100
        assert np.abs(distances[:, 1] - distances[:, 0]).max() < 0.1


@pytest.mark.parametrize("k", [1, 3, 60])
def test_every_row_lies_in_a_region_of_its_own_colour(k):
    X = np.random.default_rng(0).random((300, 2))
    model = KMeans(k, init=X[:k], history=True).fit(X)
    ax = plot.step(model, X, 1)
    regions = next(c for c in ax.collections if c.get_zorder() == 0)
    inside = np.array([path.contains_points(X) for path in regions.get_paths()])
    same = regions.get_facecolors()[inside.argmax(axis=0), :3] == points(ax).get_facecolors()[:, :3]
    assert np.mean(same.all(axis=1) & (inside.sum(axis=0) == 1)) > 0.99


@pytest.mark.parametrize("n_features", [1, 4])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_other_widths(n_features, metric):
    X = blobs(n_features)
    model = KMeans(2, metric=metric, history=True, random_state=0).fit(X)
    for ax in plot.boundaries(model, X), plot.step(model, X, -1):
        assert_coloured_by(ax, model.labels_)


def test_a_step_shows_its_own_assignment_and_moves():
    X = blobs()
    model = with_history(X)
    ax = plot.step(model, X, 1)
    assert_coloured_by(ax, model.history_[1].predict(X))
    arrows = [text for text in ax.texts if not text.get_text()]
    np.testing.assert_allclose([arrow.xyann for arrow in arrows], X[[0, 3, 6]])
    np.testing.assert_allclose([arrow.xy for arrow in arrows], model.history_[1].centers)
    with pytest.raises(ValueError, match="no step 99"):
        plot.step(model, X, 99)
    with pytest.raises(ValueError, match="history=True"):
        plot.animate(KMeans(3).fit(X), X)


def test_the_animation_plays_and_saves(tmp_path):
    X = blobs()
    model = with_history(X)
    ax = plt.figure(dpi=40).gca()
    animation = plot.animate(model, X, ax=ax)
    animation.save(tmp_path / "fit.gif")
    with Image.open(tmp_path / "fit.gif") as gif:
        assert gif.n_frames == len(model.history_)
    animation.save(tmp_path / "fit.html")
    assert (tmp_path / "fit.html").read_text() == animation._repr_html_()
    assert animation._repr_html_().count("data:image/png") == len(model.history_)
    assert len(list(tmp_path.iterdir())) == 2
    last = plot.step(model, X, -1)
    assert len(ax.get_children()) == len(last.get_children())  # earlier frames left nothing


def test_sweep():
    sweep = choose_k(blobs(), range(1, 7), random_state=0)
    inertia, distortion, silhouette, *_ = plot.sweep(sweep)
    for ax, name in (inertia, "inertia"), (distortion, "distortion"):
        heights = [bar.get_height() for bar in ax.patches]
        np.testing.assert_allclose(heights, -np.diff(sweep.scores[name]))
    curve, chosen, vote = silhouette.lines
    np.testing.assert_array_equal(curve.get_ydata(), sweep.scores["silhouette"])
    assert chosen.get_xdata()[0] == sweep.best_k
    assert vote.get_xdata()[0] == sweep.votes["silhouette"]
    shared = plt.subplots(2, sharex=True, subplot_kw={"yscale": "log"})[1]
    assert len(plot.sweep(sweep, ax=shared)) == 2
    assert len(plot.sweep(sweep, ax=plt.figure().gca())) == 1
    with pytest.raises(ValueError, match="among"):
        plot.sweep(sweep, scores="elegance")


def test_silhouette():
    X, labels = blobs(), np.array(["a", "$b^$", "c"] * 50)
    ax = plot.silhouette(X, labels, metric="manhattan")
    ax.figure.canvas.draw()
    values = silhouette_samples(X, labels, metric="manhattan")
    assert ax.lines[-1].get_xdata()[0] == pytest.approx(values.mean())
    assert [tick.get_text() for tick in ax.get_yticklabels()] == ["$b^$", "a", "c"]
    widest = ax.collections[0].get_paths()[0].vertices[:, 0].max()
    assert widest == pytest.approx(values[1::3].max())


def test_names_are_plain_text():
    names = ["cost in $ ^ or $", r"$\bad$"]
    frame = pd.DataFrame(blobs(), columns=names)
    model = KMeans(3, scale="standard").fit(frame)
    scatter, heat_map = plot.boundaries(model, frame), plot.centers(model)
    for ax in scatter, heat_map:
        ax.figure.canvas.draw()  # as formulas, both names would fail to parse
    assert [scatter.get_xlabel(), scatter.get_ylabel()] == names
    assert [tick.get_text() for tick in heat_map.get_yticklabels()] == names
    expected = (model.cluster_centers_ - frame.mean().values) / frame.std(ddof=0).values
    np.testing.assert_allclose(heat_map.collections[0].get_array(), expected.T)


@pytest.mark.parametrize("font_size", [10, 16])
def test_no_label_is_cut_off(font_size):
    frame = pd.DataFrame(blobs() * 3e-5, columns=["W" * 50, "b"])
    model = KMeans(3, scale="standard", random_state=0).fit(frame)
    with plt.rc_context({"font.size": font_size}):
        for ax in (
            plot.clusters(KMeans(3).fit(frame.values), frame.values, max_points=100),
            plot.centers(model),
            plot.centers(KMeans(3).fit(frame)),
            plot.silhouette(frame, np.repeat(["a long name for a group", "b"], 75)),
        ):
            drawn, page = ax.figure.get_tightbbox(), ax.figure.bbox_inches
            assert page.contains(*drawn.min)
            assert page.contains(*drawn.max)


def test_a_wide_heat_map_shows_the_features_that_differ():
    X = np.random.default_rng(0).normal(size=(150, 60))
    X[:, [7, 50]] += 3 * blobs()
    ax = plot.centers(KMeans(3).fit(X), max_features=2)
    assert [tick.get_text() for tick in ax.get_yticklabels()] == ["column 7", "column 50"]


def test_outliers_do_not_squeeze_the_rest():
    X = np.vstack([blobs(4, 300), [[1e5, 0, 0, 0], [0, -1e4, 1e6, 0]]])
    frame = pd.DataFrame(X, columns=list("abcd"))
    ax = plot.clusters(KMeans(5, random_state=0).fit(frame), frame)
    spans = np.ptp(points(ax).get_offsets()[:300], axis=0)
    assert np.all(spans > 0.3 * np.ptp([ax.get_xlim(), ax.get_ylim()], axis=1))
    assert "2 far rows" in ax.get_title()
    assert all(ax.viewLim.contains(*text.get_position()) for text in ax.texts)
    leader = frame.columns[np.abs(PCA(1).fit(X[:300]).components_).argmax()]
    assert ax.get_xlabel().startswith(f"more {leader}")


def test_a_model_is_drawn_as_it_measures():
    X = np.exp(blobs()) * [1, 1e4]
    X[::9, 0] = np.nan
    model = KMeans(3, scale="log", missing="ignore", random_state=0).fit(X)
    ax = plot.clusters(model, X)
    assert ax.get_xscale() == "symlog"
    assert_coloured_by(ax, model.labels_)
    for ax in plot.silhouette(X, model), plot.silhouette(model, X):
        assert ax.lines[-1].get_xdata()[0] == pytest.approx(metrics.silhouette_score(X, model))


def test_the_ticks_of_a_narrow_sweep_do_not_collide():
    sweep = choose_k(blobs(), range(2, 5), random_state=0)
    for ks in np.array([2, 9, 16]), np.array([98, 105, 112]):
        ax = plt.figure(figsize=(2.5, 2)).gca()
        plot.sweep(replace(sweep, best_k=ks[1], scores=sweep.scores | {"k": ks}, votes={}), ax=ax)
        ax.figure.draw_without_rendering()
        boxes = [label.get_window_extent() for label in ax.get_xticklabels()]
        assert len(boxes) > 2
        assert all(left.x1 + 3 < right.x0 for left, right in pairwise(boxes))
