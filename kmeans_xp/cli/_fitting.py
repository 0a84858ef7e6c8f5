"""From a table and the options to a fitted model."""

import sys
from argparse import Namespace
from typing import Any, NamedTuple

import numpy as np

import kmeans_xp
from kmeans_xp._io.sheet.features import Features
from kmeans_xp._io.sheet.gaps import without_gaps
from kmeans_xp._runtime.arrays import HostArray
from kmeans_xp._text import count

_PROGRESS_FROM_CELLS = 20_000_000  # A smaller single fit is over before a bar could be read.


class Fit(NamedTuple):
    model: Any
    sweep: Any
    """What chose the number of clusters, or None."""
    n_rows: int
    """How many rows shaped the centres."""
    weights: HostArray | None


def fit_model(
    X: Features, gaps: HostArray, weights: HostArray | None, arguments: Namespace, start: Any
) -> Fit:
    """`gaps` counts each row's missing cells, and `start` is a model or None."""
    options = _options(arguments, start)
    limits = _size_limits(arguments) or _size_limits(start)
    usable, shares = gaps < X.shape[1], weights
    if options["metric"] == "cosine" and gaps.any():  # A direction needs every cell.
        if limits and np.any(gaps[usable]):
            raise ValueError("size limits under the cosine metric need a table without gaps.")
        usable = gaps == 0
        X, shares = without_gaps(X, usable), None if weights is None else weights[usable]
    n_rows = int(usable.sum())
    ks = arguments.k if start is None else [len(start.cluster_centers_)]
    if ks is None and n_rows <= 10:
        ks = range(2, max(3, n_rows))
    if ks and ks[-1] > n_rows:
        rows = count(n_rows, "row") + " with enough cells" * (n_rows < len(gaps))
        raise ValueError(f"cannot make {ks[-1]} clusters from {rows}. Pass a smaller -k.")
    chooses = ks is None or len(ks) > 1
    is_long = chooses or n_rows * X.shape[1] >= _PROGRESS_FROM_CELLS
    options["verbose"] = int(is_long and sys.stderr.isatty())
    sweep = None
    if chooses:
        sweep = kmeans_xp.choose_k(X, ks, sample_weight=shares, **options)
        if not limits:
            return Fit(sweep.model, sweep, n_rows, weights)
    model = kmeans_xp.KMeans(ks[0] if sweep is None else sweep.best_k, **options, **limits)
    return Fit(model.fit(X, sample_weight=shares), sweep, n_rows, weights)


def _size_limits(given: Any) -> dict[str, Any]:
    return {name: size for name in ("size_min", "size_max") if (size := getattr(given, name, None))}


def _options(arguments: Namespace, start: Any) -> dict[str, Any]:
    metric = arguments.metric or ("euclidean" if start is None else start.metric_)
    # From a model, "auto" scales as that model does.
    scale = None if arguments.scale == "none" else arguments.scale or "auto"
    options = {"metric": metric, "scale": scale, "missing": "ignore"}
    if start is not None:
        is_changed = arguments.metric or scale != "auto"
        options["init"] = start.cluster_centers_ if is_changed else start
        options["center"] = getattr(start, "center", "auto")
    return options | {"random_state": arguments.seed, "device": arguments.device}
