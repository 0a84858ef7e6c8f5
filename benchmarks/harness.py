"""Interleaved timing, tables and targets."""

import argparse
import os
import statistics
import sys
import time
from collections.abc import Callable, Iterable
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

# OpenMP and BLAS threads spin for a while after a call, which would slow the next contender.
_COOL_DOWN = 0.1


def parser(description: str | None) -> argparse.ArgumentParser:
    options = argparse.ArgumentParser(description=description)
    options.add_argument("--data", type=Path, help="the folder of public data sets")
    options.add_argument("--only", nargs="+", default=[], help="run only these cases")
    options.add_argument("--repeats", type=int, default=3)
    return options


def timed(call: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, result


def race(
    contenders: dict[str, Callable[[], Any]], repeats: int = 3
) -> tuple[dict[str, float], dict[str, Any]]:
    """Each contender's best time over interleaved rounds, and its result.

    A call under 20 ms is repeated within a round. A peer that took over a second, and over twice
    as long as the second fastest contender, is not run again. The first contender, which is ours
    and may have kernels to load, always is.
    """
    best, results = dict.fromkeys(contenders, float("inf")), {}
    for _ in range(repeats):
        for name, call in contenders.items():
            far_behind = best[name] > max(1, 2 * sorted(best.values())[:2][-1])
            if far_behind and name in list(results)[1:]:
                continue
            time.sleep(_COOL_DOWN)
            spent = 0.0
            while spent < 0.02:
                seconds, results[name] = timed(call)
                best[name], spent = min(best[name], seconds), spent + seconds
    return best, results


def import_faiss() -> Any:
    """FAISS at its best. Its own OpenBLAS takes newer processors for ancient ones, unless told."""
    from threadpoolctl import threadpool_info

    kinds = {pool.get("architecture") for pool in threadpool_info()}
    for kind in ("SkylakeX", "Haswell"):
        if kind in kinds:
            os.environ.setdefault("OPENBLAS_CORETYPE", kind)
    return import_module("faiss")


def inertia(X: Any, model: Any) -> float:
    """Recomputed in float64, so that no library marks its own work."""
    return float(np.square(X - model.cluster_centers_.astype(np.float64)[model.labels_]).sum())


def inertia_at(X: Any, centers: Any) -> float:
    """The same, for centres that come without labels."""
    from sklearn.metrics import pairwise_distances_argmin_min

    distances = pairwise_distances_argmin_min(X.astype(float), centers.astype(float))[1]
    return float(distances @ distances)


def geometric_mean(ratios: Iterable[float]) -> float:
    return statistics.geometric_mean(ratios)


def print_row(*cells: object) -> None:
    """One line of a Markdown table."""
    print("| " + " | ".join(f"{c:.3g}" if isinstance(c, float) else str(c) for c in cells) + " |")
    sys.stdout.flush()


def print_heading(*cells: str) -> None:
    print()
    print_row(*cells)
    print("|" + "---|" * len(cells))


class Targets:
    """Collects targets, and ends the process with a failure if any was missed."""

    def __init__(self) -> None:
        self._lines: list[tuple[bool, str]] = []

    def at_least(self, name: str, value: float, target: float) -> None:
        self._lines.append((value >= target, f"{name}: {value:.4g} (at least {target:g})"))

    def at_most(self, name: str, value: float, target: float) -> None:
        self._lines.append((value <= target, f"{name}: {value:.4g} (at most {target:g})"))

    def finish(self) -> None:
        print()
        for met, line in self._lines:
            print("met   " if met else "MISSED", line)
        sys.exit(0 if all(met for met, _ in self._lines) else 1)
