"""Turns `init` and `n_init` into starting centres."""

import inspect
from typing import Any

import numpy as np

from kmeans_xp._arguments import check_integer
from kmeans_xp._blocks.checks import check_values
from kmeans_xp._estimators.names import check_columns
from kmeans_xp._estimators.training import Training
from kmeans_xp._io.inputs import as_table
from kmeans_xp._io.table import Table
from kmeans_xp._runtime.arrays import Array
from kmeans_xp._solver.centers import Objective
from kmeans_xp._solver.init import seeding
from kmeans_xp._solver.init.plusplus import plusplus
from kmeans_xp._solver.init.search import searched_start
from kmeans_xp._solver.partition import Partition
from kmeans_xp.exceptions import warn_caller

_NAMED = ("auto", "k-means++", "random", "gaussian")


def count_starts(init: Any, n_init: Any, random_starts: int = 10) -> int:
    """Check both arguments, and return how many starts they ask for."""
    named = isinstance(init, str)
    if init is None or (named and init not in _NAMED):
        raise ValueError(
            f"init must be one of {', '.join(map(repr, _NAMED))}, an array, a fitted model or a "
            f"callable; got {init!r}."
        )
    if isinstance(n_init, str) and n_init == "auto":
        return random_starts if callable(init) or (named and init == "random") else 1
    count = check_integer("n_init, if not 'auto',", n_init)
    if named or callable(init):
        return count
    if count > 1:
        message = f"Explicit initial center position passed: performing only one init, not {count}."
        warn_caller(message, RuntimeWarning)
    return 1


def is_model(init: Any) -> bool:
    return hasattr(init, "cluster_centers_") or hasattr(init, "fit")


def draw_start(
    training: Training,
    objective: Objective,
    init: Any,
    n_clusters: int,
    random: np.random.Generator,
) -> Array | Partition:
    """Starting centres, as the solver takes them. Only "auto" may give a partition."""
    rows, metric = training.rows, objective.metric
    if not isinstance(init, str):
        points = _given(training, init, n_clusters, random)
    elif init == "auto":
        return searched_start(rows, objective, n_clusters, random)
    elif init == "k-means++":
        return seeding.centers_at(rows, metric, plusplus(rows, metric, n_clusters, random))
    elif init == "random":
        return seeding.random_rows(rows, metric, n_clusters, random)
    else:
        points = seeding.gaussian(rows, n_clusters, random)
    return metric.embed(rows.plan.xp, points)


def _given(training: Training, init: Any, n_clusters: int, random: np.random.Generator) -> Array:
    table, plan = training.table, training.rows.plan
    if is_model(init):
        init = _centers_of(init, table)
    elif callable(init):
        init = _call(
            init, table.as_given(), n_clusters, np.random.RandomState(random.bit_generator)
        )
    given = as_table(init, "init")
    for length, wanted, noun in zip(
        given.shape, (n_clusters, table.shape[1]), ("clusters", "features of the data"), strict=True
    ):
        if length != wanted:
            raise ValueError(
                f"The shape of the initial centers {given.shape} does not match the number of "
                f"{noun} {wanted}. Change init."
            )
    if None not in (given.names, table.names) and given.names != table.names:
        raise ValueError(f"init has the columns {given.names}, but X has {table.names}.")
    wide = training.space.to_points(plan, given.read(0, n_clusters), plan.device.wide)
    dtype = table.dtype if training.space.scaling is None else plan.device.wide_name
    check_values(plan, given, wide, 0, dtype, training.space.metric.unit)
    return plan.xp.astype(wide, training.rows.dtype, copy=True)


def _centers_of(model: Any, table: Table) -> Any:
    """The centres of one of our models or another library's, once its columns are seen to match."""
    if not hasattr(model, "cluster_centers_"):
        raise ValueError("init is a model that has not been fitted.")
    names = getattr(model, "column_names_", getattr(model, "feature_names_in_", None))
    fitted = None if names is None else tuple(names)
    check_columns(table, fitted, model.cluster_centers_.shape[1], "the init model")
    return model.cluster_centers_


def _call(init: Any, X: Any, n_clusters: int, random_state: np.random.RandomState) -> Any:
    try:
        inspect.signature(init).bind(X, n_clusters, random_state=random_state)
    except TypeError:  # Its third parameter has another name.
        return init(X, n_clusters, random_state)
    return init(X, n_clusters, random_state=random_state)
