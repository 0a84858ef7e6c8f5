"""Fits every k of a sweep."""

from collections.abc import Iterator
from copy import copy

import numpy as np

from kmeans_xp._estimators.kmeans import KMeans
from kmeans_xp._estimators.starts import count_starts, draw_start
from kmeans_xp._estimators.training import Training
from kmeans_xp._runtime.arrays import Array
from kmeans_xp._solver.centers import Objective
from kmeans_xp._solver.init.sweep import extend, search_each


def fit_each(
    training: Training,
    objective: Objective,
    template: KMeans,
    ks: list[int],
    warned: list[int],
    random: np.random.Generator,
) -> Iterator[KMeans]:
    """Yield a model like `template` for each of the rising `ks`, none worse than the one before.

    Only the `warned` k give warnings.
    """
    rows, init = training.rows, template.init
    n_starts = count_starts(init, template.n_init)
    searches = [
        search_each(rows, objective, ks, random) for _ in range(n_starts * (init == "auto"))
    ]

    def blank(k: int) -> KMeans:
        return copy(template).set_params(n_clusters=k, verbose=0)

    def fit(k: int, previous: KMeans | None) -> KMeans:
        searched = map(next, searches)

        def start() -> Array:
            if searches:
                return objective.metric.embed(rows.plan.xp, next(searched))
            return draw_start(training, objective, init, k, random)

        model = blank(k)._fit_from(training, start, n_starts, warn=k in warned)
        if previous is None or model.inertia_ <= previous.inertia_:
            return model
        grown = extend(rows, objective, training.to_points(previous.cluster_centers_), k)
        other = blank(k)._fit_from(training, lambda: grown, warn=False)
        return min(model, other, key=lambda each: each.inertia_)

    model = None
    for k in ks:
        yield (model := fit(k, model))
