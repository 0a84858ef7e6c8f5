"""Whole calls on a GPU: fits beside flashlib's, and the other calls beside their targets."""

import math
import os
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np

from benchmarks import harness
from kmeans_xp import KMeans, MiniBatchKMeans, choose_k, config_context, kmeans_plusplus, metrics
from kmeans_xp._runtime.cuda import find_gpu
from kmeans_xp.exceptions import ConvergenceWarning


class Shape(NamedTuple):
    n_rows: int
    n_features: int
    k: int

    def __str__(self) -> str:
        return f"{self.n_rows:,} x {self.n_features}, {self.k:,}"


SHAPES = {
    "seed": Shape(98_000, 29, 7),
    "table": Shape(10_000_000, 29, 8),
    "tall": Shape(50_000_000, 14, 127),
    "geo": Shape(50_000_000, 3, 32),
    "medium": Shape(10_000_000, 64, 256),
    "wide": Shape(1_000_000, 128, 1024),
    "embed": Shape(1_000_000, 768, 1024),
}
CALLS = Shape(10_000_000, 29, 16)
COLD_FIT = """
import time, cupy, kmeans_xp
from benchmarks.gpu import Shape, blobs
X = blobs(Shape(1_000_000, 29, 8))
began = time.perf_counter()
kmeans_xp.KMeans(8, random_state=0).fit(X)
print(time.perf_counter() - began)
"""


def blobs(shape: Shape) -> Any:
    """k / 2 overlapping groups of unit noise, in float32, on the GPU."""
    import cupy

    random, n_groups = cupy.random.default_rng(0), max(shape.k // 2, 2)
    X = random.standard_normal((shape.n_rows, shape.n_features), dtype="f4")
    means = random.standard_normal((n_groups, shape.n_features), dtype="f4")
    X += (means * (3 if shape.n_features < 5 else 0.5))[random.integers(0, n_groups, shape.n_rows)]
    return X


def random_rows(X: Any, k: int) -> Any:
    return X[np.random.default_rng(1).choice(len(X), k, replace=False)]


def best_ms(call: Callable[[], Any], repeats: int) -> tuple[float, Any]:
    """After a call that compiles, and up to the moment that the GPU has finished."""
    import cupy

    def finished() -> Any:
        result = call()
        cupy.cuda.Device().synchronize()
        return result

    finished()
    seconds, result = min((harness.timed(finished) for _ in range(repeats)), key=lambda t: t[0])
    return 1000 * seconds, result


def steps(X: Any, start: Any, n_steps: int, **options: Any) -> KMeans:
    return KMeans(len(start), init=start, max_iter=n_steps, tol=0, **options).fit(X)


def flashlib_steps(X: Any, start: Any, n_steps: int) -> Any:
    import cupy
    import torch
    from flashlib import flash_kmeans

    rows, centers = torch.from_dlpack(X), torch.from_dlpack(start).clone()
    found = flash_kmeans(rows, len(start), max_iters=n_steps, tol=0.0, init_centroids=centers[None])
    return cupy.from_dlpack(found[1]).reshape(start.shape)


def inertia_at(X: Any, centers: Any) -> float:
    """By float64 products, so that no library marks its own work."""
    points, total = centers.astype("f8"), 0.0
    step = 2**27 // max(points.shape)
    for first in range(0, len(X), step):
        rows = X[first : first + step].astype("f8")
        scores = (points * points).sum(1)[:, None] - 2 * points @ rows.T
        total += float(scores.min(0).sum() + (rows * rows).sum())
    return total


def fits(names: list[str], repeats: int, targets: harness.Targets) -> None:
    harness.print_heading(
        *("rows x columns, k", "20 steps, ms", "flashlib", "lead"),
        *("default fit, ms", "flashlib, 25 steps", "lead", "our inertia / its"),
    )
    leads = []
    for name in names:
        shape = SHAPES[name]
        X = blobs(shape)
        start = random_rows(X, shape.k)
        ours, _ = best_ms(partial(steps, X, start, 20), repeats)
        theirs, _ = best_ms(partial(flashlib_steps, X, start, 20), repeats)
        default, model = best_ms(partial(KMeans(shape.k, random_state=0).fit, X), repeats)
        usual, centers = best_ms(partial(flashlib_steps, X, start, 25), repeats)
        ratio = inertia_at(X, model.cluster_centers_) / inertia_at(X, centers)
        assert model.backend_.endswith("/fused")
        leads.append(theirs / ours)
        cells = ours, theirs, leads[-1], default, usual, usual / default, f"{ratio:.5f}"
        harness.print_row(shape, *cells)
        if shape.n_rows < 1_000_000:
            targets.at_most(f"{name}, default fit, ms", default, 30)
        else:
            targets.at_least(f"{name}, default fit, lead", usual / default, 1)
            targets.at_most(f"{name}, default fit, inertia", ratio, 1)
    targets.at_least("20 steps, mean lead", harness.geometric_mean(leads), 2)
    targets.at_least("20 steps, least lead", min(leads), 1)


def other_calls(repeats: int) -> dict[str, tuple[Callable[[], Any], float]]:
    """Each call, with its target in ms."""
    X, k = blobs(CALLS), CALLS.k
    start = random_rows(X, k)
    model = steps(X, start, 10)
    calls: dict[str, tuple[Callable[[], Any], float]] = {
        "predict": (partial(model.predict, X), 2),
        "predict, one row": (partial(model.predict, X[:1]), 0.3),
        "score": (partial(model.score, X), 4),
        "transform": (partial(model.transform, X), 4),
        "kmeans_plusplus": (partial(kmeans_plusplus, X, k, random_state=0), 40),
        "Manhattan, 10 steps": (partial(steps, X, start, 10, metric="manhattan"), 100),
        "MiniBatchKMeans.fit": (partial(MiniBatchKMeans(k, random_state=0).fit, X), 100),
        "silhouette, 200,000 rows": (
            partial(metrics.silhouette_score, X[:200_000], model.labels_[:200_000]),
            250,
        ),
        "choose_k, 1M rows": (partial(choose_k, X[:1_000_000], range(2, 11), random_state=0), 500),
        "choose_k": (partial(choose_k, X, range(2, 11), random_state=0), 2000),
    }
    # "As CuPy" allows a fifth more.
    as_cupy = 1.2 * best_ms(partial(steps, X, start, 10), repeats)[0]
    calls["CuPy, 10 steps"] = partial(steps, X, start, 10), math.inf
    if find_spec("torch"):
        import torch

        calls["PyTorch, 10 steps"] = partial(steps, torch.from_dlpack(X), start, 10), as_cupy
    if find_spec("jax"):
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
        import jax.numpy

        calls["JAX, 10 steps"] = partial(steps, jax.numpy.from_dlpack(X), start, 10), as_cupy
    return calls


def streamed_step_ms() -> float:
    """A long fit less a short one, of a host table of which the working memory holds a sixth."""
    X = blobs(SHAPES["tall"]).get()
    start = random_rows(X, SHAPES["tall"].k)
    with config_context(working_memory=1024):
        short, long = (best_ms(partial(steps, X, start, n, device="cuda"), 1)[0] for n in (1, 9))
    return (long - short) / 8


def first_fits_ms() -> list[float]:
    """In a new process with empty caches, and then in one that finds them filled."""
    with tempfile.TemporaryDirectory() as folder:
        caches = dict.fromkeys(("CUPY_CACHE_DIR", "TRITON_CACHE_DIR", "CUDA_CACHE_PATH"), folder)
        run = partial(subprocess.check_output, env=os.environ | caches)
        return [1000 * float(run([sys.executable, "-c", COLD_FIT])) for _ in range(2)]


def main(arguments: list[str] | None = None) -> None:
    import cupy
    import triton

    options = harness.parser(__doc__).parse_args(arguments)
    chosen, targets = options.only or [*SHAPES, "calls", "streamed", "cold"], harness.Targets()
    warnings.simplefilter("ignore", ConvergenceWarning)
    name = cupy.cuda.runtime.getDeviceProperties(find_gpu(None).handle.id)["name"].decode()
    print(f"{name}, CuPy {cupy.__version__}, Triton {triton.__version__}")
    if names := [name for name in SHAPES if name in chosen]:
        fits(names, options.repeats, targets)

    def report(call: str, ms: float, target: float) -> None:
        harness.print_row(call, ms if ms < 100 else round(ms), target)
        targets.at_most(f"{call}, ms", ms, target)

    harness.print_heading(f"call, on {CALLS} unless stated", "ms", "target")
    if "calls" in chosen:
        for label, (call, target) in other_calls(options.repeats).items():
            report(label, best_ms(call, options.repeats)[0], target)
    if "streamed" in chosen:
        report("a step on 50M x 14, streamed under 1 GiB", streamed_step_ms(), 75)
    if "cold" in chosen:
        empty, filled = first_fits_ms()
        report("first default fit of 1M x 29, empty caches", empty, 10_000)
        report("first default fit of 1M x 29, filled caches", filled, math.inf)
    targets.finish()


if __name__ == "__main__":
    main()
