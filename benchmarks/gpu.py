"""A Lloyd iteration on a GPU, beside its peers and the floor that the card sets."""

import math
import warnings
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np

from benchmarks import harness
from benchmarks.cases import Case, blobs
from kmeans_xp import KMeans, config_context, metrics
from kmeans_xp._runtime.arrays import ArrayDevice
from kmeans_xp._runtime.cuda import find_gpu
from kmeans_xp.exceptions import ConvergenceWarning

# rows, features, k
SHAPES = {
    "tall": (50_000_000, 14, 127),
    "table": (10_000_000, 29, 8),
    "medium": (10_000_000, 64, 256),
    "wide": (1_000_000, 128, 1024),
}
STREAMED_MIB = 1024
SILHOUETTE_ROWS = 1_000_000
SILHOUETTE_MOST_SECONDS = 90
# From this width the peers use tensor cores, and the ratios are reported without a target.
TENSOR_CORE_FEATURES = 64
FEW, MANY = 1, 9

Fit = Callable[[Any, Any, int], int]
"""Runs at most so many iterations from a start, waits for the card, and says how many it ran."""


def ours(kernels: str, X: Any, start: Any, max_iter: int, **settings: Any) -> int:
    with config_context(kernels=kernels, **settings):
        model = KMeans(start.shape[0], init=start, max_iter=max_iter, tol=0, device="cuda")
        return model.fit(X).n_iter_


def cuml(X: Any, start: Any, max_iter: int) -> int:
    from cuml.cluster import KMeans

    model = KMeans(n_clusters=len(start), init=start, n_init=1, max_iter=max_iter, tol=1e-30)
    return min(int(model.fit(X).n_iter_), max_iter)


def flash_kmeans(X: Any, start: Any, max_iter: int) -> int:
    import torch
    from flash_kmeans import batch_kmeans_Euclid

    rows, centers = torch.from_dlpack(X)[None], torch.from_dlpack(start)[None].clone()
    _, centers, n_iter = batch_kmeans_Euclid(rows, centers.shape[1], max_iter, 0.0, centers)
    centers.sum().item()
    return int(n_iter)


def torch_lloyd(X: Any, start: Any, max_iter: int) -> int:
    """One fused product and argmin per gigabyte of scores, and atomic sums."""
    import torch

    rows, centers = torch.from_dlpack(X), torch.from_dlpack(start)
    k = len(centers)
    for _ in range(max_iter):
        squares, sums = centers.square().sum(1), torch.zeros_like(centers)
        sizes = centers.new_zeros(k, dtype=torch.int64)
        for chunk in rows.split(2**28 // k):
            labels = torch.addmm(squares, chunk, centers.T, alpha=-2).argmin(1)
            sums.index_add_(0, labels, chunk)
            sizes += torch.bincount(labels, minlength=k)
        centers = torch.where(sizes[:, None] > 0, sums / sizes[:, None], centers)
    centers.sum().item()
    return max_iter


OURS: dict[str, Fit] = {kernels: partial(ours, kernels) for kernels in ("portable", "fused")}
PEERS: dict[str, Fit] = {"cuml": cuml, "flash_kmeans": flash_kmeans, "torch": torch_lloyd}


def best_time(call: Callable[[], Any], repeats: int) -> tuple[float, Any]:
    return min((harness.timed(call) for _ in range(repeats)), key=lambda timing: timing[0])


def iteration_ms(name: str, fit: Fit, X: Any, start: Any, repeats: int) -> float:
    """A long fit less a short one, which cancels the set-up. NaN if the contender fails."""
    try:
        fit(X, start, 2)  # Compiles.
        short, long = (best_time(partial(fit, X, start, n), repeats) for n in (FEW, MANY))
    except Exception as error:  # The other figures are still worth having.
        print(f"{name} failed: {error!r:.500}")
        return math.nan
    return 1000 * (long[0] - short[0]) / (long[1] - short[1])


def card_rates(device: ArrayDevice, side: int) -> tuple[float, float]:
    """Bytes a second in a copy, and float32 operations a second in a product without TF32."""
    xp = device.xp
    square = device.put(np.random.default_rng(0).standard_normal((side, side), np.float32))
    long = device.full(4 * side**2, 1, xp.float32)

    def copies() -> None:
        for _ in range(20):
            copy = xp.asarray(long, copy=True)
        float(copy[0])

    copy_seconds, _ = best_time(copies, 3)
    product_seconds, _ = best_time(lambda: float((square @ square)[0, 0]), 4)
    return 20 * 2 * 16 * side**2 / copy_seconds, 2 * side**3 / product_seconds


def upload_rate() -> float:
    """Bytes a second from pinned memory."""
    import cupy
    import cupyx

    pinned, target = cupyx.zeros_pinned(2**28, np.uint8), cupy.empty(2**28, np.uint8)
    return 2**28 / best_time(lambda: (target.set(pinned), int(target[0])), 4)[0]


def describe_card(device: ArrayDevice) -> str:
    import cupy
    import triton

    name = cupy.cuda.runtime.getDeviceProperties(device.handle.id)["name"].decode()
    return f"{name}, CuPy {cupy.__version__}, Triton {triton.__version__}"


def make_case(name: str, shrink: int) -> Case:
    n_rows, n_features, k = SHAPES[name]
    n_rows = max(n_rows // shrink, 4 * k)
    return Case(name, blobs(n_rows, n_features, "float32", max(k // 2, 2), 0.5), k)


def resident(
    device: ArrayDevice, case: Case, rates: tuple[float, float], repeats: int
) -> dict[str, float]:
    X, start = device.put(case.X), device.put(case.start())
    installed = {name: fit for name, fit in PEERS.items() if find_spec(name)}
    times = {n: iteration_ms(n, fit, X, start, repeats) for n, fit in (OURS | installed).items()}
    times["floor"] = 1000 * max(case.X.nbytes / rates[0], 2 * case.X.size * case.k / rates[1])
    if not math.isnan(times["fused"]):
        # Two passes, of which the first also sums every row, and the check of the values.
        times["start"] = 1000 * best_time(partial(OURS["fused"], X, start, 1), repeats)[0]
    return times


def streamed(case: Case, shrink: int) -> None:
    """A host table of which the working memory holds a fifth."""
    mib = STREAMED_MIB / shrink
    fits = {name: partial(fit, working_memory=mib) for name, fit in OURS.items()}
    times = [iteration_ms(name, fit, case.X, case.start(), 1) for name, fit in fits.items()]
    floor = 1000 * (case.X.nbytes - mib * 2**20 / 2) / upload_rate()
    harness.print_heading("streamed from the host", "portable, ms", "fused, ms", "floor, ms")
    harness.print_row(case.shape, *times, floor)


def silhouette(device: ArrayDevice, n_rows: int, flops: float) -> None:
    X = device.put(blobs(n_rows, 29, "float32", 8, 0.5))
    labels = KMeans(8, init=X[:8, :], max_iter=5).fit(X).labels_
    scores = {"ours": metrics.silhouette_score}
    if find_spec("cuml"):
        from cuml.metrics.cluster import silhouette_score

        scores["cuml"] = silhouette_score
    harness.print_heading("exact silhouette", "rows", "seconds", "floor, s", "score")
    for name, score in scores.items():
        score(X[: n_rows // 16, :], labels[: n_rows // 16])  # Compiles.
        for rows in (n_rows // 8, n_rows):
            seconds, value = harness.timed(partial(score, X[:rows, :], labels[:rows]))
            harness.print_row(name, f"{rows:,} x 29", seconds, rows**2 * 29 / flops, float(value))
            if rows < n_rows and 64 * seconds > SILHOUETTE_MOST_SECONDS:
                print(f"{name} is too slow here for all {n_rows:,} rows.")
                break


def main(arguments: list[str] | None = None) -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--shrink", type=int, default=1, help="divide every row count by this")
    options = parser.parse_args(arguments)
    chosen, shrink = options.only or [*SHAPES, "streamed", "silhouette"], options.shrink
    warnings.simplefilter("ignore", ConvergenceWarning)
    device, targets = find_gpu(None), harness.Targets()
    rates = card_rates(device, 8192 // math.isqrt(shrink))
    print(f"{describe_card(device)}: {rates[0] / 1e9:.0f} GB/s, {rates[1] / 1e12:.1f} TFLOP/s")
    columns = [*OURS, *PEERS, "floor"]
    harness.print_heading(
        "ms per iteration", *columns, "fastest peer / fused", "fused / floor", "fused, max_iter=1"
    )
    for case in (make_case(name, shrink) for name in SHAPES if name in chosen):
        times = resident(device, case, rates, options.repeats)
        peer = min((times[n] for n in PEERS if times.get(n, math.nan) > 0), default=math.nan)
        speedup, over_floor = peer / times["fused"], times["fused"] / times["floor"]
        cells = [times.get(name, "-") for name in columns]
        harness.print_row(case.shape, *cells, speedup, over_floor, times.get("start", "-"))
        targets.at_least(f"{case.name}, portable / fused", times["portable"] / times["fused"], 1)
        if case.X.shape[1] < TENSOR_CORE_FEATURES:
            targets.at_least(f"{case.name}, fastest peer / fused", speedup, 2)
            targets.at_most(f"{case.name}, fused / floor", over_floor, 2)
    if "streamed" in chosen:
        streamed(make_case("tall", shrink), shrink)
    if "silhouette" in chosen:
        silhouette(device, SILHOUETTE_ROWS // shrink, rates[1])
    targets.finish()


if __name__ == "__main__":
    main()
