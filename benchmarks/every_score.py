"""Every function of `metrics`, and `choose_k`, on inputs that no other benchmark uses.

The peer is scikit-learn, or plain NumPy where it has no such score. Silhouettes get a table's
first rows only, since the peer's time grows with their square, and so does `choose_k`, whose peer
is a loop of fits and three scores. Left out are the functions that add one line to a timed one.
"""

import warnings
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
from sklearn import cluster, preprocessing
from sklearn import metrics as peer

from benchmarks.harness import Targets, parser, print_heading, print_row
from benchmarks.leads import Leads
from kmeans_xp import choose_k, metrics

PAIRED_CELLS, MOST_PAIRED_ROWS, SAMPLE, KS = 1_000_000, 4000, 400, range(2, 7)


def labelled(n_rows=200_000, n_features=12, k=9):
    random = np.random.default_rng(0)
    centers, labels = 2 * random.normal(size=(k, n_features)), random.permutation(n_rows) % k
    return centers[labels] + random.normal(size=(n_rows, n_features)), labels, centers


def words(labels):
    return np.array([f"group {number}" for number in range(labels.max() + 1)])[labels]


def same(values):
    return values


# name -> (the sizes, what becomes of the table, what becomes of the labels)
CASES = {
    "150-rows": ((150, 4, 3), same, same),
    "1M-rows": ((1_000_000, 8, 10), same, same),
    "d=1": ((300_000, 1, 6), same, same),
    "d=1000": ((4000, 1000, 10), same, same),
    "k=2": ((200_000, 12, 2), same, same),
    "k=2000": ((50_000, 12, 2000), same, same),
    "float32": ((), lambda X: X.astype(np.float32), same),
    "int32": ((), lambda X: (100 * X).astype(np.int32), same),
    "fortran": ((), np.asfortranarray, same),
    "strings": ((), same, words),
    "pandas": ((), pd.DataFrame, lambda labels: pd.Series(words(labels))),
    "categories": ((), pd.DataFrame, lambda labels: pd.Series(words(labels), dtype="category")),
    "polars": ((), pl.DataFrame, lambda labels: pl.Series(words(labels))),
    "manhattan": ((), same, same),
    "cosine": ((), same, same),
}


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


def contenders(name):
    """Each score's call and the peer's. Those that take no metric run under the Euclidean only."""
    sizes, to_table, to_labels = CASES[name]
    metric = name if name in ("manhattan", "cosine") else "euclidean"
    X, labels, centers = labelled(*sizes)
    truth = to_labels(np.where(X[:, 0] > 0, labels, labels[::-1]))
    X, labels, centers = to_table(X), to_labels(labels), np.asarray(to_table(centers))
    n_paired = min(MOST_PAIRED_ROWS, PAIRED_CELLS // X.shape[1])
    few = X[:n_paired], labels[:n_paired]

    def pair(ours, theirs, *given, **options):
        return partial(ours, *given, **options), partial(theirs, *given, **options)

    estimate = partial(metrics.silhouette_estimate, sample_size=SAMPLE, random_state=0)
    sweep = partial(choose_k, ks=KS, random_state=0)
    calls = {
        "inertia": pair(metrics.inertia, plain_inertia, X, labels, metric=metric),
        "distortion": pair(metrics.distortion, plain_distortion, X, centers, metric=metric),
        "silhouette": pair(metrics.silhouette_score, peer.silhouette_score, *few, metric=metric),
        "estimate": pair(estimate, plain_estimate, *few, metric=metric),
        "choose_k": pair(sweep, plain_sweep, few[0], metric=metric),
    }
    if metric == "euclidean":
        calls |= {
            "CH": pair(metrics.calinski_harabasz_score, peer.calinski_harabasz_score, X, labels),
            "DB": pair(metrics.davies_bouldin_score, peer.davies_bouldin_score, X, labels),
        }
    if metric == "euclidean" and (sizes or to_labels is not same):
        calls |= {
            "Rand": pair(metrics.adjusted_rand_score, peer.adjusted_rand_score, truth, labels),
            "purity": pair(metrics.purity, plain_purity, truth, labels),
        }
    return calls


def main():
    arguments = parser(__doc__)
    arguments.set_defaults(repeats=2)
    options, targets = arguments.parse_args(), Targets()
    warnings.simplefilter("ignore")
    scores, leads = list(contenders("150-rows")), Leads(options.repeats)
    print_heading("The peer's time / ours", *scores)
    for name in options.only or CASES:
        calls = contenders(name)
        print_row(name, *(leads.of(*calls[score]) if score in calls else "" for score in scores))
    leads.report(targets)
    targets.finish()


if __name__ == "__main__":
    main()
