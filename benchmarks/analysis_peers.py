"""What `analysis.py` is timed against: plain scripts on the usual libraries."""

from functools import partial

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.animation import FuncAnimation
from sklearn import cluster, preprocessing
from sklearn import metrics as peer
from sklearn.decomposition import PCA
from sklearn.metrics import pairwise_distances_argmin, silhouette_samples

from kmeans_xp.plot._scores import centers_size

SAMPLE, KS = 400, range(2, 7)
SCORES = ["inertia", "silhouette", "calinski_harabasz"]


def plain_explanation(frame, model, statistic):
    """The figures of `explain`. The script is given the labels, which `explain` has to find."""
    labels, numbers = model.labels_, frame[list(model.feature_names_in_)]
    groups = numbers.groupby(labels)
    found = [groups.size(), groups.agg(statistic), numbers.agg(statistic)]
    means = found[1:] if statistic == "mean" else (groups.mean(), numbers.mean())
    found.append((means[0] - means[1]) / numbers.std())
    found += [
        frame[name].groupby(labels).value_counts(normalize=True)
        for name in frame.columns.difference(numbers.columns)
    ]
    costs = ((numbers - model.cluster_centers_[labels]) ** 2).sum(axis=1)
    return [*found, costs.groupby(labels).nsmallest(5)]


def plain_inertia(X, labels, metric="euclidean"):
    X, codes = np.asarray(X, float), np.unique(labels, return_inverse=True)[1]
    X = preprocessing.normalize(X) if metric == "cosine" else X
    clusters = np.split(X[np.argsort(codes)], np.cumsum(np.bincount(codes))[:-1])
    if metric == "manhattan":
        return sum(np.abs(rows - np.median(rows, axis=0)).sum() for rows in clusters)
    if metric == "cosine":
        return sum(len(rows) - np.linalg.norm(rows.sum(axis=0)) for rows in clusters)
    return sum(len(rows) * rows.var(axis=0).sum() for rows in clusters)


def plain_distortion(X, centers, metric):
    return peer.pairwise_distances_argmin_min(X, centers, metric=metric)[1].mean()


def plain_estimate(X, labels, metric):
    """The silhouettes of a sample against all rows. scikit-learn's stay within the sample.

    Like ours, the sample has room for two rows of each cluster.
    """
    _, codes, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    X, order, own = np.asarray(X), np.argsort(codes), codes[: max(SAMPLE, 2 * len(sizes))]
    pairs = peer.pairwise_distances(X[: len(own)], X[order], metric=metric)
    means = np.add.reduceat(pairs, np.cumsum(sizes) - sizes, axis=1) / sizes
    cells = np.arange(len(own)), own
    within, means[cells] = means[cells] * sizes[own] / np.maximum(sizes[own] - 1, 1), np.inf
    return np.mean((means.min(axis=1) - within) / np.maximum(means.min(axis=1), within))


def plain_purity(truth, labels):
    counts = peer.cluster.contingency_matrix(truth, labels, sparse=True)
    return counts.max(axis=0).sum() / len(truth)


def plain_sweep(X, metric):
    for k in KS:
        labels = cluster.KMeans(k, random_state=0).fit_predict(X)
        peer.silhouette_score(X, labels, metric=metric)
        peer.calinski_harabasz_score(X, labels), peer.davies_bouldin_score(X, labels)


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
        for (row, column), value in np.ndenumerate(centers[shown]):
            ax.text(column, row, f"{value:.2f}", ha="center", va="center", size=8)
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
