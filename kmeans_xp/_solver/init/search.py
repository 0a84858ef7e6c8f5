"""The default start: search on a sample, then refine on growing samples."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from kmeans_xp._blocks.local import LocalRows
from kmeans_xp._blocks.rows import Rows
from kmeans_xp._runtime.arrays import Array, HostArray
from kmeans_xp._runtime.block import Block
from kmeans_xp._solver.centers import Objective
from kmeans_xp._solver.init import tuning
from kmeans_xp._solver.init.breathing import Breather, Optimum, last_centers, lloyd_with_momentum
from kmeans_xp._solver.init.clusters import wide_on_host
from kmeans_xp._solver.init.coreset import CoresetSampler
from kmeans_xp._solver.init.one_column import best_intervals
from kmeans_xp._solver.init.seeding import random_rows
from kmeans_xp._solver.init.tuning import CostModel
from kmeans_xp._solver.partition import Partition


def search(rows: Rows, objective: Objective, n_clusters: int, random: np.random.Generator) -> Array:
    """Centres from which a short Lloyd run on all rows reaches a good optimum."""
    if n_clusters == 1:
        return random_rows(rows, objective.metric, 1, random)
    model = CostModel(rows, n_clusters)
    breather, optimum, coreset = first_optimum(model, objective, model.first_size(), random)
    if rows.n_features > 1:
        optimum = breather.explore(optimum, model.effort())
    return finish(model, coreset.sample if coreset else None, objective, optimum)


def quick_search(
    rows: Rows, objective: Objective, n_clusters: int, size: int, random: np.random.Generator
) -> Partition:
    """The search for mini-batches, on about `size` rows. The result's rows stand for the table."""
    model = CostModel(rows, n_clusters)
    # Sampling a table that is hardly larger costs more than it saves.
    size = size if rows.n_rows > 3 * size else rows.n_rows
    breather, optimum, coreset = first_optimum(model, objective, size, random)
    optimum = breather.explore(optimum, model.step(rows.n_rows) + n_clusters // 2 * model.step(0))
    centers = rows.plan.device.put(optimum.clusters.centers, rows.dtype)
    larger = min(rows.n_rows // 4, model.affordable_size())
    if coreset is None or larger < 2 * size:
        return Partition.around(breather.rows, objective.metric, centers)
    sample = LocalRows.of_block(rows.plan, coreset.sample(larger))
    return lloyd_with_momentum(sample, objective, centers, 10, 1e-4).partition


class FirstOptimum(NamedTuple):
    breather: Breather
    optimum: Optimum
    coreset: CoresetSampler | None
    """None if the breather has the whole table."""


def first_optimum(
    model: CostModel, objective: Objective, size: int, random: np.random.Generator
) -> FirstOptimum:
    """Give every separate group a centre, working on a sample of about `size` rows."""
    rows, n_clusters, plan = model.rows, model.n_clusters, model.rows.plan
    if size >= rows.n_rows:
        breather = Breather(plan, rows.take(np.arange(rows.n_rows)), objective, random)
        optimum = breather.settle(breather.seed(n_clusters).centers, tuning.FIRST_STEPS)
        return FirstOptimum(breather, breather.repair(optimum), None)
    coreset = CoresetSampler(rows, objective.metric, size, random)
    centers, weights, _ = Breather(plan, coreset.sample(), objective, random).seed(n_clusters)
    least_weight = min(tuning.LEAST_SUPPORT * weights.sum() / size, weights.max())
    trusted = centers[weights >= least_weight]
    count = max(tuning.LEAST_BY_COST, tuning.BY_COST_PER_CENTER * n_clusters)
    for _ in range(4):
        cost = coreset.draw_by_cost(plan.device.put(trusted, rows.dtype), count)
        breather = Breather(plan, coreset.sample(), objective, random)
        optimum = breather.repair(breather.settle(centers, tuning.FIRST_STEPS))
        if optimum.cost * tuning.HIDING_FACTOR >= cost:
            break
        centers = trusted = optimum.clusters.centers
    return FirstOptimum(breather, optimum, coreset)


def finish(
    model: CostModel, draw: Callable[[int], Block] | None, objective: Objective, optimum: Optimum
) -> Array:
    """Fit the sample's optimum to the table. `draw` is None if they are one and the same."""
    rows, centers = model.rows, optimum.clusters.centers
    if model.n_clusters > 1 and rows.n_features == 1:
        centers = _cut_column(model, draw, objective, optimum)
    elif model.n_clusters > 1 and draw is not None:
        return _refine(model, draw, objective, optimum)
    return rows.plan.device.put(centers, rows.dtype)


def _cut_column(
    model: CostModel, draw: Callable[[int], Block] | None, objective: Objective, optimum: Optimum
) -> HostArray:
    rows, metric, size = model.rows, objective.metric, model.affordable_size()
    centers = np.sort(optimum.clusters.centers[:, 0])
    if objective.descends and not metric.unit and optimum.cost > 0:
        block = draw(size) if draw and rows.n_rows > size else rows.take(np.arange(rows.n_rows))
        column = wide_on_host(metric.as_centers(rows.plan.device, block.values))[:, 0]
        weights = None if block.weights is None else wide_on_host(block.weights)
        centers = best_intervals(column, weights, metric, centers, optimum.cost)
    return centers[:, None]


def _refine(
    model: CostModel, draw: Callable[[int], Block], objective: Objective, optimum: Optimum
) -> Array:
    """Settle the centres on ever larger samples, up to a quarter of the rows or all of them."""
    rows, n_clusters = model.rows, model.n_clusters
    centers = rows.plan.device.put(optimum.clusters.centers, rows.dtype)
    size, affordable = model.first_size(), model.affordable_size()
    largest, creeping = min(rows.n_rows // 4, affordable), False
    steps, tol = tuning.REFINING_STEPS, tuning.REFINING_TOL
    while 2 * size < largest and (creeping or size < tuning.AMPLE_PER_CENTER * n_clusters):
        size = min(tuning.GROWTH * size, largest)
        # Where the centres creep along a plateau, a larger sample shows a gentler slope.
        finer = min(tol, 0.1 * n_clusters / size) if creeping else tol
        sample = LocalRows.of_block(rows.plan, draw(size))
        run = lloyd_with_momentum(sample, objective, centers, steps, finer)
        centers, creeping = last_centers(run, objective), run.n_iter >= tuning.CREEPING_STEPS
    most = tuning.CREEPING_BUDGETS * rows.plan.budget // (rows.n_rows * model.row_bytes)
    if creeping and largest == affordable and most >= 2 * tuning.CREEPING_STEPS:
        run = lloyd_with_momentum(rows, objective, centers, min(most, 2 * steps), tol / 40)
        return last_centers(run, objective)
    # A sample's optimum is not the table's if it has few rows per centre and column.
    if size < 8 * n_clusters * rows.n_features and optimum.n_steps > 2:
        return last_centers(
            lloyd_with_momentum(rows, objective, centers, steps, tol / 2), objective
        )
    return centers
