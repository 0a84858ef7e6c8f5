"""From a table and the options to a fitted model."""

import sys
from argparse import Namespace
from typing import Any, NamedTuple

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


def fit_model(X: Features, gaps: HostArray, arguments: Namespace, start: Any) -> Fit:
    """`gaps` counts each row's missing cells, and `start` is a model or None."""
    options: dict[str, Any] = {"metric": "euclidean", "scale": "auto"}
    usable = gaps == 0
    n_rows = int(usable.sum())
    ks = arguments.k or range(2, max(3, min(11, n_rows)))
    if start is not None:
        options |= {"metric": start.metric_, "init": start}
        options["center"] = getattr(start, "center", "auto")
        ks = [len(start.cluster_centers_)]
    if ks[-1] > n_rows:
        raise ValueError(
            f"cannot make {ks[-1]} clusters from {count(n_rows, 'row')} with no missing cell. "
            "Pass a smaller -k."
        )
    X = X if usable.all() else without_gaps(X, usable)
    scale = arguments.scale or options["scale"]
    is_long = len(ks) > 1 or n_rows * X.shape[1] >= _PROGRESS_FROM_CELLS
    settings: dict[str, Any] = options | {
        "metric": arguments.metric or options["metric"],
        "scale": None if scale == "none" else scale,
        "random_state": arguments.seed,
        "device": arguments.device,
        "verbose": int(is_long and sys.stderr.isatty()),
    }
    if len(ks) == 1:
        return Fit(kmeans_xp.KMeans(ks[0], **settings).fit(X), None, n_rows)
    sweep = kmeans_xp.choose_k(X, ks, **settings)
    return Fit(sweep.model, sweep, n_rows)
