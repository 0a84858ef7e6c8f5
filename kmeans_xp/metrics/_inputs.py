"""Opens a table for scoring, with its labels or with the model that gives them."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from typing import Any, NamedTuple

import numpy as np

from kmeans_xp._arguments import check_choice
from kmeans_xp._blocks.checks import check_weights
from kmeans_xp._blocks.open import plan_for
from kmeans_xp._blocks.rows import Rows
from kmeans_xp._blocks.survey import open_surveyed, warn_of_blank_rows
from kmeans_xp._estimators.limited_labels import limited_labels
from kmeans_xp._estimators.model import Model, check_model
from kmeans_xp._io.inputs import as_table
from kmeans_xp._io.labels import encode
from kmeans_xp._io.table import Table
from kmeans_xp._kernels.portable.assignment import nearest
from kmeans_xp._runtime.arrays import HostArray, to_host
from kmeans_xp._runtime.metric import Metric, find_metric
from kmeans_xp.metrics._model_columns import model_columns
from kmeans_xp.metrics._scatter import Labelling


class Labelled(NamedTuple):
    rows: Rows
    metric: Metric
    labelling: Labelling


def is_estimator(value: Any) -> bool:
    # A frame or a series would answer for a column named "fit".
    return hasattr(type(value), "fit")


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
    may_miss = skips_nan(missing)
    if is_estimator(labels):
        model = check_model(labels, "labels, if not one label for each row,")
        if metric is not None and find_metric(metric).name != model.metric_:
            raise ValueError(
                f"metric is {metric!r}, but the model measures {model.metric_} distance. Leave "
                "metric out, or pass the model's labels."
            )
        if may_miss:
            model = copy(model)
            model.missing = "ignore"
        table = model_columns(model, X)
        with open_predicted(model, table, weights, pairs * table.shape[0] // 2) as found:
            yield found
        return
    if isinstance(labels, str):
        raise TypeError(
            f"labels must hold one label per row, as the column table[{labels!r}] does."
        )
    table = as_table(X)
    n_rows = table.shape[0]
    chosen, coded = find_metric("euclidean" if metric is None else metric), encode(labels)
    if coded.codes.shape[0] != n_rows:
        raise ValueError(f"X has {n_rows} rows, but there are {coded.codes.shape[0]} labels.")
    weights, n_clusters = check_weights(weights, n_rows), len(coded.counts)
    with plan_for(table, n_rows // 2 if pairs else n_clusters) as plan:
        seen = open_surveyed(plan, table, chosen, weights, missing=may_miss)
        warn_of_blank_rows(seen.n_blank, table, chosen)
        rows, codes = seen.rows, seen.rows.split(coded.codes)
        yield Labelled(rows, seen.metric, Labelling.of(rows, codes, n_clusters, coded.counts))


@contextmanager
def open_predicted(
    model: Model, table: Table, weights: Any = None, n_points: int | None = None, labels: Any = None
) -> Iterator[Labelled]:
    """The rows as `model` measures them, with `labels` or else those of their nearest centres."""
    space, centers = model._space(), model.cluster_centers_
    if labels is not None:
        labels = _check_labels(labels, table.shape[0], centers.shape[0])
        if labels.min() < 0:
            given = check_weights(weights, len(labels))
            weights = (labels >= 0) * (1.0 if given is None else to_host(given))
    with space.survey(table, centers, weights, n_points=n_points) as seen:
        rows, metric = seen.rows, seen.metric
        if labels is None:
            points = space.to_points(rows.plan, centers, rows.dtype)
            found = limited_labels(model, rows, metric, points) or rows.keep(
                lambda plan, block: nearest(plan, block.values, metric, points)
            )
        else:
            found = rows.split(np.maximum(labels, 0))
        labelling = Labelling.of(rows, found, centers.shape[0])
        if not labelling.n_filled:
            raise ValueError(f"No row of {table.name} has both a value and a weight.")
        yield Labelled(rows, metric, labelling)


def _check_labels(labels: Any, n_rows: int, n_clusters: int) -> HostArray:
    found = to_host(labels)
    is_integers = found.shape == (n_rows,) and found.dtype.kind in "iu"
    if not (is_integers and found.min() >= -1 and found.max() < n_clusters):
        raise ValueError(
            f"labels must hold the model's cluster, from 0 to {n_clusters - 1} or -1, for each of "
            f"the {n_rows} rows. To describe the clusters by a category, make it a column of X."
        )
    return found.astype(np.int32)


def check_comparable(labelling: Labelling) -> None:
    if not labelling.can_compare:
        raise ValueError(
            f"Number of labels is {labelling.n_filled}. Valid values are 2 to n_samples - 1 "
            "(inclusive)."
        )
