"""Compiles the CPU kernels ahead of the first call that needs them."""

import warnings
from collections.abc import Sequence
from itertools import product

import numpy as np

from kmeans_xp._arguments import check_choice
from kmeans_xp._estimators.kmeans import KMeans
from kmeans_xp._runtime.arrays import HostArray
from kmeans_xp._runtime.config import config_context
from kmeans_xp._runtime.metric import find_metric
from kmeans_xp.exceptions import ConvergenceWarning

# Rows, columns and clusters that between them reach each kernel of a fit: the plain pass, the pass
# over groups of centres, and the screen for wide rows.
_SHAPES = (4096, 8, 4), (4096, 24, 128), (4096, 384, 256)


def warm_up(
    metrics: str | Sequence[str] = ("euclidean", "manhattan", "cosine"),
    dtypes: str | Sequence[str] = ("float32", "float64"),
    *,
    missing: bool = False,
) -> None:
    """Compile and load the CPU kernels of `fit`, `predict`, `transform` and `score` on dense rows.

    Call it while building an image, so that no later process compiles: the kernels are kept on
    disk, for this model of CPU, beside the package or in `NUMBA_CACHE_DIR`. Call it again when a
    server starts, which takes about a second, since a small `predict` uses only kernels that are
    ready.

    Parameters
    ----------
    metrics : str or sequence of str, default=("euclidean", "manhattan", "cosine")
    dtypes : str or sequence of str, default=("float32", "float64")
        The tables' types. Integers and scaled tables are measured in float64.
    missing : bool, default=False
        Also compile the kernels for tables with missing cells.

    Examples
    --------
    >>> warm_up("euclidean", "float32")
    """
    measures = [find_metric(name) for name in ([metrics] if isinstance(metrics, str) else metrics)]
    dtypes = [dtypes] if isinstance(dtypes, str) else dtypes
    for dtype in dtypes:
        check_choice("dtypes", dtype, ("float32", "float64"))
    random = np.random.default_rng(0)
    for metric, dtype, (n_rows, n_features, n_clusters) in product(measures, dtypes, _SHAPES):
        X = random.random((n_rows, n_features), np.dtype(dtype))
        _use_kernels(X, n_clusters, metric.name)
        if missing and not metric.unit:
            X[0, 0] = np.nan
            _use_kernels(X, n_clusters, metric.name)


def _use_kernels(X: HostArray, n_clusters: int, metric: str) -> None:
    # The searches run the same kernels at every size.
    starts = ["auto", "k-means++"] if X.shape[1] == _SHAPES[0][1] else [X[-n_clusters:]]
    with config_context(kernels="fused", n_threads=2), warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        for start in starts:
            model = KMeans(
                n_clusters, metric=metric, init=start, max_iter=2, missing="ignore", random_state=0
            ).fit(X)
            model.transform(X[:64])
            model.score(X)
