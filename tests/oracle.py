"""Naive float64 k-means that leaves out NaN cells, and tables to try it on."""

import numpy as np


def blobs(n_rows, n_features, n_blobs, seed=0, spread=3.0, dtype=np.float64):
    random = np.random.default_rng(seed)
    means = random.normal(scale=spread, size=(n_blobs, n_features))
    noise = random.normal(size=(n_rows, n_features))
    return (means[random.integers(n_blobs, size=n_rows)] + noise).astype(dtype)


def with_gaps(X, share=0.2, seed=0):
    """A copy with NaN in about this share of the cells, but in no whole row."""
    random = np.random.default_rng(seed)
    gaps = random.random(X.shape) < share
    gaps[np.arange(len(X)), random.integers(X.shape[1], size=len(X))] = False
    return np.where(gaps, np.nan, X)


def unit(points):
    return points / np.sqrt(np.vecdot(points, points))[:, None]


def costs(X, centers, metric="euclidean"):
    """What each row would add to the inertia at each centre."""
    X, centers = np.asarray(X, np.float64), np.asarray(centers, np.float64)
    if metric == "cosine":
        return costs(unit(X), unit(centers)) / 2
    differences = np.nan_to_num(X[:, None, :] - centers)
    return (np.abs(differences) if metric == "manhattan" else differences**2).sum(axis=2)


def distances(X, centers, metric="euclidean"):
    found = costs(X, centers, metric)
    return np.sqrt(found) if metric == "euclidean" else found


def labels(X, centers, metric="euclidean"):
    return costs(X, centers, metric).argmin(axis=1)


def inertia(X, centers, metric="euclidean", weights=None):
    least = costs(X, centers, metric).min(axis=1)
    return float(least.sum() if weights is None else least @ weights)


def median(column, weights):
    order = np.argsort(column)
    values, running = column[order], np.cumsum(weights[order])
    half = running[-1] / 2
    return (values[running >= half][0] + values[running > half][0]) / 2


def center(X, weights, metric, before=None):
    """A column with no value keeps its coordinate from `before`."""
    if metric == "cosine":
        mean = np.average(unit(X), axis=0, weights=weights)
        return mean / np.linalg.norm(mean)
    middle = median if metric == "manhattan" else lambda x, w: np.average(x, weights=w)
    has = ~np.isnan(X.T) & (weights > 0)
    return np.array(
        [middle(X[h, j], weights[h]) if h.any() else before[j] for j, h in enumerate(has)]
    )


def lloyd(X, start, metric="euclidean", weights=None, max_iter=300):
    """The final centres, rounded to the type of X at each step. No cluster may run empty."""
    dtype, X = X.dtype, X.astype(np.float64)
    weights = np.ones(len(X)) if weights is None else np.asarray(weights, np.float64)
    centers, before = np.asarray(start, dtype), None
    for _ in range(max_iter):
        found = labels(X, centers, metric)
        if np.array_equal(found, before):
            break
        members = [found == cluster for cluster in range(len(centers))]
        moved = [center(X[m], weights[m], metric, c) for m, c in zip(members, centers, strict=True)]
        centers, before = np.array(moved, dtype), found
    return centers
