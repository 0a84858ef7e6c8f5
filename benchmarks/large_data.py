"""Data past memory: the peak memory of a fit on Parquet, and fits on a local Dask cluster.

The cases are `parquet`, `overhead` and `dask-ml`. The last needs dask-ml to be installed.
"""

import multiprocessing
import resource
import statistics
import sys
import tempfile
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import Targets, inertia_at, parser, print_heading, print_row, timed
from kmeans_xp import KMeans

K = 64
PEER_MAX_ITER = 300


def chunk(number: int, n_rows: int, n_features: int) -> Any:
    """Part of a table of 40 overlapping blobs."""
    centers = np.random.default_rng(0).standard_normal((40, n_features), np.float32)
    random = np.random.default_rng([1, number])
    noise = random.standard_normal((n_rows, n_features), np.float32)
    return noise + centers[random.integers(len(centers), size=n_rows)]


def write_parquet(path: Path, n_millions: int) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    schema = pa.schema((f"x{column}", pa.float32()) for column in range(32))
    with pq.ParquetWriter(path, schema, use_dictionary=False) as writer:
        for number in range(n_millions):
            columns = list(np.ascontiguousarray(chunk(number, 10**6, 32).T))
            writer.write_table(pa.table(columns, schema=schema))


def fit_file(path: Path) -> tuple[float, int, float]:
    """Seconds, Lloyd iterations and this process's peak resident bytes."""
    seconds, model = timed(lambda: KMeans(K, random_state=0).fit(path))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return seconds, model.n_iter_, peak * (1 if sys.platform == "darwin" else 1024)


def in_new_process(function: Any, *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def parquet(targets: Targets, path: Path | None) -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = path or Path(folder, "rows.parquet")
        if not path.exists():
            in_new_process(write_parquet, path, 32)
        seconds, n_iter, peak = in_new_process(fit_file, path)
        print_heading("Parquet, 32M x 32 f32, k = 64", "seconds", "iterations", "peak GB")
        print_row(f"{path.stat().st_size / 1e9:.1f} GB", seconds, n_iter, peak / 1e9)
    targets.at_most("peak resident GB", peak / 1e9, 1)


def on_workers(n_chunks: int, chunk_rows: int) -> Any:
    import dask.array as da
    from distributed import wait

    def make(block_id: tuple[int, int]) -> Any:
        return chunk(block_id[0], chunk_rows, 16)

    shape = (chunk_rows,) * n_chunks, (16,)
    X = da.map_blocks(make, chunks=shape, meta=np.empty((0, 0), np.float32)).persist()
    wait(X)
    return X


def loopback_bytes() -> int:
    """All traffic between client, scheduler and workers, and any other within the machine."""
    import psutil

    counters = psutil.net_io_counters(pernic=True)
    return int(sum(each.bytes_sent for name, each in counters.items() if name in ("lo", "lo0")))


def per_iteration(X: Any, n_iter: int = 10) -> tuple[float, float]:
    """Seconds and bytes: the difference between a long fit and a short one."""
    start, costs = chunk(0, K, 16), []
    for max_iter in (1, 1, 1 + n_iter):
        before = loopback_bytes()
        seconds, model = timed(lambda n=max_iter: KMeans(K, init=start, max_iter=n, tol=0).fit(X))
        costs.append((seconds, loopback_bytes() - before))
        assert model.n_iter_ == max_iter
    return tuple((long - short) / n_iter for short, long in zip(*costs[1:], strict=True))


def overhead(repeats: int) -> None:
    """With tiny chunks, an iteration is nothing but scheduling and messages."""
    print_heading("chunks x rows, 16 f32, k = 64", "ms per iteration", "kB per iteration")
    for n_chunks, chunk_rows in ((2, 4000), (20, 1000), (100, 1000), (20, 500_000)):
        X = on_workers(n_chunks, chunk_rows)
        with warnings.catch_warnings(action="ignore"):
            runs = [per_iteration(X) for _ in range(repeats)]
        seconds, traffic = map(statistics.median, zip(*runs, strict=True))
        print_row(f"{n_chunks} x {chunk_rows:,}", round(1000 * seconds), round(traffic / 1000))


def against_dask_ml(targets: Targets, peer_iterations: int) -> None:
    """Cut short, dask-ml gets the rest of its iterations for free, so both ratios are bounds."""
    from dask_ml.cluster import KMeans as DaskMLKMeans

    print_heading("10M x 16 f32, k = 64", "seconds", "iterations", "inertia", "MB sent")
    X, small, found = on_workers(20, 500_000), on_workers(2, 10_000), []
    KMeans(K, random_state=0).fit(small)  # Both compile with Numba.
    DaskMLKMeans(K, init=chunk(0, K, 16), max_iter=1).fit(small)
    peer = DaskMLKMeans(K, max_iter=peer_iterations, random_state=0)
    for name, model in (("kmeans_xp", KMeans(K, random_state=0)), ("dask-ml", peer)):
        before = loopback_bytes()
        with warnings.catch_warnings(action="ignore"):  # dask-ml sends large graphs.
            seconds, _ = timed(partial(model.fit, X))
        traffic, centers = (loopback_bytes() - before) / 1e6, model.cluster_centers_
        if model is peer and peer.n_iter_ == peer_iterations < PEER_MAX_ITER:
            rest = KMeans(K, init=centers, max_iter=PEER_MAX_ITER - peer_iterations, tol=0)
            with warnings.catch_warnings(action="ignore"):
                name, centers = f"{name}, cut short", rest.fit(X.compute()).cluster_centers_
        inertia = inertia_of(X, centers)
        print_row(name, seconds, model.n_iter_, f"{inertia:.7g}", round(traffic))
        found.append((seconds, inertia))
    (ours, our_inertia), (theirs, their_inertia) = found
    targets.at_least("speed against dask-ml", theirs / ours, 5)
    targets.at_most("inertia against dask-ml", our_inertia / their_inertia, 1)


def inertia_of(X: Any, centers: Any) -> float:
    def of_chunk(values: Any) -> Any:
        return np.full((1, 1), inertia_at(values, centers))

    return float(X.map_blocks(of_chunk, chunks=(1, 1), dtype=float).sum().compute())


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--file", type=Path, help="keep the Parquet file here, and reuse it")
    options.add_argument(
        "--peer-iterations", type=int, default=PEER_MAX_ITER, help="cut dask-ml's fit short"
    )
    arguments, targets = options.parse_args(), Targets()
    chosen = arguments.only or ["parquet", "overhead", "dask-ml"]
    if "parquet" in chosen:
        parquet(targets, arguments.file)
    if "overhead" in chosen or "dask-ml" in chosen:
        from distributed import Client, LocalCluster

        local = {"host": "127.0.0.1", "dashboard_address": None}
        with LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster, Client(cluster):
            if "overhead" in chosen:
                overhead(arguments.repeats)
            if "dask-ml" in chosen:
                against_dask_ml(targets, arguments.peer_iterations)
    targets.finish()


if __name__ == "__main__":
    main()
