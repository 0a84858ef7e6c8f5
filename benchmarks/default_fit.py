"""The default fit: its inertia against known optima, and its speed beside the peers' defaults.

`--only` takes the names of parts or of large cases. Without `--full`, the dearest tables are left
out or get fewer seeds.
"""

import csv
import statistics
import warnings
from functools import partial
from itertools import cycle, islice

import numpy as np
import sklearn.cluster

import kmeans_xp
from benchmarks.cases import REAL_SETS, TOKEN_TABLES, cases, read_set, token_table
from benchmarks.harness import (
    Targets,
    geometric_mean,
    import_faiss,
    inertia,
    inertia_at,
    parser,
    print_heading,
    print_row,
    race,
    timed,
)
from kmeans_xp import KMeans

N_SEEDS = 10
METRICS = "euclidean", "manhattan", "cosine"
LABELLED = "s1", "s3", "a1", "a3", "unbalance", "birch1"
# rows, features, k, and the largest group's size over the smallest's
BLOBS = [
    (20_000, 2, 20, 100),
    (20_000, 768, 100, 1),
    (100_000, 128, 256, 1),
    (60_000, 32, 300, 100),
    (60_000, 16, 500, 1),
    (3_000, 3_072, 20, 30),
    (60_000, 2, 2_000, 10),
]
MORE_BLOBS = [(300_000, 32, 100, 1_000), (60_000, 64, 2_000, 30), (10_000, 3_072, 200, 1)]
BATCH = 1024


def separate_blobs(n_rows, n_features, k, imbalance):
    """Unit noise about centres drawn from 5 N(0, 1); in a plane, about points of a wide grid."""
    random = np.random.default_rng(0)
    centers = 5 * random.standard_normal((k, n_features))
    if n_features == 2:
        side = int(np.sqrt(2 * k)) + 1
        cells = np.c_[np.divmod(random.choice(side**2, k, replace=False), side)]
        centers = 20 * (cells + 1) + random.uniform(-2.5, 2.5, (k, 2))
    shares = imbalance ** random.random(k)
    sizes = np.maximum(2, np.round(n_rows * shares / shares.sum())).astype(int)
    truth = random.permutation(np.repeat(np.arange(k), sizes))
    X = random.standard_normal((len(truth), n_features), dtype=np.float32)
    X += centers.astype(np.float32)[truth]
    return X, truth


def true_inertia(X, truth, metric):
    total = 0.0
    for group in np.split(X[truth.argsort()], np.bincount(truth).cumsum()[:-1]):
        group = group.astype(float)
        if metric == "euclidean":
            total += np.square(group - group.mean(axis=0)).sum()
        elif metric == "manhattan":
            total += np.abs(group - np.median(group, axis=0)).sum()
        else:
            directions = group / np.linalg.norm(group, axis=1, keepdims=True)
            total += len(group) - np.linalg.norm(directions.sum(axis=0))
    return total


def over_seeds(X, k, n_seeds, library=kmeans_xp, **options):
    """The median seconds of a fit, and each seed's model."""
    models = [library.KMeans(k, random_state=seed, **options) for seed in range(n_seeds)]
    return statistics.median(timed(partial(model.fit, X))[0] for model in models), models


def blobs(options, targets):
    print_heading(
        *("Rows x d, k", "Largest / smallest", *(f"{metric} / truth" for metric in METRICS)),
        *("sklearn / truth", "ours (s)", "sklearn (s)", "Lead"),
    )
    worst, leads = [], []
    for n_rows, n_features, k, imbalance in BLOBS + MORE_BLOBS * options.full:
        X, truth = separate_blobs(n_rows, n_features, k, imbalance)
        ratios, seconds = [], {}
        for metric in METRICS:
            n_seeds = N_SEEDS if options.full or metric == "euclidean" else 2
            seconds[metric], models = over_seeds(X, k, n_seeds, metric=metric)
            ratios.append(max(m.inertia_ for m in models) / true_inertia(X, truth, metric))
        ours, (theirs, (peer,)) = seconds["euclidean"], over_seeds(X, k, 1, sklearn.cluster)
        worst.append(max(ratios))
        leads.append(theirs / ours)
        ratios.append(inertia(X, peer) / true_inertia(X, truth, "euclidean"))
        shape = f"{n_rows:,} x {n_features:,}, {k:,}"
        print_row(shape, imbalance, *(f"{ratio:.4f}" for ratio in ratios), ours, theirs, leads[-1])
    targets.at_most("blobs: worst inertia over the true partition's", max(worst), 1.01)
    targets.at_least("blobs: mean lead", geometric_mean(leads), 3)


def chosen_k(options, targets):
    print_heading("Rows x d", "Largest / smallest", "True k", "choose_k, over k - 2 to k + 2")
    n_wrong = 0
    for n_rows, n_features, k, imbalance in BLOBS if options.full else BLOBS[:4:3]:
        X, ks = separate_blobs(n_rows, n_features, k, imbalance)[0], range(k - 2, k + 3)
        seeds = range(3 if options.full else 1)
        found = [kmeans_xp.choose_k(X, ks, random_state=seed).best_k for seed in seeds]
        n_wrong += sum(each != k for each in found)
        print_row(f"{n_rows:,} x {n_features:,}", imbalance, k, ", ".join(map(str, found)))
    targets.at_most("choose_k: wrong answers", n_wrong, 0)


def best_known(options, targets):
    print_heading("Set", "k", "ours: % above", "worst seed", "ms", "sklearn, n_init=10: %", "ms")
    excesses = []
    for line in csv.DictReader((options.data / "best_known.csv").read_text().splitlines()):
        name, k, best = line["file"].partition(".")[0], int(line["k"]), float(line["inertia"])
        X = read_set(options.data, name)[0]
        ours, models = over_seeds(X, k, N_SEEDS)
        theirs, (peer,) = over_seeds(X, k, 1, sklearn.cluster, n_init=10)
        *above, peer_above = (100 * (inertia(X, model) / best - 1) for model in (*models, peer))
        excesses.append(above)
        cells = f"{np.mean(above):.2f}", f"{max(above):.2f}", round(1e3 * ours)
        print_row(name, k, *cells, f"{peer_above:.2f}", round(1e3 * theirs))
    targets.at_most("best known: mean % above", float(np.mean(excesses)), 0.15)
    targets.at_most("best known: % above on the worst seed", float(np.max(excesses)), 1.5)


def true_clusters(options, targets):
    """A miss is a true cluster that is the nearest of no centre, or the other way round."""
    misses = 0
    for name in LABELLED:
        X, truth = read_set(options.data, name)
        means = np.array([X[truth == label].mean(axis=0) for label in np.unique(truth)])
        for model in over_seeds(X, len(means), 20)[1]:
            apart = np.linalg.norm(means[:, None] - model.cluster_centers_, axis=2)
            misses += len(means) - min(len(set(apart.argmin(axis))) for axis in (0, 1))
    targets.at_most("true clusters missed, over 20 seeds", misses, 0)


def one_column(options, targets):
    import ckwrap
    import pandas as pd

    frame = pd.read_csv(options.data / "messy" / "CC GENERAL.csv").select_dtypes("number")
    columns = [frame[name].dropna().to_numpy(float, copy=True) for name in frame]
    print_heading("Each column of CC GENERAL, k", "Worst % above the optimum", "ms", "ckwrap, ms")
    worst, n_unordered = [], 0
    for k in (3, 5, 8, 20):
        above, seconds = [], []
        for column in (each for each in columns if len(np.unique(each)) > k):
            theirs, exact = timed(partial(ckwrap.ckmeans, column, k))
            ours, models = over_seeds(column[:, None], k, N_SEEDS)
            above += [100 * (model.inertia_ / exact.withinss.sum() - 1) for model in models]
            n_unordered += sum(np.any(np.diff(m.cluster_centers_[:, 0]) <= 0) for m in models)
            seconds.append((ours, theirs))
        worst.append(max(above))
        print_row(k, f"{worst[-1]:.4f}", *(1e3 * np.mean(seconds, axis=0)).tolist())
    targets.at_most("one column: % above the optimum on the worst seed", max(worst), 0.1)
    targets.at_most("one column: fits not numbered from low to high", n_unordered, 0)


def embeddings(options, targets):
    faiss = import_faiss()

    def faiss_default(X, k):
        model = faiss.Kmeans(X.shape[1], k, min_points_per_centroid=1)  # That only mutes a warning.
        model.train(X)
        return float(model.index.search(X, 1)[0].sum(dtype=float))

    print_heading("Table", "k", "ours (s)", "FAISS", "Lead", "Inertia / FAISS's", "/ ten steps'")
    leads, ratios = [], []
    for name in TOKEN_TABLES:
        X = token_table(name)
        for k in (256, 2_000):
            steps = KMeans(k, init="random", n_init=1, max_iter=10, random_state=0).fit(X)
            ours, models = over_seeds(X, k, N_SEEDS if options.full else 3 if k == 256 else 1)
            theirs, their_inertia = timed(partial(faiss_default, X, k))
            shares = max(m.inertia_ for m in models) / np.array([their_inertia, steps.inertia_])
            leads.append(theirs / ours)
            ratios.append(shares.max())
            print_row(name, k, ours, theirs, leads[-1], *(f"{share:.4f}" for share in shares))
    targets.at_most("embeddings: worst inertia over FAISS's or ten steps'", max(ratios), 1)
    targets.at_least("embeddings: mean lead", geometric_mean(leads), 3)


def large_tables(options, targets):
    import sklearnex.cluster

    libraries = {"ours": kmeans_xp, "sklearn": sklearn.cluster, "intelex": sklearnex.cluster}
    print_heading("Case", "ours (s)", "sklearn", "intelex", "Lead", "Inertia / sklearn's")
    leads, ratios = [], []
    for case in (case for case in cases(options.data, options.cases) if case.is_large):
        KMeans(case.k, random_state=0).fit(case.X)  # The kernels are now compiled.
        seconds, inertias = [], []
        for seed in range(5 if options.full or case.name in REAL_SETS else 1):
            models = {n: each.KMeans(case.k, random_state=seed) for n, each in libraries.items()}
            times, _ = race({name: partial(model.fit, case.X) for name, model in models.items()}, 1)
            seconds.append(list(times.values()))
            inertias.append([inertia(case.X, model) for model in models.values()])
        (ours, *theirs), found = np.mean(seconds, axis=0).tolist(), np.mean(inertias, axis=0)
        leads.append(min(theirs) / ours)
        ratios.append(found[0] / found[1])
        print_row(case.name, ours, *theirs, leads[-1], f"{ratios[-1]:.4f}")
    if leads:
        targets.at_least("large tables: mean lead", geometric_mean(leads), 6)
        targets.at_least("large tables: least lead", min(leads), 1)
        targets.at_most("large tables: worst inertia over scikit-learn's", max(ratios), 1.001)


def stream(model, X):
    """The table in batches, repeated to make at least 100 of them."""
    batches = [X[first : first + BATCH] for first in range(0, len(X), BATCH)]
    for batch in islice(cycle(batches), max(100, len(batches))):
        model.partial_fit(batch)


def minibatch(options, targets):
    kinds = kmeans_xp.MiniBatchKMeans, sklearn.cluster.MiniBatchKMeans
    methods = {"fit": lambda model, X: model.fit(X), "stream": stream}
    print_heading("MiniBatchKMeans", "fit: lead", "inertia / its", "stream: lead", "inertia / its")
    table = []
    for case in cases(options.data, options.cases):
        X, row = np.random.default_rng(0).permutation(case.X), []
        kinds[0](case.k, random_state=0).fit(X).partial_fit(X[:BATCH])
        for method in methods.values():
            found = []
            for seed in range(3 if options.full else 1):
                models = {kind: kind(case.k, random_state=seed) for kind in kinds}
                seconds = [timed(partial(method, model, X))[0] for model in models.values()]
                found.append(seconds + [inertia_at(X, m.cluster_centers_) for m in models.values()])
            ours, theirs, our_inertia, their_inertia = np.mean(found, axis=0).tolist()
            row += [theirs / ours, our_inertia / their_inertia]
        table.append(row)
        print_row(case.name, row[0], f"{row[1]:.4f}", row[2], f"{row[3]:.4f}")
    means = iter([geometric_mean(column) for column in zip(*table, strict=True)])
    for name in methods:
        targets.at_least(f"mini-batch {name}: mean lead", next(means), 2)
        targets.at_most(f"mini-batch {name}: mean inertia over scikit-learn's", next(means), 1)


NEEDING_DATA = best_known, true_clusters, one_column
PARTS = blobs, chosen_k, *NEEDING_DATA, embeddings, large_tables, minibatch


def main(arguments: list[str] | None = None):
    flags = parser(__doc__)
    flags.add_argument("--full", action="store_true", help="every table, and more seeds")
    options, targets = flags.parse_args(arguments), Targets()
    options.cases = [name for name in options.only if name not in (p.__name__ for p in PARTS)]
    asked = [part for part in PARTS if part.__name__ in options.only]
    warnings.simplefilter("ignore")
    for part in asked or ([large_tables, minibatch] if options.cases else PARTS):
        if options.data or part not in NEEDING_DATA:
            part(options, targets)
    targets.finish()


if __name__ == "__main__":
    main()
