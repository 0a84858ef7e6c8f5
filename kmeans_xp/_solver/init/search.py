"""The default start: search on a sample, then refine on growing samples."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from kmeans_xp._blocks.local import LocalRows
from kmeans_xp._blocks.rows import Rows
from kmeans_xp._runtime.arrays import Array, HostArray
from kmeans_xp._runtime.block import Block
from kmeans_xp._solver.batches import Draws
from kmeans_xp._solver.centers import Objective
from kmeans_xp._solver.init import tuning
from kmeans_xp._solver.init.breathing import (
    Breather,
    Optimum,
    centers_of,
    last_centers,
    lloyd_with_momentum,
)
from kmeans_xp._solver.init.clusters import wide_on_host
from kmeans_xp._solver.init.coreset import CoresetSampler
from kmeans_xp._solver.init.explore import explore
from kmeans_xp._solver.init.one_column import best_intervals
from kmeans_xp._solver.init.seeding import random_rows
from kmeans_xp._solver.init.sparse_search import dense_if_small, sparse_search
from kmeans_xp._solver.init.tuning import CostModel
from kmeans_xp._solver.partition import Partition


def search(rows: Rows, objective: Objective, n_clusters: int, random: np.random.Generator) -> Array:
    """Centres from which a short Lloyd run on all rows reaches a good optimum."""
    return centers_of(_search(rows, objective, n_clusters, random), objective)


def searched_start(
    rows: Rows, objective: Objective, n_clusters: int, random: np.random.Generator
) -> Array | Partition:
    """Like `search`; but if that ended on all rows, their partition, which spares a cold pass."""
    found = _search(rows, objective, n_clusters, random)
    centers = objective.metric.embed(rows.plan.xp, centers_of(found, objective))
    if isinstance(found, Partition) and found.rows is rows:
        # This step also takes the momentum out of the next.
        return found.reassigned(found.at.moved_to(rows.plan, objective.metric, centers))
    return centers


def _search(
    rows: Rows, objective: Objective, n_clusters: int, random: np.random.Generator
) -> Array | Partition:
    if n_clusters == 1:
        return random_rows(rows, objective.metric, 1, random)
    if (rows := dense_if_small(rows)).is_sparse:
        return sparse_search(rows, objective.metric, n_clusters, random)
    model = CostModel(rows, n_clusters)
    breather, optimum, coreset = first_optimum(model, objective, model.first_size(), random)
    if rows.n_features > 1:
        optimum = explore(breather, optimum, model.effort(), random)
    return finish(model, coreset.sample if coreset else None, objective, optimum)


def quick_search(
    rows: Rows, objective: Objective, n_clusters: int, size: int, random: np.random.Generator
) -> Partition:
    """The search for mini-batches, on about `size` rows. The result's rows stand for the table."""
    if (rows := dense_if_small(rows)).is_sparse:
        rows = Draws(rows, random).sample(tuning.GROWTH * size)
        centers = sparse_search(rows, objective.metric, n_clusters, random, quick=True)
        return Partition.around(rows, objective.metric, centers)
    model = CostModel(rows, n_clusters)
    # Sampling a table that is hardly larger costs more than it saves.
    size = model.sample_or_all(size, worth=3)
    breather, optimum, coreset = first_optimum(model, objective, size, random)
    effort = model.step(rows.n_rows) + n_clusters // 2 * model.step(0)
    optimum = explore(breather, optimum, breather.spent + effort, random)
    centers = rows.plan.device.put(optimum.clusters.centers, rows.dtype)
    larger = model.largest_size()
    if coreset is None or larger < 2 * size:
        return Partition.around(breather.rows, objective.metric, centers)
    sample = LocalRows.of_block(rows.plan, coreset.sample(larger))
    return lloyd_with_momentum(
        sample, objective, centers, tuning.FIRST_STEPS, tuning.LAST_TOL
    ).partition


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
    seeding_size = min(size, model.seeding_size())
    if seeding_size == rows.n_rows:
        breather = Breather(plan, rows.whole(), objective, random, rows)
        return FirstOptimum(breather, breather.repaired(breather.seed(n_clusters)), None)
    coreset = CoresetSampler(rows, objective.metric, seeding_size, random)
    breather = Breather(plan, coreset.sample(), objective, random)
    seeds = breather.seed(n_clusters)
    if size == rows.n_rows:
        breather = breather.on(rows.whole(), rows)
        return FirstOptimum(breather, breather.repaired(seeds), None)
    least_weight = tuning.LEAST_SUPPORT * seeds.weights.sum() / seeding_size
    trusted = seeds.centers[seeds.weights >= min(least_weight, seeds.weights.max())]
    count = min(max(tuning.LEAST_BY_COST, tuning.BY_COST_PER_CENTER * n_clusters), size // 4 + 1)
    for _ in range(tuning.MOST_ROUNDS):
        usual_cost = float(np.average(seeds.mean_costs, weights=seeds.weights))
        cost = coreset.draw_by_cost(plan.device.put(trusted, rows.dtype), usual_cost, count)
        breather = breather.on(coreset.sample(size))
        optimum = breather.repaired(seeds)
        if optimum.cost * tuning.HIDING_FACTOR >= cost:
            break
        seeds, trusted = optimum.clusters, optimum.clusters.centers
    return FirstOptimum(breather, optimum, coreset)


def finish(
    model: CostModel, draw: Callable[[int], Block] | None, objective: Objective, optimum: Optimum
) -> Array | Partition:
    """Fit the sample's optimum to the table. `draw` is None if they are one and the same."""
    rows, centers = model.rows, optimum.clusters.centers
    if model.n_clusters > 1 and rows.n_features == 1:
        centers = _cut_column(model, draw, objective, optimum)
    elif model.n_clusters > 1 and draw is not None and not optimum.is_crisp:
        return _refine(model, draw, objective, optimum)
    elif optimum.partition and optimum.partition.rows is rows:
        if optimum.is_crisp:
            return optimum.partition
        steps, tol = tuning.REFINING_STEPS, tuning.LAST_TOL
        return lloyd_with_momentum(rows, objective, optimum.partition, steps, tol).partition
    return rows.plan.device.put(centers, rows.dtype)


def _cut_column(
    model: CostModel, draw: Callable[[int], Block] | None, objective: Objective, optimum: Optimum
) -> HostArray:
    rows, metric, size = model.rows, objective.metric, model.affordable_size()
    centers = np.sort(optimum.clusters.centers[:, 0])
    if objective.descends and not metric.unit and optimum.cost > 0:
        block = draw(size) if draw and rows.n_rows > size else rows.whole()
        column = wide_on_host(metric.as_centers(rows.plan.device, block.values))[:, 0]
        weights = None if block.weights is None else wide_on_host(block.weights)
        centers = best_intervals(column, weights, metric, centers, optimum.cost)
    return centers[:, None]


def _refine(
    model: CostModel, draw: Callable[[int], Block], objective: Objective, optimum: Optimum
) -> Array | Partition:
    """Settle the centres on ever larger samples, up to a quarter of the rows or all of them."""
    rows, n_clusters = model.rows, model.n_clusters
    centers = rows.plan.device.put(optimum.clusters.centers, rows.dtype)
    size, largest, creeping = model.first_size(), model.largest_size(), False
    steps, tol = tuning.REFINING_STEPS, tuning.REFINING_TOL

    while 2 * size < largest and (creeping or size < tuning.AMPLE_PER_CENTER * n_clusters):
        size = largest if model.on_gpu else min(tuning.GROWTH * size, largest)
        # Where the centres creep along a plateau, a larger sample shows a gentler slope.
        finer = min(tol, 0.1 * n_clusters / size) if creeping else tol
        sample = LocalRows.of_block(rows.plan, draw(size))
        run = lloyd_with_momentum(sample, objective, centers, steps, finer)
        centers, creeping = last_centers(run, objective), run.n_iter >= tuning.CREEPING_STEPS
        del sample, run  # Before the next is drawn.
    most = tuning.CREEPING_BUDGETS * rows.plan.budget // (rows.n_rows * model.row_bytes)
    if model.on_gpu:
        steps = tuning.GPU_STEPS + int(tuning.GPU_REFINING / model.step(rows.n_rows))
        tol = tuning.GPU_TOL
    elif creeping and largest == model.affordable_size() and most >= 2 * tuning.CREEPING_STEPS:
        steps, tol = min(most, 2 * steps), tuning.CREEPING_TOL
    elif size < tuning.ROWS_PER_CELL * n_clusters * rows.n_features:
        tol /= 2
    else:
        return centers
    return lloyd_with_momentum(rows, objective, centers, steps, tol).partition
