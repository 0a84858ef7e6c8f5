"""`KMeans` on a CPU: each call, input and metric, beside the fastest peer that offers it.

A lead is the peer's time over ours. `--only` takes the names of parts and of cases.
"""

import os
import subprocess
import sys
import tempfile
import tracemalloc
import warnings
from functools import cache, partial
from importlib.util import find_spec

import numpy as np
import pandas as pd
import polars as pl
import sklearn.cluster
from scipy.spatial.distance import cdist
from sklearn import metrics
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer, StandardScaler

import kmeans_xp
from benchmarks.cases import TOKEN_TABLES, Case, blobs, cases, token_table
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

MAX_ITER, BATCH = 50, 4096
# Up to so many cells, a call may lag by so many seconds, and a default fit may take so many.
SMALL, MAY_LAG, DEFAULT_FIT = 50_000, 0.002, 0.03
ONLY_IN_FULL = "int32", "pandas-mixed", "polars", "torch", "sorted", "k=4096", "20M-rows", "memory"


@cache
def base():
    return blobs(250_000, 20, "float64", 12, 1.2)


def named(X):
    return pd.DataFrame(X).add_prefix("c")


def tensor(X):
    import torch

    return torch.from_numpy(X)


RANDOM = np.random.default_rng(0)
# Each makes a table and its k. No rule was tuned on them.
TABLES = {
    "float64": lambda: (base(), 12),
    "float32": lambda: (base().astype(np.float32), 12),
    "int32": lambda: ((base() * 100).astype(np.int32), 12),
    "uint8": lambda: (np.clip(base() * 20 + 128, 0, 255).astype(np.uint8), 12),
    "fortran": lambda: (np.asfortranarray(base()), 12),
    "weights": lambda: (base(), 12),
    "pandas": lambda: (named(base()), 12),
    "pandas-mixed": lambda: (named(base() * 9).astype({"c0": int, "c7": "float32"}), 12),
    "polars": lambda: (pl.from_pandas(named(base())), 12),
    "torch": lambda: (tensor(base()), 12),
    "heavy-tails": lambda: (RANDOM.standard_t(1.5, (200_000, 8)), 15),
    "duplicates": lambda: (RANDOM.integers(0, 4, (400_000, 4)).astype(float), 20),
    "sorted": lambda: (base()[np.argsort(base()[:, 0])], 12),
    "d=1": lambda: (blobs(1_000_000, 1, "float64", 6, 6), 6),
    "d=1000": lambda: (blobs(20_000, 1000, "float32", 10, 0.2), 10),
    "d=200": lambda: (blobs(60_000, 200, "float32", 30, 0.3), 40),
    "k=2": lambda: (blobs(1_000_000, 10, "float64", 2, 1), 2),
    "k=4096": lambda: (blobs(60_000, 16, "float32", 500, 2), 4096),
    "20M-rows": lambda: (blobs(20_000_000, 4, "float32", 8, 4), 8),
    "5000-rows": lambda: (blobs(5_000, 10, "float64", 6, 1.5), 6),
    "150-rows": lambda: (blobs(150, 4, "float64", 3, 2), 3),
}
CALLS = "fit", "fit from a start", "predict", "one row", "transform", "score", "partial_fit"


def lead(options, ours, **peers):
    seconds = race({"ours": ours, **peers}, options.repeats)[0]
    return min(seconds[name] for name in peers) / seconds["ours"]


def check_leads(targets, name, leads, least=1, mean=3):
    if leads:
        targets.at_least(f"{name}: least lead", min(leads), least)
        targets.at_least(f"{name}: mean lead", geometric_mean(leads), mean)


def fit_from(library, X, start, max_iter=MAX_ITER, **options):
    model = library.KMeans(len(start), init=start, n_init=1, tol=0, max_iter=max_iter, **options)
    return model.fit(X)


def fit_portable(X, start):
    with kmeans_xp.config_context(kernels="portable"):
        return fit_from(kmeans_xp, X, start)


def fit_faiss(case, start, n_steps):
    X = np.ascontiguousarray(case.X, np.float32)
    limits = {"min_points_per_centroid": 1, "max_points_per_centroid": len(X)}
    model = import_faiss().Kmeans(X.shape[1], case.k, niter=n_steps, **limits)
    model.train(X, init_centroids=start.astype(np.float32))
    model.labels_, model.cluster_centers_ = model.assign(X)[1], model.centroids
    return model


def seeding_cost(library, case):
    """The inertia at the seeds of k-means++. It varies with the draw, so this is a mean of many."""
    n_draws = max(2, min(40, 10**9 // (case.X.size * case.k)))
    draws = (library.kmeans_plusplus(case.X, case.k, random_state=seed) for seed in range(n_draws))
    return np.mean([inertia_at(case.X, centers) for centers, _ in draws])


def same_start(options, targets):
    """Fifty steps, `predict` and k-means++, beside scikit-learn, FAISS and Intel's extension.

    FAISS's fifty steps take the longest, and so are timed only in a full run.
    """
    libraries, seeders = {"sklearn": sklearn.cluster}, {"sklearn": sklearn.cluster.kmeans_plusplus}
    if find_spec("sklearnex"):  # It exists only for x86.
        from onedal.cluster.kmeans_init import KMeansInit
        from sklearnex import cluster

        libraries["intelex"] = cluster
        seeders["intelex"] = lambda X, k, random_state: KMeansInit(k, seed=0).compute(X)
    headings = "Lead", "Inertia / sklearn's", "predict lead", "k-means++ lead"
    headings += ("Its cost / sklearn's",)
    print_heading(
        "Case", "Rows x d, k", "ours (s)", *libraries, *["faiss"] * options.full, *headings
    )
    large = []
    for case in cases(options.data, options.cases):
        X, start = case.X, case.start()
        contenders = {"ours": kmeans_xp, **libraries}
        fits = {name: partial(fit_from, each, X, start) for name, each in contenders.items()}
        if options.full:
            fits["faiss"] = partial(fit_faiss, case, start, MAX_ITER)
        seconds, models = race(fits, options.repeats)
        ours, *theirs = seconds.values()
        found, extras = inertia(X, models["ours"]), ["", "", ""]
        if options.full:
            gap = abs(found / inertia(X, fit_portable(X, start)) - 1)
            targets.at_most(f"{case.name}: inertia's gap to the portable path", gap, 1e-6)
        if case.is_large:
            labellers = {name: partial(models[name].predict, X) for name in contenders}
            seedings = {"ours": kmeans_xp.kmeans_plusplus, **seeders}
            draws = {name: partial(f, X, case.k, random_state=0) for name, f in seedings.items()}
            extras = [
                lead(options, **labellers, faiss=partial(fit_faiss(case, start, 0).assign, X)),
                lead(options, **draws),
                seeding_cost(kmeans_xp, case) / seeding_cost(sklearn.cluster, case),
            ]
            large.append([min(theirs) / ours, *extras])
        else:
            targets.at_most(f"{case.name}: seconds behind", ours - seconds["sklearn"], MAY_LAG)
        agreement = f"{found / inertia(X, models['sklearn']):.6f}"
        print_row(case.name, case.shape, ours, *theirs, min(theirs) / ours, agreement, *extras)
    for column, (name, least, mean) in enumerate(
        [("fit", 2, 3), ("predict", 1, 1.5), ("k-means++", 1, 1.5)]
    ):
        check_leads(targets, name, [row[column] for row in large], least, mean)
    if large:
        targets.at_most(
            "k-means++: mean cost over sklearn's", geometric_mean(r[3] for r in large), 1
        )


def fit_superkmeans(X, k):
    from superkmeans import SuperKMeans

    every_row = {"sampling_fraction": 1.0, "max_points_per_cluster": len(X)}
    model = SuperKMeans(k, X.shape[1], hierarchical=False, early_termination=False, **every_row)
    model.cluster_centers_ = model.train(X)
    model.labels_ = model.assign_training_points(X, model.cluster_centers_)
    return model


def embeddings(options, targets):
    """Ten steps from random rows, and then labels."""
    print_heading("Tokens", "Rows x d, k", "ours (s)", "SuperKMeans", "Lead", "Inertia / its")
    leads = []
    for name in TOKEN_TABLES:
        X = token_table(name)
        for case in (Case(name, X, 256), Case(name, X, 2000)):
            contenders = {
                "ours": partial(fit_from, kmeans_xp, X, case.start(), max_iter=10),
                "peer": partial(fit_superkmeans, X, case.k),
            }
            seconds, models = race(contenders, options.repeats)
            leads.append(seconds["peer"] / seconds["ours"])
            quality = inertia(X, models["ours"]) / inertia(X, models["peer"])
            print_row(name, case.shape, *seconds.values(), leads[-1], f"{quality:.4f}")
    check_leads(targets, "embeddings", leads, mean=1.5)


def calls_of(library, X, k, weights):
    start = np.asarray(X[:: len(X) // k][:k], float) + np.arange(k)[:, None] * 1e-3
    default = library.KMeans(k, random_state=0)
    model = library.KMeans(k, init=start, n_init=1, tol=0, max_iter=20)
    stream = library.MiniBatchKMeans(k, init=start, n_init=1, random_state=0)
    row, batch = X[:1], slice(max(BATCH, 2 * k))
    rows, batch_weights = X[batch], None if weights is None else weights[batch]
    return [
        lambda: default.fit(X, sample_weight=weights),
        lambda: model.fit(X, sample_weight=weights),
        lambda: model.predict(X),
        lambda: model.predict(row),
        lambda: model.transform(X).shape,
        lambda: model.score(X, sample_weight=weights),
        lambda: stream.partial_fit(rows, sample_weight=batch_weights),
    ]


def every_call(options, targets):
    print_heading("Lead over scikit-learn", *CALLS)
    leads, lags = [], []
    for name in filter(options.wants, TABLES):
        if name == "torch" and not find_spec(name):
            continue
        X, k = TABLES[name]()
        weights = RANDOM.random(len(X)) if name == "weights" else None
        sides = (calls_of(side, X, k, weights) for side in (kmeans_xp, sklearn.cluster))
        row = []
        for call, ours, theirs in zip(CALLS, *sides, strict=True):
            seconds = race({"ours": ours, "theirs": theirs}, options.repeats)[0]
            row.append(seconds["theirs"] / seconds["ours"])
            if len(X) * X.shape[1] > SMALL:
                leads.append(row[-1])
            else:
                allowed = DEFAULT_FIT if call == "fit" else seconds["theirs"] + MAY_LAG
                lags.append(seconds["ours"] / allowed)
        print_row(name, *row)
    check_leads(targets, "every call", leads)
    if lags:
        targets.at_most("small tables: worst share of the time allowed", max(lags), 1)


def plain_k_medians(X, centers, max_iter):
    for _ in range(max_iter):
        labels = cdist(X, centers, "cityblock").argmin(axis=1)
        centers = np.array([np.median(X[labels == j], axis=0) for j in range(len(centers))])
    return cdist(X, centers, "cityblock").argmin(axis=1)


def other_geometries(options, targets):
    """The peers are what users assemble from scikit-learn and SciPy."""
    X, k = base(), 12
    cosine, manhattan, scaled = (
        kmeans_xp.KMeans(k, random_state=0, **chosen).fit(X)
        for chosen in ({"metric": "cosine"}, {"metric": "manhattan"}, {"scale": "standard"})
    )
    on_sphere, standard = (
        make_pipeline(step, sklearn.cluster.KMeans(k, random_state=0))
        for step in (Normalizer(), StandardScaler())
    )
    calls = {
        "scaled fit": (partial(scaled.fit, X), partial(standard.fit, X)),
        "scaled predict": (partial(scaled.predict, X), partial(standard.predict, X)),
        "cosine fit": (partial(cosine.fit, X), partial(on_sphere.fit, X)),
        "manhattan, ten steps": (
            partial(fit_from, kmeans_xp, X, X[:k], 10, metric="manhattan"),
            partial(plain_k_medians, X, X[:k], 10),
        ),
    }
    for model in (cosine, manhattan):
        for method, peer in [
            ("predict", metrics.pairwise_distances_argmin),
            ("transform", metrics.pairwise_distances),
            ("score", metrics.pairwise_distances_argmin_min),
        ]:
            theirs = partial(peer, X, model.cluster_centers_, metric=model.metric)
            calls[f"{model.metric} {method}"] = partial(getattr(model, method), X), theirs
    vectors = blobs(4000, 384, "float32", 1, 0)
    ours = fit_from(kmeans_xp, vectors, vectors[:2000], 1, metric="cosine")
    theirs = fit_from(sklearn.cluster, vectors, vectors[:2000], 1)
    for n_rows in (1, 10, 100):
        pair = [partial(model.predict, vectors[-n_rows:]) for model in (ours, theirs)]
        calls[f"cosine predict, {n_rows} x 384, k = 2,000"] = pair
    print_heading("Call", "Lead")
    leads = []
    for name, (ours, theirs) in calls.items():
        leads.append(lead(options, ours, peer=theirs))
        print_row(name, leads[-1])
    check_leads(targets, "other geometries", leads)


def missing_cells(options, targets):
    """The default fit with a tenth of the cells blank, and how well it recovers the labels."""
    complete, k = blobs(1_000_000, 20, "float64", 10, 1.0), 10
    X = np.where(np.random.default_rng(1).random(complete.shape) < 0.1, np.nan, complete)
    truth = kmeans_xp.KMeans(k, random_state=0).fit(complete).labels_
    ours = kmeans_xp.KMeans(k, missing="ignore", random_state=0)
    theirs = make_pipeline(SimpleImputer(), sklearn.cluster.KMeans(k, random_state=0))
    fits = {"ours": partial(ours.fit, X), "SimpleImputer, sklearn": partial(theirs.fit, X)}
    seconds = race(fits, options.repeats)[0]
    scores = [metrics.adjusted_rand_score(truth, model.labels_) for model in (ours, theirs[-1])]
    print_heading("1M x 20, 10% blank", "seconds", "Adjusted Rand index with the complete table")
    for (name, time), score in zip(seconds.items(), scores, strict=True):
        print_row(name, time, f"{score:.4f}")
    targets.at_least("missing cells: lead", seconds["SimpleImputer, sklearn"] / seconds["ours"], 2)
    targets.at_least("missing cells: gain in the index", scores[0] - scores[1], 0)


def tiny_fits(options, targets):
    def loop(library, tables):
        return sum(library.KMeans(4, random_state=0).fit(X).inertia_ for X in tables)

    print_heading("300 fits of 500 x 6, k = 4", "ours (s)", "sklearn", "Inertia / its")
    for name, n_blobs, spread in [("blobs", 4, 3.0), ("noise", 1, 0.0)]:
        tables = np.split(blobs(300 * 500, 6, "float64", n_blobs, spread), 300)
        loops = {side: partial(loop, side, tables) for side in (kmeans_xp, sklearn.cluster)}
        (ours, theirs), (found, expected) = (each.values() for each in race(loops, options.repeats))
        print_row(name, ours, theirs, f"{found / expected:.4f}")
        targets.at_most(f"tiny fits of {name}: time over scikit-learn's", ours / theirs, 2)


def fresh_processes(options, targets):
    script = (
        "import numpy; from {} import KMeans; "
        "KMeans(8).fit(numpy.random.default_rng(0).normal(size=({}, 8)))"
    )
    print_heading("A fresh process", "seconds")
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {"NUMBA_CACHE_DIR": folder}
        for label, library, n_rows in [
            ("150 rows", "kmeans_xp", 150),
            ("100,000 rows, cold cache", "kmeans_xp", 100_000),
            ("100,000 rows, warm cache", "kmeans_xp", 100_000),
            ("100,000 rows, scikit-learn", "sklearn.cluster", 100_000),
        ]:
            command = [sys.executable, "-c", script.format(library, n_rows)]
            seconds = timed(partial(subprocess.run, command, env=environment, check=True))[0]
            print_row(label, seconds)
            if "cold" in label:
                targets.at_most("seconds to the first fit", seconds, 5)


def memory(options, targets):
    """Time per row from 1M to 10M rows, and memory per row beyond a budget of 32 MiB."""
    X, k, steps, budget = blobs(10_000_000, 16, "float32", 40, 1.0), 64, 20, 32
    fits = {n: partial(fit_from, kmeans_xp, X[:n], X[:k], steps) for n in (len(X) // 10, len(X))}
    short, long = race(fits, options.repeats)[0].values()
    targets.at_most("time per row at 10M rows over 1M", long / short / 10, 1.25)
    print_heading("Start", "Peak bytes per row")
    for init in ("auto", "k-means++", "random"):
        model = kmeans_xp.KMeans(k, init=init, n_init=2, max_iter=3, random_state=0)
        model.fit(X[:100_000])
        with kmeans_xp.config_context(working_memory=budget):
            tracemalloc.start()
            model.fit(X)
            per_row = (tracemalloc.get_traced_memory()[1] - budget * 2**20) / len(X)
            tracemalloc.stop()
        print_row(init, per_row)
        targets.at_most(f"{init}: bytes per row", per_row, 24)


PARTS = (
    same_start,
    embeddings,
    every_call,
    other_geometries,
    missing_cells,
    tiny_fits,
    fresh_processes,
    memory,
)


def main(arguments: list[str] | None = None) -> None:
    command = parser(__doc__)
    command.add_argument("--full", action="store_true", help="add the slowest cases and checks")
    command.set_defaults(repeats=2)
    options, targets = command.parse_args(arguments), Targets()
    parts = [part for part in PARTS if part.__name__ in options.only]
    options.cases = [name for name in options.only if name not in [p.__name__ for p in parts]]

    def is_default(name):
        return options.full or name not in ONLY_IN_FULL

    options.wants = options.cases.__contains__ if options.cases else is_default
    if not parts:
        defaults = [part for part in PARTS if is_default(part.__name__)]
        parts = [same_start, every_call] if options.cases else defaults
    warnings.simplefilter("ignore")
    for part in parts:
        part(options, targets)
    targets.finish()


if __name__ == "__main__":
    main()
