"""Fits every k of a sweep."""

from collections.abc import Iterator
from copy import copy

import numpy as np

from kmeans_xp._backend.arrays import Array
from kmeans_xp._data.rows import Rows
from kmeans_xp._estimators.kmeans import KMeans
from kmeans_xp._estimators.starts import count_starts, draw_start
from kmeans_xp._estimators.training import Training
from kmeans_xp._solver.centers import Objective
from kmeans_xp._solver.partition import Partition
from kmeans_xp._solver.refill import farthest_rows


def fit_each(
    training: Training,
    objective: Objective,
    template: KMeans,
    ks: list[int],
    random: np.random.Generator,
) -> Iterator[KMeans]:
    """Yield a model like `template` for each of the rising `ks`, none worse than the one before."""
    n_starts, previous = count_starts(template.init, template.n_init), None

    def blank(k: int) -> KMeans:
        return copy(template).set_params(n_clusters=k, verbose=0)

    def fit(k: int, previous: KMeans | None) -> KMeans:
        def start() -> Array:
            return draw_start(training, objective, template.init, k, random)

        model = blank(k)._fit_from(training, start, n_starts)
        if previous is None or model.inertia_ <= previous.inertia_:
            return model
        grown = _grow(training.rows, objective, training.to_points(previous.cluster_centers_), k)
        return min(model, blank(k)._fit_from(training, lambda: grown), key=lambda m: m.inertia_)

    for k in ks:
        yield (previous := fit(k, previous))


def _grow(rows: Rows, objective: Objective, points: Array, k: int) -> Array:
    """`points`, and the rows that they serve worst. No row's cost can be higher than before."""
    xp, missing = rows.plan.xp, k - points.shape[0]
    numbers = farthest_rows(Partition(rows, objective.metric, points), points, missing)
    added = rows.take(np.resize(numbers, missing)).values
    return xp.concat([points, objective.metric.embed(xp, added)])
