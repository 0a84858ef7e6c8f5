"""Makes sure that a fit from another model's centres measures as that model did.

Otherwise the same rows would change cluster in silence, although the clusters kept their numbers.
"""

from typing import Any, NamedTuple

from kmeans_xp._estimators.protocol import refuse_pipeline
from kmeans_xp._runtime.arrays import HostArray
from kmeans_xp._runtime.metric import Metric


class ScaleChoice(NamedTuple):
    scale: str | None
    log_units: HostArray | None = None


def follow_start(init: Any, metric: Metric, scale: str | None, n_features: int) -> ScaleChoice:
    """The scaling for a fit from `init`. A model decides what "auto" and "log" leave open."""
    refuse_pipeline(init, "init")
    if not hasattr(init, "cluster_centers_") or init.cluster_centers_.shape[1] != n_features:
        return ScaleChoice(scale)
    # Another library's model is Euclidean and unscaled.
    if (theirs := getattr(init, "metric_", "euclidean")) != metric.name:
        raise _mismatch("metric", theirs, metric.name)
    if getattr(init, "feature_scales_", None) is None:
        if scale not in (None, "auto"):
            raise _mismatch("scale", None, scale)
        return ScaleChoice(None)
    units = init.feature_log_units_
    fitted = "standard" if units is None else "log"
    if scale not in ("auto", fitted) and not scale == init.scale == "log":
        raise _mismatch("scale", "log" if init.scale == "log" else fitted, scale)
    return ScaleChoice(fitted, units)


def _mismatch(name: str, theirs: str | None, ours: str | None) -> ValueError:
    return ValueError(
        f"The init model was fitted with {name}={theirs!r}, but this one has {name}={ours!r}, so "
        f"rows would change cluster. Pass {name}={theirs!r}; or, to change it on purpose, start "
        "from init=model.cluster_centers_."
    )
