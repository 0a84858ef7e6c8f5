"""Lloyd's algorithm from one start, `predict` and k-means++, beside the fastest peer."""

import sys
import warnings

import faiss
import numpy as np
import sklearn.cluster
import sklearnex.cluster
from onedal.cluster import kmeans_init
from scipy.spatial.distance import cdist

import kmeans_xp
from benchmarks.cases import cases
from benchmarks.harness import (
    Targets,
    geometric_mean,
    inertia,
    parser,
    print_heading,
    print_row,
    race,
)

PEERS = ("sklearn", "intelex", "faiss")
MAX_ITER = 50


def fit(library, case, start):
    return library.KMeans(case.k, init=start, n_init=1, tol=0, max_iter=MAX_ITER).fit(case.X)


def fit_portable(case, start):
    with kmeans_xp.config_context(kernels="portable"):
        return fit(kmeans_xp, case, start)


def fit_faiss(case, start):
    X = np.ascontiguousarray(case.X, np.float32)
    limits = {"min_points_per_centroid": 1, "max_points_per_centroid": len(X)}
    model = faiss.Kmeans(X.shape[1], case.k, niter=MAX_ITER, **limits)
    model.train(X, init_centroids=start.astype(np.float32))
    model.labels_, model.cluster_centers_ = model.assign(X)[1], model.centroids
    return model


def plain_labels(X, centers):
    for _ in range(MAX_ITER + 1):
        labels = cdist(X, centers, "sqeuclidean").argmin(axis=1)
        centers = np.array([X[labels == cluster].mean(axis=0) for cluster in range(len(centers))])
    return labels


def race_fits(case, repeats):
    start = case.start()
    contenders = {
        "ours": lambda: fit(kmeans_xp, case, start),
        "sklearn": lambda: fit(sklearn.cluster, case, start),
        "intelex": lambda: fit(sklearnex.cluster, case, start),
        "faiss": lambda: fit_faiss(case, start),
        "portable": lambda: fit_portable(case, start),
    }
    return race(contenders, repeats)


def race_predictions(case, models, repeats):
    calls = {name: models[name].predict for name in ("ours", "sklearn", "intelex")}
    calls["faiss"] = models["faiss"].assign
    return race({name: lambda call=call: call(case.X) for name, call in calls.items()}, repeats)[0]


def race_seedings(case, repeats):
    X, k = case.X, case.k
    contenders = {
        "ours": lambda: kmeans_xp.kmeans_plusplus(X, k, random_state=0),
        "sklearn": lambda: sklearn.cluster.kmeans_plusplus(X, k, random_state=0),
        "intelex": lambda: kmeans_init.KMeansInit(k, seed=0).compute(X),
    }
    return race(contenders, repeats)[0]


def lead(seconds):
    return min(seconds[name] for name in PEERS if name in seconds) / seconds["ours"]


def main():
    options = parser(__doc__).parse_args()
    warnings.simplefilter("ignore")
    targets, large = Targets(), []
    print_heading(
        *("Case", "Rows x d, k", "ours (s)", *PEERS, "Lead", "Inertia / sklearn's"),
        *("Portable / sklearn", "predict lead", "k-means++ lead"),
    )
    for case in cases(options.data, options.only):
        seconds, models = race_fits(case, options.repeats)
        found = {name: inertia(case.X, model) for name, model in models.items()}
        agreement = found["ours"] / found["sklearn"]
        gaps = {name: abs(found["ours"] / value - 1) for name, value in found.items()}
        targets.at_most(f"{case.name}: inertia's gap to the portable path", gaps["portable"], 1e-6)
        if differing := [f"{name} by {gaps[name]:.2%}" for name in PEERS if gaps[name] > 1e-3]:
            print(f"{case.name}: the inertia differs from {', '.join(differing)}", file=sys.stderr)
        if gaps["sklearn"] > 1e-3:
            # Peers break exact ties by rounding error, so a plain float64 loop is the judge.
            wrong = np.count_nonzero(models["ours"].labels_ != plain_labels(case.X, case.start()))
            targets.at_most(f"{case.name}: labels that differ from a plain loop's", wrong, 0)
        extras = ["", "", ""]
        if case.is_large:
            extras = [
                seconds["portable"] / seconds["sklearn"],
                lead(race_predictions(case, models, options.repeats)),
                lead(race_seedings(case, options.repeats)),
            ]
            large.append([lead(seconds), *extras])
        else:
            behind = 1000 * (seconds["ours"] - seconds["sklearn"])
            targets.at_most(f"{case.name}: ms behind scikit-learn", behind, 2)
        times = [seconds[name] for name in ("ours", *PEERS)]
        print_row(case.name, case.shape, *times, lead(seconds), f"{agreement:.6f}", *extras)
    if large:
        fits, portable, predictions, seedings = zip(*large, strict=True)
        for name, leads, worst, mean in [
            ("fit", fits, 2, 3),
            ("predict", predictions, 1, 1.5),
            ("k-means++", seedings, 1, 1.5),
        ]:
            targets.at_least(f"{name}: least lead", min(leads), worst)
            targets.at_least(f"{name}: mean lead", geometric_mean(leads), mean)
        targets.at_most("portable: mean time over scikit-learn's", geometric_mean(portable), 2.5)
    targets.finish()


if __name__ == "__main__":
    main()
