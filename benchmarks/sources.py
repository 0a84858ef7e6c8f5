"""The estimator's calls on files and Dask collections, beside loading them for scikit-learn.

Files are in the page cache, and lazy results are computed. The case "pass" reads Parquet files
that outgrow the working memory, beside Arrow's bare decoding.
"""

import tempfile
from functools import partial
from itertools import pairwise
from pathlib import Path

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
from sklearn import cluster

from benchmarks.cases import blobs
from benchmarks.harness import Targets, parser, print_heading, print_row, race
from benchmarks.leads import Leads
from kmeans_xp import KMeans, config_context, scan

SIZES, N_FEATURES, K, N_CHUNKS = (2000, 2_000_000), 10, 8, 4
CALLS = "fit", "predict", "transform", "score"


def sources(X, folder):
    """name -> (what we are given, how the peer loads it)"""
    frame, npy, parquet = pd.DataFrame(X).add_prefix("c"), folder / "X.npy", folder / "X.parquet"
    np.save(npy, X)
    frame.to_parquet(parquet)
    parts = dd.from_pandas(frame, N_CHUNKS).persist()
    parts.to_parquet(folder / "parts", write_index=False)
    return {
        "npy": (npy, np.load),
        "map": (np.load(npy, mmap_mode="r"), np.asarray),
        "parquet": (parquet, pd.read_parquet),
        "dask-array": (da.from_array(X, (len(X) // N_CHUNKS, -1)).persist(), np.asarray),
        "dask-frame": (parts, finish),
        "dask-parquet": (dd.read_parquet(folder / "parts"), finish),
    }


def estimator_calls(n_rows, only, leads):
    with tempfile.TemporaryDirectory() as folder:
        X = blobs(n_rows, N_FEATURES, "float64", K, 1.2)
        for name, (source, load) in sources(X, Path(folder)).items():
            if only and name not in only:
                continue
            ours, theirs = KMeans(K, random_state=0), cluster.KMeans(K, random_state=0)
            row = [
                leads.of(
                    partial(given, ours, call, source), partial(loaded, theirs, call, source, load)
                )
                for call in CALLS
            ]
            print_row(f"{name}, {n_rows:,} rows", *row)


def given(model, call, source):
    return finish(getattr(model, call)(source))


def loaded(model, call, source, load):
    return getattr(model, call)(load(source))


def finish(result):
    return result.compute() if dask.is_dask_collection(result) else result


def decode(path):
    for _ in pq.ParquetFile(path).iter_batches():
        pass


def read_through(table):
    edges = table.edges(2**24 // (table.shape[1] * np.dtype(table.dtype).itemsize))
    for _ in table.read_spans(list(pairwise(edges))):
        pass


def one_pass(n_rows, n_features, repeats):
    X = blobs(n_rows, n_features, "float32", 40, 1)
    frame = pd.DataFrame(X).add_prefix("c")
    start = {"init": X[:64], "tol": 1}
    named, plain = (KMeans(64, **start).fit(table[:5000]) for table in (frame, X))
    with tempfile.TemporaryDirectory() as folder, config_context(working_memory=128):
        path = Path(folder, "X.parquet")
        frame.to_parquet(path, use_dictionary=False)
        calls = [
            partial(decode, path),
            partial(read_through, scan(path)),
            partial(named.predict, path),
            partial(plain.predict, X),
        ]
        seconds = race(dict(enumerate(calls)), repeats)[0]
        print_row(f"{n_rows:,} x {n_features} f32", *seconds.values())


def main():
    arguments = parser(__doc__)
    arguments.set_defaults(repeats=2)
    options, targets = arguments.parse_args(), Targets()
    if options.only != ["pass"]:
        leads = Leads(options.repeats)
        print_heading("Loading and scikit-learn / ours", *CALLS)
        for n_rows in SIZES:
            estimator_calls(n_rows, options.only, leads)
        leads.report(targets)
    if not options.only or "pass" in options.only:
        print_heading("Seconds a pass", "Arrow", "our reader", "predict", "predict in memory")
        for shape in ((2_000_000, 32), (80_000, 768)):
            one_pass(*shape, options.repeats)
    targets.finish()


if __name__ == "__main__":
    main()
