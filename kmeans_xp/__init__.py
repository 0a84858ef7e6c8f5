"""Fast, exact k-means on the Array API standard."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from kmeans_xp._version import __version__ as __version__

if TYPE_CHECKING:
    import kmeans_xp.datasets as datasets
    import kmeans_xp.exceptions as exceptions
    import kmeans_xp.metrics as metrics
    import kmeans_xp.plot as plot
    from kmeans_xp._estimators.history import HistoryStep
    from kmeans_xp._estimators.kmeans import KMeans
    from kmeans_xp._estimators.minibatch import MiniBatchKMeans
    from kmeans_xp._estimators.model_file import load
    from kmeans_xp._estimators.plusplus import kmeans_plusplus
    from kmeans_xp._estimators.warm_up import warm_up
    from kmeans_xp._io.files import scan
    from kmeans_xp._runtime.config import config_context
    from kmeans_xp.report._describe import describe
    from kmeans_xp.report._explain import explain
    from kmeans_xp.selection import choose_k, stability

__all__ = [
    "HistoryStep",
    "KMeans",
    "MiniBatchKMeans",
    "choose_k",
    "config_context",
    "datasets",
    "describe",
    "exceptions",
    "explain",
    "kmeans_plusplus",
    "load",
    "metrics",
    "plot",
    "scan",
    "stability",
    "warm_up",
]

# Names load on first use, so that `kmeans-xp --help` and a bare import stay quick.
_HOMES = {
    "HistoryStep": "_estimators.history",
    "KMeans": "_estimators.kmeans",
    "MiniBatchKMeans": "_estimators.minibatch",
    "choose_k": "selection",
    "config_context": "_runtime.config",
    "describe": "report._describe",
    "explain": "report._explain",
    "kmeans_plusplus": "_estimators.plusplus",
    "load": "_estimators.model_file",
    "scan": "_io.files",
    "stability": "selection",
    "warm_up": "_estimators.warm_up",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name in _HOMES:
            return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
        if name in __all__:
            return import_module(f"{__name__}.{name}")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
