"""Opens a table for scoring, with its labels or with the model that gives them."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from kmeans_xp._arguments import check_choice
from kmeans_xp._blocks.checks import check_weights
from kmeans_xp._blocks.open import plan_for
from kmeans_xp._blocks.rows import Rows
from kmeans_xp._blocks.survey import open_surveyed, warn_of_blank_rows
from kmeans_xp._estimators.model import Model
from kmeans_xp._io.inputs import as_table
from kmeans_xp._io.labels import encode
from kmeans_xp._kernels.portable.assignment import nearest
from kmeans_xp._runtime.metric import Metric, find_metric
from kmeans_xp.metrics._scatter import Labelling


class Labelled(NamedTuple):
    rows: Rows
    metric: Metric
    labelling: Labelling


def is_estimator(value: Any) -> bool:
    # A frame or a series would answer for a column named "fit".
    return hasattr(type(value), "fit")


def check_model(model: Any, name: str = "model") -> Model:
    """Refuse all but a fitted model of ours, saying what to pass instead."""
    if isinstance(model, Model):
        model._check_fitted()
        return model
    advice = ""
    if is_estimator(model) and hasattr(model, "steps"):
        advice = " Pass its last step, pipeline[-1], with the rows pipeline[:-1].transform(X)."
    elif is_estimator(model):
        advice = " KMeans(k, init=that_model).fit(X) takes over its clusters."
    elif hasattr(type(model), "model"):
        advice = " Pass its `model`."
    raise TypeError(
        f"{name} must be a fitted KMeans or MiniBatchKMeans of kmeans_xp, but is a "
        f"{type(model).__name__}.{advice}"
    )


def skips_nan(missing: str) -> bool:
    check_choice("missing", missing, ("raise", "ignore"))
    return missing == "ignore"


@contextmanager
def open_labelled(
    X: Any,
    labels: Any,
    metric: str | None = None,
    weights: Any = None,
    missing: str = "raise",
    pairs: bool = False,
) -> Iterator[Labelled]:
    """With `pairs`, the plan is for measuring rows against each other."""
    if is_estimator(X):
        raise TypeError("A score takes the table first, and then the labels or the model.")
    table, may_miss = as_table(X), skips_nan(missing)
    n_rows = table.shape[0]
    n_points = n_rows // 2 if pairs else None
    if is_estimator(labels):
        model = check_model(labels, "labels, if not one label for each row,")
        if metric is not None and find_metric(metric).name != model.metric_:
            raise ValueError(
                f"metric is {metric!r}, but the model measures {model.metric_} distance. Leave "
                "metric out, or pass the model's labels."
            )
        with open_predicted(model, table, weights, n_points) as found:
            yield found
        return
    if isinstance(labels, str):
        raise TypeError(f"labels must hold one label per row, as the column table[{labels!r}] does.")
    chosen, coded = find_metric("euclidean" if metric is None else metric), encode(labels)
    if coded.codes.shape[0] != n_rows:
        raise ValueError(f"X has {n_rows} rows, but there are {coded.codes.shape[0]} labels.")
    weights, n_clusters = check_weights(weights, n_rows), len(coded.counts)
    with plan_for(table, n_points or n_clusters) as plan:
        seen = open_surveyed(plan, table, chosen, weights, missing=may_miss)
        warn_of_blank_rows(seen.n_blank, table, chosen)
        rows, codes = seen.rows, seen.rows.split(coded.codes)
        yield Labelled(rows, seen.metric, Labelling.of(rows, codes, n_clusters, coded.counts))


@contextmanager
def open_predicted(
    model: Model, X: Any, weights: Any = None, n_points: int | None = None
) -> Iterator[Labelled]:
    """The rows as `model` measures them, each labelled with its nearest centre."""
    space, centers = model._space(), model.cluster_centers_
    with space.survey(X, centers, weights, n_points=n_points) as seen:
        rows, metric = seen.rows, seen.metric
        points = space.to_points(rows.plan, centers, rows.dtype)
        labels = rows.keep(lambda plan, block: nearest(plan, block.values, metric, points))
        yield Labelled(rows, metric, Labelling.of(rows, labels, centers.shape[0]))


def check_comparable(labelling: Labelling) -> None:
    if not labelling.can_compare:
        raise ValueError(
            f"Number of labels is {labelling.n_filled}. Valid values are 2 to n_samples - 1 "
            "(inclusive)."
        )
