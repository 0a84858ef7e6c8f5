"""Manhattan beside a SciPy and NumPy loop, and cosine beside our own Euclidean."""

import warnings
from functools import partial

import numpy as np
from scipy.spatial.distance import cdist

import kmeans_xp
from benchmarks.cases import cases
from benchmarks.harness import Targets, parser, print_heading, print_row, race

MAX_ITER = 10


def plain_k_medians(X, centers):
    labels = None
    for _ in range(MAX_ITER):
        before, labels = labels, cdist(X, centers, "cityblock").argmin(axis=1)
        if np.array_equal(before, labels):
            return centers, labels
        centers = np.array([np.median(X[labels == j], axis=0) for j in range(len(centers))])
    return centers, cdist(X, centers, "cityblock").argmin(axis=1)


def fit(X, start, metric, max_iter):
    return kmeans_xp.KMeans(len(start), metric=metric, init=start, tol=0, max_iter=max_iter).fit(X)


def main():
    options, targets = parser(__doc__).parse_args(), Targets()
    warnings.simplefilter("ignore")
    print_heading(
        "Case", "Manhattan (s)", "SciPy loop", "Lead", "Same", "Cosine / Euclidean per step"
    )
    leads, ratios, n_different = [], [], 0
    for case in cases(options.data, options.only):
        if not case.is_large:
            continue
        X, start = case.X, case.start()
        fit(X[:20_000], start, "manhattan", 2)
        contenders = {
            "ours": partial(fit, X, start, "manhattan", MAX_ITER),
            "plain": partial(plain_k_medians, X, start),
        }
        seconds, found = race(contenders, 1)
        same = np.array_equal(found["ours"].labels_, found["plain"][1])
        same = same and np.allclose(found["ours"].cluster_centers_, found["plain"][0])
        leads.append(seconds["plain"] / seconds["ours"])
        n_different += not same
        if not X.any(axis=1).all():  # Rows of zeros have no direction.
            X, start = X + 1, start + 1
        contenders = {name: partial(fit, X, start, name, 50) for name in ("cosine", "euclidean")}
        whole, models = race(contenders, options.repeats)
        cosine, euclidean = (whole[name] / models[name].n_iter_ for name in contenders)
        ratios.append(cosine / euclidean)
        print_row(case.name, *seconds.values(), leads[-1], same, ratios[-1])
    targets.at_least("Manhattan: least lead", min(leads), 5)
    targets.at_most("Manhattan: cases with another result", n_different, 0)
    targets.at_most("cosine: worst time per step over Euclidean", max(ratios), 1.3)
    targets.finish()


if __name__ == "__main__":
    main()
