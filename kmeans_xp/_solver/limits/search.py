"""The default start under size limits.

The best free centres are often poor here, since they are spent on small groups and far rows. So
they are only the first of several starts on a sample. The prices then guide the search: a centre
is moved out of a cluster that is starved of rows, into one that turns rows away.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from kmeans_xp._blocks.rows import Rows
from kmeans_xp._runtime.arrays import Array, HostArray, to_host
from kmeans_xp._runtime.block import Block
from kmeans_xp._runtime.metric import Metric
from kmeans_xp._runtime.plan import Plan
from kmeans_xp._solver.centers import Objective
from kmeans_xp._solver.init.breathing import last_centers, lloyd_with_momentum
from kmeans_xp._solver.init.search import search
from kmeans_xp._solver.init.seeding import centers_at, random_rows
from kmeans_xp._solver.limits.assignment import LimitedAssigner, uniform_sample
from kmeans_xp._solver.limits.sizes import SizeLimits

# Enough rows to rank optima by. Steps on fewer would be no quicker.
_LEAST_SAMPLE, _ROWS_PER_CENTER = 2048, 64
# Trials after the first, and the pairs of a row and a centre that they may measure in a step each.
# With many clusters a trial is dear, and the first optimum is as good as any.
_MOST_TRIALS, _TRIAL_PAIRS = 8, 2**23
# A trial need only be ranked, whereas each later sample should leave the next little to do.
_TRIAL_STEPS, _TRIAL_TOL = 15, 1e-3
_REFINING_STEPS, _REFINING_TOL = 40, 1e-4
# From one sample to the next, so that all the smaller ones cost a quarter of the last.
_GROWTH = 5
# If a larger sample is done with in so few steps, the run on all rows will be too.
_SETTLED_STEPS = 2


class _Optimum(NamedTuple):
    inertia: float
    centers: Array
    prices: HostArray
    labels: HostArray
    """-1 for rows of weight 0."""
    n_steps: int


def search_within(
    rows: Rows,
    objective: Objective,
    limits: SizeLimits,
    n_clusters: int,
    random: np.random.Generator,
) -> Array:
    """Centres from which a short Lloyd run within `limits` reaches a good optimum."""
    metric, xp, assigner = objective.metric, rows.plan.xp, LimitedAssigner(limits, n_clusters)
    free = metric.embed(xp, search(rows, objective, n_clusters, random))
    if assigner.nearest_if_allowed(rows, metric, free) is not None:
        return free
    limited = replace(objective, assign=assigner)

    def settle(sample: Rows, centers: Array, steps: int, tol: float) -> _Optimum:
        run = lloyd_with_momentum(sample, limited, centers, steps, tol)
        labels = np.concatenate(sample.map(_weighted_labels, run.partition.labels))
        centers = metric.embed(xp, last_centers(run, limited))
        return _Optimum(run.partition.inertia(), centers, assigner.prices, labels, run.n_iter)

    sample = _sample(rows, max(_LEAST_SAMPLE, _ROWS_PER_CENTER * n_clusters), n_clusters, random)
    best = settle(sample, free, _TRIAL_STEPS, _TRIAL_TOL)
    n_pairs = sample.n_rows * n_clusters + n_clusters * rows.n_features
    for turn in range(min(_MOST_TRIALS, _TRIAL_PAIRS // n_pairs)):
        if turn == 0:
            start = random_rows(sample, metric, n_clusters, random)
        else:
            start = _swapped(sample, metric, best, random)
        trial = settle(sample, start, _TRIAL_STEPS, _TRIAL_TOL)
        best = min(best, trial, key=lambda each: each.inertia)
        assigner.prices = best.prices
    while True:
        size, sample = sample.n_rows, _sample(rows, _GROWTH * sample.n_rows, n_clusters, random)
        sample = sample if sample.n_rows > size else rows
        best = settle(sample, best.centers, _REFINING_STEPS, _REFINING_TOL)
        if sample is rows or best.n_steps <= _SETTLED_STEPS:
            # As without limits, the clusters of one column are numbered from low to high.
            return xp.sort(best.centers, axis=0) if rows.n_features == 1 else best.centers


def _sample(rows: Rows, size: int, n_clusters: int, random: np.random.Generator) -> Rows:
    """About `size` rows; or all, if that saves little or leaves too few that have weight."""
    sample = uniform_sample(rows, size, random) if 2 * size < rows.n_rows else rows
    n_counted = sum(sample.map(_count_weighted)) if rows.weighted else sample.n_rows
    return sample if n_counted >= 8 * n_clusters else rows


def _count_weighted(plan: Plan, block: Block) -> int:
    return int(plan.xp.count_nonzero(block.weights))


def _weighted_labels(plan: Plan, block: Block, labels: Array) -> HostArray:
    weights = block.weights
    return to_host(labels if weights is None else plan.xp.where(weights > 0, labels, -1))


def _swapped(rows: Rows, metric: Metric, optimum: _Optimum, random: np.random.Generator) -> Array:
    """The centres, with a few of low price moved onto rows of clusters of high price."""
    n_clusters, labels = len(optimum.prices), optimum.labels
    count = max(1, int(random.integers(n_clusters // 8 + 1)))
    # Squared uniform numbers favour the ends of each ranking, but reach all of it.
    lows, highs = random.random((2, count)) ** 2
    starved = optimum.prices.argsort(stable=True)[(lows * n_clusters).astype(np.intp)]
    counted = random.permutation(np.flatnonzero(labels >= 0))
    by_price = counted[np.argsort(-optimum.prices[labels[counted]], stable=True)]
    added = centers_at(rows, metric, by_price[(highs * len(by_price)).astype(np.intp)])
    centers = to_host(optimum.centers).copy()
    centers[starved] = to_host(added)
    return rows.plan.device.put(centers, rows.dtype)
