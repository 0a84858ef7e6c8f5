"""The default start: search on a sample, then refine on growing samples."""

import math
from collections.abc import Callable

import numpy as np

from kmeans_xp._blocks.local import LocalRows
from kmeans_xp._blocks.rows import Rows
from kmeans_xp._runtime.arrays import Array
from kmeans_xp._runtime.block import Block
from kmeans_xp._runtime.metric import Metric
from kmeans_xp._solver.centers import Objective
from kmeans_xp._solver.init.breathing import breathe, lloyd_with_momentum, outcome, step_work
from kmeans_xp._solver.init.coreset import CoresetSampler
from kmeans_xp._solver.init.moves import Moves
from kmeans_xp._solver.init.seeding import random_rows

_LEAST_SAMPLE = 4096
# With this many rows each, centres cost the table about as little extra as the default `tol`.
_AMPLE_PER_CENTER = 20_000
_GROWTH, _STEPS, _CREEPING_STEPS, _TOL = 6, 40, 8, 6e-5
# Creeping on all rows gains a few hundredths of a percent, so it may read only this many budgets.
_CREEPING_BUDGETS = 64
# A search may always spend this much, times the root of k: about 4 ms on one core.
_BASE_EFFORT = 122e6


def search(rows: Rows, objective: Objective, n_clusters: int, random: np.random.Generator) -> Array:
    """Centres from which a short Lloyd run on all rows reaches a good optimum."""
    if n_clusters == 1:
        return random_rows(rows, 1, random)
    sample, coreset = first_sample(rows, objective.metric, n_clusters, random)
    centers = Moves(rows.plan, sample, objective.metric, random).seed(n_clusters)
    centers = breathe(rows.plan, sample, objective, centers, effort_for(rows, n_clusters), random)
    return centers if coreset is None else refine(rows, coreset.sample, objective, centers)


def first_sample(
    rows: Rows, metric: Metric, n_clusters: int, random: np.random.Generator
) -> tuple[Block, CoresetSampler | None]:
    """The rows to search on, and the pilot that drew them. A small table is taken whole."""
    size = _first_size(rows, n_clusters)
    if size == rows.n_rows:
        return rows.take(np.arange(size)), None
    coreset = CoresetSampler(rows, metric, n_clusters, random)
    return coreset.sample(size), coreset


def effort_for(rows: Rows, n_clusters: int) -> float:
    """The `step_work` that a search may spend: a fixed amount, and more as the job grows."""
    step, full_step, idle_step = (
        step_work(n_rows, rows.n_features, n_clusters)
        for n_rows in (_first_size(rows, n_clusters), rows.n_rows, 0)
    )
    base = _BASE_EFFORT * math.sqrt(n_clusters)
    return base + min(120 * (step - idle_step), max(4 * base, 5 * full_step))


def refine(rows: Rows, draw: Callable[[int], Block], objective: Objective, centers: Array) -> Array:
    """Settle the centres on ever larger samples, up to a quarter of the rows or all of them."""
    n_clusters = centers.shape[0]
    size, affordable = _first_size(rows, n_clusters), affordable_size(rows, n_clusters)
    largest, creeping = min(rows.n_rows // 4, affordable), False
    while 2 * size < largest and (creeping or size < _AMPLE_PER_CENTER * n_clusters):
        size = min(_GROWTH * size, largest)
        # Where the centres creep along a plateau, a larger sample shows a gentler slope.
        tol = min(_TOL, 0.1 * n_clusters / size) if creeping else _TOL
        run = lloyd_with_momentum(
            LocalRows.of_block(rows.plan, draw(size)), objective, centers, _STEPS, tol
        )
        (centers, _), creeping = outcome(run, objective), run.n_iter >= _CREEPING_STEPS
    steps = _CREEPING_BUDGETS * rows.plan.budget // (rows.n_rows * _row_bytes(rows))
    if creeping and largest == affordable and steps >= 2 * _CREEPING_STEPS:
        run = lloyd_with_momentum(rows, objective, centers, min(steps, 2 * _STEPS), _TOL / 40)
        return outcome(run, objective)[0]
    # A sample's optimum is not the table's if it has few rows per centre and column.
    if size < 8 * n_clusters * rows.n_features:
        return outcome(lloyd_with_momentum(rows, objective, centers, _STEPS, _TOL / 2), objective)[
            0
        ]
    return centers


def _first_size(rows: Rows, n_clusters: int) -> int:
    affordable = affordable_size(rows, n_clusters)
    per_center = min(48 + 5 * rows.n_features, 128)
    # Rows are nearly free until they cost as much as the fixed part of a step.
    fixed = step_work(0, rows.n_features, n_clusters)
    free = int(1.25 * fixed / (step_work(1, rows.n_features, n_clusters) - fixed))
    size = max(_LEAST_SAMPLE, per_center * n_clusters, min(free, 640 * n_clusters))
    return rows.n_rows if rows.n_rows <= min(1.6 * size, affordable) else min(size, affordable)


def affordable_size(rows: Rows, n_clusters: int) -> int:
    """The most sampled rows that the budget allows, unless that is too few to search on."""
    # While it is drawn, a sample exists up to three times over.
    return max(rows.plan.budget // (3 * _row_bytes(rows) + 128), 8 * n_clusters, 2048)


def _row_bytes(rows: Rows) -> int:
    return int(rows.n_features * rows.plan.xp.finfo(rows.dtype).bits // 8)
