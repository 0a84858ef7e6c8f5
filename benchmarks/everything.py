"""Every estimator call, from every kind of input, on tables that no other benchmark uses."""

import os
import subprocess
import sys
import tempfile
import warnings
from functools import cache, partial
from importlib.util import find_spec

import numpy as np
import pandas as pd
import polars as pl
import sklearn.cluster
from sklearn.metrics import (
    pairwise_distances,
    pairwise_distances_argmin,
    pairwise_distances_argmin_min,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer, StandardScaler

import kmeans_xp
from benchmarks.cases import blobs
from benchmarks.harness import (
    Targets,
    geometric_mean,
    parser,
    print_heading,
    print_row,
    race,
    timed,
)


@cache
def base():
    return blobs(250_000, 20, "float64", 12, 1.2)


def named(X):
    return pd.DataFrame(X).add_prefix("c")


def tensor(X):
    import torch

    return torch.from_numpy(X)


RANDOM = np.random.default_rng(0)
# name -> (the table, k, what else `fit` takes)
CASES = {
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
    "k=2": lambda: (blobs(1_000_000, 10, "float64", 2, 1), 2),
    "k=4096": lambda: (blobs(60_000, 16, "float32", 500, 2), 4096),
    "20M-rows": lambda: (blobs(20_000_000, 4, "float32", 8, 4), 8),
    "5000-rows": lambda: (blobs(5_000, 10, "float64", 6, 1.5), 6),
    "150-rows": lambda: (blobs(150, 4, "float64", 3, 2), 3),
}
CALLS = (
    "fit",
    "fit from a start",
    "predict",
    "predict one row",
    "transform",
    "score",
    "partial_fit",
)
# On small tables, any call may lag by so many seconds, and a default fit may take so many.
SMALL, MAY_LAG, DEFAULT_FIT = 50_000, 0.002, 0.03
BATCH = 4096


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


def estimator_calls(options, targets):
    print_heading("scikit-learn's time / ours", *CALLS)
    leads, lags = [], []
    for name, make in CASES.items():
        if (options.only and name not in options.only) or (name == "torch" and not find_spec(name)):
            continue
        X, k = make()
        weights = RANDOM.random(len(X)) if name == "weights" else None
        pairs = zip(
            *(calls_of(side, X, k, weights) for side in (kmeans_xp, sklearn.cluster)), strict=True
        )
        row = []
        for call, (ours, theirs) in zip(CALLS, pairs, strict=True):
            seconds = race({"ours": ours, "theirs": theirs}, options.repeats)[0]
            row.append(seconds["theirs"] / seconds["ours"])
            if len(X) * X.shape[1] > SMALL:
                leads.append(row[-1])
            else:
                allowed = DEFAULT_FIT if call == "fit" else seconds["theirs"] + MAY_LAG
                lags.append(seconds["ours"] / allowed)
        print_row(name, *row)
    if leads:
        targets.at_least("mean lead", geometric_mean(leads), 2)
        targets.at_least("least lead", min(leads), 1)
    if lags:
        targets.at_most("small tables: worst share of the time allowed", max(lags), 1)


def other_metrics(options, targets):
    """The peers are what users assemble from scikit-learn, which has no k-medians to fit."""
    X, k = base(), 12
    cosine, manhattan = (
        kmeans_xp.KMeans(k, metric=name, random_state=0).fit(X) for name in ("cosine", "manhattan")
    )
    on_sphere = make_pipeline(Normalizer(), sklearn.cluster.KMeans(k, random_state=0))
    calls = {"cosine fit": (partial(cosine.fit, X), partial(on_sphere.fit, X))}
    for model in (cosine, manhattan):
        for method, peer in [
            ("predict", pairwise_distances_argmin),
            ("transform", pairwise_distances),
            ("score", pairwise_distances_argmin_min),
        ]:
            theirs = partial(peer, X, model.cluster_centers_, metric=model.metric)
            calls[f"{model.metric} {method}"] = partial(getattr(model, method), X), theirs
    print_heading("Call", "scikit-learn's time / ours")
    for name, (ours, theirs) in calls.items():
        seconds = race({"ours": ours, "theirs": theirs}, options.repeats)[0]
        print_row(name, seconds["theirs"] / seconds["ours"])
        targets.at_least(f"{name}: lead", seconds["theirs"] / seconds["ours"], 1)


def scaling(options, targets):
    ours = kmeans_xp.KMeans(12, scale="standard", random_state=0)
    theirs = make_pipeline(StandardScaler(), sklearn.cluster.KMeans(12, random_state=0))
    print_heading("StandardScaler and KMeans / scale='standard'", "fit", "predict")
    leads = []
    for method in ("fit", "predict"):
        calls = {m: lambda call=getattr(m, method): call(base()) for m in (ours, theirs)}  # noqa: B008
        seconds = race(calls, options.repeats)[0]
        leads.append(seconds[theirs] / seconds[ours])
    print_row("float64", *leads)
    targets.at_least("scaled: least lead", min(leads), 1)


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
            seconds = timed(lambda c=command: subprocess.run(c, env=environment, check=True))[0]
            print_row(label, seconds)
            if "cold" in label:
                targets.at_most("seconds to the first fit", seconds, 5)


def main():
    options, targets = parser(__doc__).parse_args(), Targets()
    warnings.simplefilter("ignore")
    estimator_calls(options, targets)
    for part in (other_metrics, scaling, fresh_processes):
        if not options.only or part.__name__ in options.only:
            part(options, targets)
    targets.finish()


if __name__ == "__main__":
    main()
