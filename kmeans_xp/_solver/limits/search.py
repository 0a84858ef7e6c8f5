"""The default start under size limits.

The best free centres are often poor here, since they are spent on small groups and far rows. So
they are only the first of several starts on a sample, from the best of which centres are moved out
of clusters that are starved of rows, into those that overflow.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from kmeans_xp._blocks.rows import Rows
from kmeans_xp._runtime.arrays import Array, HostArray
from kmeans_xp._solver.centers import Objective
from kmeans_xp._solver.init.breathing import last_centers, lloyd_with_momentum
from kmeans_xp._solver.init.clusters import wide_on_host
from kmeans_xp._solver.init.search import search
from kmeans_xp._solver.init.seeding import centers_at, random_rows
from kmeans_xp._solver.limits.assignment import LimitedAssigner, uniform_sample
from kmeans_xp._solver.limits.sizes import SizeLimits
from kmeans_xp._solver.partition import assign_to_nearest

_LEAST_SAMPLE, _ROWS_PER_CENTER = 2048, 64
_GROWTH = 5
_STEPS, _TOL = 15, 1e-3
_REFINING_STEPS, _REFINING_TOL = 40, 1e-4
_FRESH, _SWAPS = 1, 8


class _Optimum(NamedTuple):
    inertia: float
    centers: Array
    prices: HostArray
    costs: HostArray
    """Of each cluster."""
    labels: HostArray


def search_within(
    rows: Rows,
    objective: Objective,
    limits: SizeLimits,
    n_clusters: int,
    random: np.random.Generator,
) -> Array:
    """Centres from which a short Lloyd run within `limits` reaches a good optimum."""
    metric, assigner = objective.metric, LimitedAssigner(limits, n_clusters)
    free = search(rows, replace(objective, assign=assign_to_nearest), n_clusters, random)
    free = metric.embed(rows.plan.xp, free)
    if assigner.nearest_if_allowed(rows, metric, free) is not None:
        return free
    objective = replace(objective, assign=assigner)

    def settle(sample: Rows, centers: Array, steps: int = _STEPS, tol: float = _TOL) -> _Optimum:
        run = lloyd_with_momentum(sample, objective, centers, steps, tol)
        partition = run.partition
        labels = np.concatenate([wide_on_host(each) for each in partition.labels])
        costs = wide_on_host(partition.cluster_costs())
        return _Optimum(
            partition.inertia(), last_centers(run, objective), assigner.prices, costs, labels
        )

    size = max(_LEAST_SAMPLE, _ROWS_PER_CENTER * n_clusters)
    size = size if 2 * size < rows.n_rows else rows.n_rows
    sample = uniform_sample(rows, size, random)
    best = settle(sample, free)
    for _ in range(_FRESH):
        trial = settle(sample, random_rows(sample, metric, n_clusters, random))
        best = min(best, trial, key=lambda each: each.inertia)
    for _ in range(_SWAPS):
        assigner.prices = best.prices
        trial = settle(sample, _swapped(sample, objective, best, random))
        best = min(best, trial, key=lambda each: each.inertia)
    assigner.prices = best.prices
    while size < rows.n_rows:
        size = _GROWTH * size if 2 * _GROWTH * size < rows.n_rows else rows.n_rows
        best = settle(
            uniform_sample(rows, size, random), best.centers, _REFINING_STEPS, _REFINING_TOL
        )
    return best.centers


def _swapped(
    rows: Rows, objective: Objective, optimum: _Optimum, random: np.random.Generator
) -> Array:
    k = len(optimum.prices)
    centers = wide_on_host(optimum.centers).copy()
    m = max(1, int(random.integers(k // 8 + 1)))
    order = np.argsort(optimum.prices, stable=True)
    ranks = (random.random((2, m)) ** 2 * k).astype(int)
    starved, full = order[ranks[0]], order[k - 1 - ranks[1]]
    numbers = np.array([random.choice(np.flatnonzero(optimum.labels == each)) for each in full])
    centers[starved] = wide_on_host(centers_at(rows, objective.metric, numbers))
    return rows.plan.device.put(centers, rows.dtype)
