"""The default fit: its speed and inertia beside scikit-learn's, and against known optima."""

import csv
import warnings

import numpy as np
import sklearn.cluster
import sklearnex.cluster

import kmeans_xp
from benchmarks.cases import LARGE, cases, read_set
from benchmarks.harness import (
    Targets,
    geometric_mean,
    inertia,
    parser,
    print_heading,
    print_row,
    race,
)

SEEDS = range(5)
LABELLED = ("s1", "s3", "a1", "a3", "unbalance", "birch1")


def means_over_seeds(X, k, libraries, **peer_options):
    """Each library's mean seconds and mean inertia."""
    seconds, inertias = [], []
    for seed in SEEDS:
        models = {
            name: library.KMeans(k, random_state=seed, **({} if name == "ours" else peer_options))
            for name, library in libraries.items()
        }
        models["ours"].fit(X)  # Whatever kernels this seed needs are now compiled.
        times, _ = race({name: lambda m=model: m.fit(X) for name, model in models.items()}, 1)
        seconds.append(list(times.values()))
        inertias.append([inertia(X, model) for model in models.values()])
    return np.mean(seconds, axis=0).tolist(), np.mean(inertias, axis=0).tolist()


def large_tables(options, targets):
    libraries = {"ours": kmeans_xp, "sklearn": sklearn.cluster, "intelex": sklearnex.cluster}
    print_heading("Case", "ours (s)", "sklearn", "intelex", "Lead", "Inertia / sklearn's")
    leads, ratios = [], []
    for case in cases(options.data, options.only):
        if case.is_large:
            seconds, inertias = means_over_seeds(case.X, case.k, libraries)
            leads.append(min(seconds[1:]) / seconds[0])
            ratios.append(inertias[0] / inertias[1])
            print_row(case.name, *seconds, leads[-1], f"{ratios[-1]:.4f}")
    if leads:
        targets.at_least("mean lead", geometric_mean(leads), 5)
        targets.at_least("least lead", min(leads), 1)
        targets.at_most("worst inertia over scikit-learn's", max(ratios), 1.001)


def best_known(folder, targets):
    libraries = {"ours": kmeans_xp, "sklearn": sklearn.cluster}
    print_heading("Set", "k", "ours: % above", "ms", "sklearn, n_init=10: % above", "ms")
    excesses, shares = [], []
    for line in csv.DictReader((folder / "best_known.csv").read_text().splitlines()):
        name, k, best = line["file"].partition(".")[0], int(line["k"]), float(line["inertia"])
        X = read_set(folder, name)[0]
        (ours, theirs), inertias = means_over_seeds(X, k, libraries, n_init=10)
        above = [100 * (found / best - 1) for found in inertias]
        excesses.append(above[0])
        if len(X) < LARGE:
            shares.append(ours / max(theirs / 2, 0.03))
        print_row(
            name, k, f"{above[0]:.2f}", round(1e3 * ours), f"{above[1]:.2f}", round(1e3 * theirs)
        )
    targets.at_most("mean % above the best known", float(np.mean(excesses)), 0.3)
    targets.at_most("worst % above the best known", max(excesses), 1)
    targets.at_most("small sets: worst share of the time allowed", max(shares), 1)


def true_clusters(folder, targets):
    """A miss is a true cluster that is the nearest of no centre, or the other way round."""
    misses = 0
    for name in LABELLED:
        X, truth = read_set(folder, name)
        means = np.array([X[truth == label].mean(axis=0) for label in np.unique(truth)])
        for seed in range(20):
            centers = kmeans_xp.KMeans(len(means), random_state=seed).fit(X).cluster_centers_
            apart = np.linalg.norm(means[:, None] - centers, axis=2)
            misses += len(means) - min(len(set(apart.argmin(axis))) for axis in (0, 1))
    targets.at_most("true clusters missed, over 20 seeds", misses, 0)


def main():
    options, targets = parser(__doc__).parse_args(), Targets()
    warnings.simplefilter("ignore")
    large_tables(options, targets)
    if options.data and options.only in ([], ["known"]):
        best_known(options.data, targets)
        true_clusters(options.data, targets)
    targets.finish()


if __name__ == "__main__":
    main()
