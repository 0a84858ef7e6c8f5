"""From a table's columns and the options to a fitted model."""

import sys
from argparse import Namespace
from typing import Any

import kmeans_xp
from kmeans_xp.cli._features import Features
from kmeans_xp.cli._summary import count

_DEFAULT_KS = range(2, 11)
_PROGRESS_FROM_CELLS = 20_000_000  # a smaller single fit is over before a bar could be read


def fit_model(X: Features, arguments: Namespace, start: Any) -> tuple[Any, Any]:
    """The model, and the sweep that chose it if there was a choice. `start` is a model or None."""
    n_rows, n_features = X.shape
    options = {"metric": "euclidean", "scale": "auto"}
    ks = arguments.k or range(_DEFAULT_KS.start, max(3, min(_DEFAULT_KS.stop, n_rows)))
    if start is not None:
        # A refit keeps the earlier choice, or one changed spread could redraw every cluster.
        scale = "none" if start.feature_scales_ is None else "standard"
        options = {"metric": start.metric_, "scale": scale, "init": start}
        options["center"] = getattr(start, "center", "auto")
        ks = range(len(start.cluster_centers_), len(start.cluster_centers_) + 1)
    if ks[-1] > n_rows:
        raise ValueError(
            f"cannot make {ks[-1]} clusters from {count(n_rows, 'row')} with no missing cell. "
            "Pass a smaller -k."
        )
    scale = arguments.scale or options["scale"]
    settings: dict[str, Any] = options | {
        "metric": arguments.metric or options["metric"],
        "scale": None if scale == "none" else scale,
        "random_state": arguments.seed,
        "device": arguments.device,
        "verbose": int(
            sys.stderr.isatty() and (len(ks) > 1 or n_rows * n_features >= _PROGRESS_FROM_CELLS)
        ),
    }
    if len(ks) == 1:
        return kmeans_xp.KMeans(ks[0], **settings).fit(X), None
    sweep = kmeans_xp.choose_k(X, ks, **settings)
    return sweep.model, sweep
