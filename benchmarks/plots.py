"""Each plot, drawn and saved, beside a plain matplotlib and scikit-learn script.

Both sides start from a fitted model or a finished sweep. The script draws a sample of as many
rows as we do, with matplotlib's default margins. Drawing every row would take it far longer.
"""

import tempfile
import warnings
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.animation import FuncAnimation
from sklearn.cluster import KMeans as PeerKMeans
from sklearn.decomposition import PCA
from sklearn.metrics import pairwise_distances_argmin, silhouette_samples

from benchmarks import cases, harness
from kmeans_xp import KMeans, choose_k, plot
from kmeans_xp.exceptions import ConvergenceWarning
from kmeans_xp.plot._scores import centers_size

# rows, columns, k
SHAPES = {
    "small": (150, 2, 3),
    "tall": (1_500_000, 2, 12),
    "wide": (20_000, 600, 9),
    "many": (100_000, 10, 300),
}
STEPS = 5
SILHOUETTE_ROWS = 8_000  # the script needs all pairs
SCORES = ["inertia", "silhouette", "calinski_harabasz"]


def make_case(n_rows, n_features, k):
    X = cases.blobs(n_rows, n_features, "float64", k, 4)
    model = KMeans(k, init=X[:k], max_iter=STEPS, history=True).fit(X)
    centers = model.cluster_centers_
    peer = PeerKMeans(k, init=centers, max_iter=1).fit(centers)
    part = X[:SILHOUETTE_ROWS], model.labels_[:SILHOUETTE_ROWS]
    return SimpleNamespace(X=X, model=model, peer=peer, part=part)


def flatten(X, n_points=10_000):
    """A sample of the rows, and the ways to its plane and back."""
    rows = X[np.random.default_rng(0).choice(len(X), min(len(X), n_points), replace=False)]
    if X.shape[1] == 2:
        return rows, np.asarray, np.asarray
    pca = PCA(2).fit(rows)
    return rows, pca.transform, pca.inverse_transform


def scatter(ax, points, labels, centers):
    ax.scatter(*points.T, c=labels, s=6, cmap="tab20", alpha=0.7, linewidths=0)
    ax.scatter(*centers.T, c="black", marker="x")
    ax.set(title="Clusters", xlabel="x", ylabel="y")


def regions(ax, lift, centers, filled):
    xs, ys = np.meshgrid(np.linspace(*ax.get_xlim(), 300), np.linspace(*ax.get_ylim(), 300))
    grid = lift(np.column_stack([xs.ravel(), ys.ravel()]))
    labels = pairwise_distances_argmin(grid, centers).reshape(xs.shape)
    if filled:
        extent = (*ax.get_xlim(), *ax.get_ylim())
        ax.imshow(labels, extent=extent, origin="lower", aspect="auto", alpha=0.15, cmap="tab20")
    if len(centers) <= 40:
        ax.contour(xs, ys, labels, np.arange(len(centers)) + 0.5, colors="black", linewidths=0.8)


def script_clusters(case, boundaries=False):
    rows, project, lift = flatten(case.X)
    ax, centers = plt.subplots()[1], case.peer.cluster_centers_
    scatter(ax, project(rows), case.peer.predict(rows), project(centers))
    if boundaries:
        regions(ax, lift, centers, filled=True)
    return ax


def script_step(case, ax, view, i):
    rows, project, lift = view
    before, now = (case.model.history_[j].centers for j in (max(i - 1, 0), i))
    ax.clear()
    scatter(ax, project(rows), pairwise_distances_argmin(rows, now), project(now))
    ax.scatter(*project(before).T, facecolors="white", edgecolors="black")
    moves = project(now) - project(before)
    ax.quiver(*project(before).T, *moves.T, angles="xy", scale_units="xy", scale=1)
    if rows.shape[1] == 2:
        regions(ax, lift, now, filled=True)
        regions(ax, lift, before, filled=False)
    return ax


def script_animate(case):
    figure, ax = plt.subplots()
    draw = partial(script_step, case, ax, flatten(case.X, 3_000))
    return FuncAnimation(figure, draw, len(case.model.history_), interval=700)


def script_silhouette(X, labels):
    values, ax, top = silhouette_samples(X, labels), plt.subplots()[1], 0
    for label in np.unique(labels):
        members = np.sort(values[labels == label])
        ax.fill_betweenx(top + np.arange(len(members)), members)
        top += len(members) + 10
    ax.axvline(values.mean())
    ax.set(title="Silhouette", xlabel="silhouette", ylabel="cluster")
    return ax


def script_centers(case):
    centers = case.peer.cluster_centers_.T
    shown = np.sort(np.argsort(-np.ptp(centers, axis=1))[:40])
    figure, ax = plt.subplots(figsize=centers_size(*centers.shape))
    figure.colorbar(ax.imshow(centers[shown], cmap="RdBu_r", aspect="auto"), label="centre")
    if centers.shape[1] <= 20:
        for (row, cluster), value in np.ndenumerate(centers[shown]):
            ax.text(cluster, row, f"{value:.2f}", ha="center", va="center", size=8)
    ax.set_yticks(range(len(shown)), [f"column {j}" for j in shown])
    ax.set(title="Centres", xlabel="cluster")
    return ax


def script_sweep(sweep):
    axes, ks = plt.subplots(1, 3, figsize=(12.6, 3.2))[1], sweep.scores["k"]
    for ax, name in zip(axes, SCORES, strict=True):
        ax.plot(ks, sweep.scores[name], marker="o")
        ax.axvline(sweep.best_k, label="chosen")
        ax.set(title=name, xlabel="k", xticks=ks)
    axes[0].bar(ks[1:], -np.diff(sweep.scores["inertia"]), label="fall")
    axes[0].legend()
    return axes


def drawings(case):
    """Each plot's name, our call and the script's."""
    X, model = case.X, case.model
    yield "clusters", partial(plot.clusters, model, X), partial(script_clusters, case)
    yield "boundaries", partial(plot.boundaries, model, X), partial(script_clusters, case, True)
    yield (
        "step",
        partial(plot.step, model, X, 1),
        lambda: script_step(case, plt.subplots()[1], flatten(X), 1),
    )
    yield "animate", partial(plot.animate, model, X), partial(script_animate, case)
    yield "silhouette", partial(plot.silhouette, *case.part), partial(script_silhouette, *case.part)
    yield "centers", partial(plot.centers, model), partial(script_centers, case)
    if len(X) < 1000:  # the picture is the same for any table
        sweep = choose_k(X, range(2, 11), random_state=0)
        yield "sweep", partial(plot.sweep, sweep, scores=SCORES), partial(script_sweep, sweep)


def save(draw):
    with tempfile.TemporaryDirectory() as folder:
        if isinstance(drawn := draw(), FuncAnimation):
            drawn.save(Path(folder, "plot.gif"), writer="pillow")
        else:
            plt.savefig(Path(folder, "plot.png"))
    plt.close("all")


if __name__ == "__main__":
    options, targets, ratios = harness.parser(__doc__), harness.Targets(), []
    options.set_defaults(repeats=2)
    arguments = options.parse_args()
    plt.switch_backend("agg")
    warnings.simplefilter("ignore", ConvergenceWarning)  # the fits are cut short on purpose
    harness.print_heading("plot", "rows x columns, k", "ours, s", "script, s", "speed-up")
    for name in arguments.only or SHAPES:
        for title, ours, script in drawings(make_case(*SHAPES[name])):
            contenders = {"ours": partial(save, ours), "script": partial(save, script)}
            seconds = harness.race(contenders, arguments.repeats)[0]
            ratios.append(seconds["script"] / seconds["ours"])
            shape = "{:,} x {}, {}".format(*SHAPES[name])
            harness.print_row(title, shape, *seconds.values(), ratios[-1])
    targets.at_least("speed-up, geometric mean", harness.geometric_mean(ratios), 2)
    targets.at_least("speed-up, least", min(ratios), 1)
    targets.finish()
