"""Tables that are not arrays in memory: the command, files, Dask and column profiles.

The command runs as a whole process, beside the pandas and scikit-learn script that it replaces.
Calls on files and Dask collections run beside loading them for scikit-learn. Files are in the page
cache, and lazy results are computed.

--only takes the parts command, sources, vectors and describe, or the name of one file or source.
--full adds the parts memory (a 4 GB file), overhead and dask-ml (which must be installed).
With --data, the command's clusters of optdigits_train.csv and messy/penguins.csv are scored.
"""

import multiprocessing
import os
import re
import resource
import statistics
import subprocess
import sys
import tempfile
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from sklearn import cluster

from benchmarks.cases import blobs
from benchmarks.harness import (
    Targets,
    geometric_mean,
    inertia_at,
    parser,
    print_heading,
    print_row,
    race,
    timed,
)
from kmeans_xp import KMeans, datasets, describe

COMMAND = [sys.executable, "-m", "kmeans_xp"]

# The scripts take the table's path, and k.
READ = """
import sys
import pandas as pd

path, k = sys.argv[1], int(sys.argv[2])
table = pd.read_csv(path) if path.endswith(".csv") else pd.read_parquet(path)
X = table.drop(columns="id").select_dtypes("number")
if X.isna().any(axis=None):
    X = X.fillna(X.mean())
"""
FIT = """
import pickle
from sklearn.cluster import KMeans

model = KMeans(k, random_state=0).fit(X)
pickle.dump(model, open("model.pickle", "wb"))
labels = model.labels_
"""
PREDICT = """
import pickle

labels = pickle.load(open("model.pickle", "rb")).predict(X)
"""
CHOOSE = """
from sklearn.cluster import KMeans
from sklearn.metrics import silhouette_score

fits = [KMeans(k, random_state=0).fit_predict(X) for k in range(2, 11)]
labels = max(fits, key=lambda labels: silhouette_score(X, labels, sample_size=2000))
"""
DRAW = """
import matplotlib.pyplot as plt
from sklearn.decomposition import PCA

plt.figure(figsize=(9, 6)).gca().scatter(*PCA(2).fit_transform(X[:10000]).T, c=labels[:10000], s=6)
pd.Series(labels).value_counts().plot.bar(ax=plt.figure(figsize=(9, 2.8)).gca())
plt.colorbar(plt.figure().gca().imshow(model.cluster_centers_.T, aspect="auto"))
for number in plt.get_fignums():
    plt.figure(number).savefig(f"{number}.png", dpi=150)
pd.DataFrame(model.cluster_centers_.T).to_html("report.html")
"""
WRITE = """
pd.DataFrame({"id": table["id"], "Predicted": labels}).to_csv("labels.csv", index=False)
"""
# Each job's command and script.
JOBS = {
    "describe": ("describe {table}", READ + "print(table.describe(include='all').T)"),
    "fit": ("fit {table} -k {k} --save model.npz -o labels.csv", READ + FIT + WRITE),
    "predict": ("predict model.npz {table} -o labels.csv", READ + PREDICT + WRITE),
    "fit, choosing k": ("fit {table} -o labels.csv", READ + CHOOSE + WRITE),
    "fit --report": (
        "fit {table} -k {k} --report report.html -o labels.csv",
        READ + FIT + DRAW + WRITE,
    ),
}
# Each file's rows, columns and k, and its jobs.
FILES = {
    "small.csv": (150, 4, 3, list(JOBS)),
    "stand-in.csv": (98_000, 29, 7, ["fit", "fit, choosing k"]),
    "tall.csv": (1_200_000, 8, 10, ["describe", "fit", "predict"]),
    "tall.parquet": (1_200_000, 8, 10, ["fit", "predict"]),
    "mixed.csv": (1_000_000, 6, 10, ["describe", "fit"]),
    "wide.csv": (4_000, 1_500, 12, ["describe", "fit"]),
    "wide.parquet": (4_000, 1_500, 12, ["fit"]),
    "many.csv": (60_000, 12, 400, ["fit"]),
}


SOURCE_ROWS, CALLS = (2000, 2_000_000), ("fit", "predict", "transform", "score")
SOURCES = "csv", "npy", "parquet", "dask-array", "dask-frame", "dask-parquet"
CLUSTER_K = 64


def run(*command, folder=None):
    # Without bytecode, both sides would mostly be timed compiling their imports.
    env = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    env["PYTHONPATH"] = str(Path(datasets.__file__).resolve().parents[1])
    options = {"check": True, "capture_output": True, "text": True, "env": env, "cwd": folder}
    return subprocess.run(command, **options).stderr


def write_table(path, n_rows, n_features, k):
    if path.stem == "stand-in":
        table = pd.DataFrame(datasets.stand_in(n_rows).table)
    else:
        X = blobs(n_rows, n_features, "float64", k, 1.5).round(5)
        table = pd.DataFrame(X).add_prefix("x").assign(id=np.arange(n_rows))
    frame = pl.from_pandas(table)
    if path.stem == "mixed":  # gaps, few decimals, text and dates
        number = pl.col("id")
        frame = frame.with_columns(
            x0=pl.when(number % 17 > 0).then("x0"),
            x1=pl.col("x1").round(2),
            town=pl.format("St. Mary {}", number % 5000),
            day=(19_000 + number % 700).cast(pl.Date),
            id=pl.format("C-{}", number),
        )
    (frame.write_csv if path.suffix == ".csv" else frame.write_parquet)(path)


def report_leads(targets, part, ratios, large):
    targets.at_least(f"{part}, mean speed-up", geometric_mean(ratios), 3)
    targets.at_least(f"{part}, least speed-up on a large table", min(large, default=np.inf), 1)


def command_line(targets, names, repeats, folder):
    def best_times(*calls):
        """`race` would give a slow script no second try."""
        rounds = [[timed(call)[0] for call in calls] for _ in range(repeats)]
        return [min(seconds) for seconds in zip(*rounds, strict=True)]

    command = partial(run, *COMMAND, folder=folder)
    command("demo", "--report", "report.html")  # Fills the caches.
    run(sys.executable, "-c", "import sklearn.cluster, sklearn.decomposition, matplotlib.pyplot")
    (help_,) = best_times(partial(command, "--help"))
    print_heading("job", "file", "rows x columns, k", "ours, s", "script, s", "speed-up")
    print_row("--help", "", "", help_, "", "")
    ratios = {}
    for name in names:
        n_rows, n_features, k, jobs = FILES[name]
        write_table(folder / name, n_rows, n_features, k)
        for job in jobs:
            line, script = JOBS[job]
            ours = partial(command, *line.format(table=name, k=k).split())
            peer = partial(run, sys.executable, "-c", script, name, str(k), folder=folder)
            seconds = best_times(ours, peer)
            ratios[job, name] = seconds[1] / seconds[0]
            print_row(job, name, f"{n_rows:,} x {n_features:,}, {k}", *seconds, ratios[job, name])
    targets.at_most("--help, seconds", help_, 0.3)
    large = [ratio for (_, name), ratio in ratios.items() if name != "small.csv"]
    report_leads(targets, "the command", ratios.values(), large)


def quality(targets, data):
    def score(name, *arguments):
        return float(re.search(rf"{name} (-?[\d.]+)", run(*COMMAND, "fit", *arguments))[1])

    error = score("clustering error", data / "optdigits_train.csv", "-k", "20", "--truth", "64")
    targets.at_most("optdigits, clustering error", error, 0.10)
    penguins = data / "messy" / "penguins.csv"
    rand = score("Rand index", penguins, "-k", "3", "--ignore", "year", "--truth", "species")
    targets.at_least("penguins, adjusted Rand index", rand, 0.75)


def make_source(name, X, folder):
    """What we are given, and how the peer loads it."""
    frame, path = pd.DataFrame(X).add_prefix("c"), folder / f"{len(X)}.{name}"
    if name == "npy":
        np.save(path, X)
        return path, np.load
    if name == "csv":
        pl.from_pandas(frame).write_csv(path, float_precision=5)
        return path, partial(pd.read_csv, engine="pyarrow")
    if name == "parquet":
        frame.to_parquet(path)
        return path, pd.read_parquet
    if name == "dask-array":
        return da.from_array(X, (len(X) // 4, -1)).persist(), np.asarray
    parts = dd.from_pandas(frame, 4).persist()
    if name == "dask-parquet":
        parts.to_parquet(path, write_index=False)
        parts = dd.read_parquet(path)
    return parts, finish


def finish(result):
    return result.compute() if dask.is_dask_collection(result) else result


def sources(targets, names, repeats, folder):
    def lead(ours, theirs, source, load):
        calls = {"ours": lambda: finish(ours(source)), "theirs": lambda: theirs(load(source))}
        seconds = race(calls, repeats)[0]
        return seconds["theirs"] / seconds["ours"]

    print_heading("loading and scikit-learn / ours, 10 columns, k = 8", *CALLS)
    ratios = {n_rows: [] for n_rows in SOURCE_ROWS}
    for n_rows, found in ratios.items():
        X = blobs(n_rows, 10, "float64", 8, 1.2)
        for name in names:
            source = make_source(name, X, folder)
            models = KMeans(8, random_state=0), cluster.KMeans(8, random_state=0)
            row = [lead(*(getattr(model, call) for model in models), *source) for call in CALLS]
            print_row(f"{name}, {n_rows:,} rows", *row)
            found += row
    small, large = ratios.values()
    report_leads(targets, "files and Dask", small + large, large)


def vectors(targets, repeats, folder):
    """The same vectors as a column of Parquet, written with Arrow's defaults, and as `.npy`."""
    X = blobs(100_000, 384, "float32", 200, 1)
    np.save(folder / "vectors.npy", X)
    column = pa.FixedSizeListArray.from_arrays(X.ravel(), X.shape[1])
    pq.write_table(pa.table({"emb": column}), folder / "vectors.parquet")
    print_heading("100,000 x 384 f32", "Parquet, s", ".npy, s", "ratio")
    for k in 20, 200:
        fit = KMeans(k, random_state=0).fit
        calls = {kind: partial(fit, folder / f"vectors.{kind}") for kind in ("parquet", "npy")}
        parquet, npy = race(calls, repeats)[0].values()
        print_row(f"k = {k}", parquet, npy, parquet / npy)
        targets.at_most(f"Parquet vectors over .npy, k = {k}", parquet / npy, 1.3)


def tables_to_describe():
    rng = np.random.default_rng(0)
    for n_rows, n_features in (150, 4), (1_000_000, 8), (5_000, 1_000):
        frame = pd.DataFrame(rng.standard_normal((n_rows, n_features))).rename(columns=str)
        yield f"{n_rows:,} x {n_features:,} floats", frame
    towns = np.array([f"town {i}" for i in range(5_000)])
    mixed = {
        "count": rng.poisson(5, 1_000_000),
        "gappy": np.where(rng.random(1_000_000) < 0.1, np.nan, rng.random(1_000_000)),
        "town": rng.choice(towns, 1_000_000),
        "day": np.datetime64("2024-01-01", "s") + 86_400 * rng.integers(365, size=1_000_000),
    }
    yield "1,000,000 x 4 mixed", pd.DataFrame(mixed)


def profiles(targets, repeats):
    """The peer runs its own `describe`, and counts each column's distinct values as ours does."""
    print_heading("describe", "library", "ours, s", "peer, s", "speed-up", "without the count")
    ratios = []
    for name, frame in tables_to_describe():
        table = pl.from_pandas(frame)
        peers = (
            ("pandas", frame, frame.nunique),
            ("Polars", table, partial(table.select, pl.all().n_unique())),
        )
        for library, given, count in peers:
            calls = {"ours": partial(describe, given), "describe": given.describe, "count": count}
            ours, alone, counting = race(calls, repeats)[0].values()
            ratios.append((alone + counting) / ours)
            print_row(name, library, ours, alone + counting, ratios[-1], alone / ours)
    report_leads(targets, "describe", ratios, ratios[2:])


def chunk(number, n_rows, n_features):
    """Part of a table of 40 overlapping blobs."""
    centers = np.random.default_rng(0).standard_normal((40, n_features), np.float32)
    random = np.random.default_rng([1, number])
    noise = random.standard_normal((n_rows, n_features), np.float32)
    return noise + centers[random.integers(len(centers), size=n_rows)]


def write_parquet(path, n_millions):
    schema = pa.schema((f"x{column}", pa.float32()) for column in range(32))
    with pq.ParquetWriter(path, schema, use_dictionary=False) as writer:
        for number in range(n_millions):
            columns = list(np.ascontiguousarray(chunk(number, 10**6, 32).T))
            writer.write_table(pa.table(columns, schema=schema))


def fit_file(path):
    """Seconds, Lloyd iterations and this process's peak resident bytes."""
    seconds, model = timed(lambda: KMeans(CLUSTER_K, random_state=0).fit(path))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return seconds, model.n_iter_, peak * (1 if sys.platform == "darwin" else 1024)


def in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def peak_memory(targets, path):
    in_new_process(write_parquet, path, 32)
    seconds, n_iter, peak = in_new_process(fit_file, path)
    print_heading("Parquet, 32M x 32 f32, k = 64", "seconds", "iterations", "peak GB")
    print_row(f"{path.stat().st_size / 1e9:.1f} GB", seconds, n_iter, peak / 1e9)
    targets.at_most("peak resident GB", peak / 1e9, 1)


def on_workers(n_chunks, chunk_rows):
    from distributed import wait

    def make(block_id):
        return chunk(block_id[0], chunk_rows, 16)

    shape = (chunk_rows,) * n_chunks, (16,)
    X = da.map_blocks(make, chunks=shape, meta=np.empty((0, 0), np.float32)).persist()
    wait(X)
    return X


def loopback_bytes():
    """All traffic between client, scheduler and workers, and any other within the machine."""
    import psutil

    counters = psutil.net_io_counters(pernic=True)
    return int(sum(each.bytes_sent for name, each in counters.items() if name in ("lo", "lo0")))


def per_iteration(X, n_iter=10):
    """Seconds and bytes: the difference between a long fit and a short one."""
    start, costs = chunk(0, CLUSTER_K, 16), []
    for max_iter in (1, 1, 1 + n_iter):
        before = loopback_bytes()
        seconds, model = timed(
            lambda n=max_iter: KMeans(CLUSTER_K, init=start, max_iter=n, tol=0).fit(X)
        )
        costs.append((seconds, loopback_bytes() - before))
        assert model.n_iter_ == max_iter
    return tuple((long - short) / n_iter for short, long in zip(*costs[1:], strict=True))


def overhead(repeats):
    """With tiny chunks, an iteration is nothing but scheduling and messages."""
    print_heading("chunks x rows, 16 f32, k = 64", "ms per iteration", "kB per iteration")
    for n_chunks, chunk_rows in ((2, 4000), (20, 1000), (100, 1000), (20, 500_000)):
        X = on_workers(n_chunks, chunk_rows)
        with warnings.catch_warnings(action="ignore"):
            runs = [per_iteration(X) for _ in range(repeats)]
        seconds, traffic = map(statistics.median, zip(*runs, strict=True))
        print_row(f"{n_chunks} x {chunk_rows:,}", round(1000 * seconds), round(traffic / 1000))


def against_dask_ml(targets):
    from dask_ml.cluster import KMeans as DaskMLKMeans

    print_heading("10M x 16 f32, k = 64", "seconds", "iterations", "inertia", "MB sent")
    X, small, found = on_workers(20, 500_000), on_workers(2, 10_000), []
    KMeans(CLUSTER_K, random_state=0).fit(small)  # Both compile with Numba.
    DaskMLKMeans(CLUSTER_K, init=chunk(0, CLUSTER_K, 16), max_iter=1).fit(small)
    peer = DaskMLKMeans(CLUSTER_K, random_state=0)
    for name, model in (("kmeans_xp", KMeans(CLUSTER_K, random_state=0)), ("dask-ml", peer)):
        before = loopback_bytes()
        with warnings.catch_warnings(action="ignore"):  # dask-ml sends large graphs.
            seconds, _ = timed(partial(model.fit, X))
        traffic, centers = (loopback_bytes() - before) / 1e6, model.cluster_centers_
        inertia = inertia_of(X, centers)
        print_row(name, seconds, model.n_iter_, f"{inertia:.7g}", round(traffic))
        found.append((seconds, inertia))
    (ours, our_inertia), (theirs, their_inertia) = found
    targets.at_least("speed against dask-ml", theirs / ours, 5)
    targets.at_most("inertia against dask-ml", our_inertia / their_inertia, 1)


def inertia_of(X, centers):
    def of_chunk(values):
        return np.full((1, 1), inertia_at(values, centers))

    return float(X.map_blocks(of_chunk, chunks=(1, 1), dtype=float).sum().compute())


def on_a_cluster(targets, parts, repeats):
    from distributed import Client, LocalCluster

    local = {"host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(n_workers=2, threads_per_worker=1, **local) as workers, Client(workers):
        if "overhead" in parts:
            overhead(repeats)
        if "dask-ml" in parts:
            against_dask_ml(targets)


def main(arguments: list[str] | None = None) -> None:
    options, targets = parser(__doc__), Targets()
    if "--full" not in options.format_usage():
        options.add_argument("--full", action="store_true", help="add the long parts")
    options.set_defaults(repeats=2)
    given = options.parse_args(arguments)
    usual, long = ["command", "sources", "vectors", "describe"], ["memory", "overhead", "dask-ml"]
    parts = given.only or usual + long * given.full
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if files := [file for file in FILES if {"command", file} & set(parts)]:
            command_line(targets, files, given.repeats - 1 or 1, folder)
        if given.data and "command" in parts:
            quality(targets, given.data)
        if names := [source for source in SOURCES if {"sources", source} & set(parts)]:
            sources(targets, names, given.repeats, folder)
        if "vectors" in parts:
            vectors(targets, given.repeats, folder)
        if "describe" in parts:
            profiles(targets, given.repeats)
        if "memory" in parts:
            peak_memory(targets, folder / "rows.parquet")
    if {"overhead", "dask-ml"} & set(parts):
        on_a_cluster(targets, parts, given.repeats)
    targets.finish()


if __name__ == "__main__":
    main()
