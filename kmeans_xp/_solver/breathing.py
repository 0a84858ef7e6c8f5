"""Looks for a good optimum on one block of rows.

The idea is Fritzke's breathing k-means: add centres where the error is highest, let them settle,
remove as many of the least useful, and keep the outcome if it is better.
"""

import numpy as np

from kmeans_xp._backend.arrays import Array
from kmeans_xp._backend.block import Block
from kmeans_xp._backend.plan import Plan
from kmeans_xp._data.local import LocalRows
from kmeans_xp._data.rows import Rows
from kmeans_xp._solver.centers import Objective
from kmeans_xp._solver.lloyd import Run, lloyd
from kmeans_xp._solver.moves import Moves
from kmeans_xp._solver.partition import Partition

# How far past its target a centre is moved, as a share of its step.
_OVERSHOOT = 0.8
# The most Lloyd steps at the start, after adding centres, and after removing them.
_FIRST_STEPS, _STEPS_IN, _STEPS_OUT = 10, 3, 7
_TOL = 1e-4
# A breath counts as a success if it gains this share. The next one starts from its outcome unless
# that is worse than the best by this share, which lets the search wander across a plateau.
_GAIN, _LEEWAY = 1e-3, 4e-3
# Failed breaths of depth 2 or less to sit through, per cluster.
_PATIENCE = 0.5
# What a pass costs however few its rows, in the units of `step_work`.
_OVERHEAD = 4e6


def step_work(n_rows: int, n_features: int, n_clusters: int) -> float:
    """A Lloyd step's rough cost. Effort is counted in this and not in time, to be repeatable."""
    return _OVERHEAD + n_rows * (n_clusters + 8) * (n_features + 8)


def settle(
    plan: Plan, block: Block, objective: Objective, centers: Array, steps: int, tol: float
) -> Run:
    return overshoot(LocalRows.of_block(plan, block), objective, centers, steps, tol)


def overshoot(rows: Rows, objective: Objective, centers: Array, steps: int, tol: float) -> Run:
    """A short Lloyd run whose middle steps overshoot, which is quicker and skips shallow optima."""
    plain, turns = objective.new_update(), iter(range(steps))

    def update(partition: Partition, without: tuple[Block, Array] | None) -> Array:
        centers = plain(partition, without)
        if without is not None or not objective.descends or not 0 < next(turns) < steps - 1:
            return centers
        return centers + _OVERSHOOT * (centers - partition.points)

    return lloyd(rows, objective, centers, steps, tol, update=update)


def breathe(
    plan: Plan,
    block: Block,
    objective: Objective,
    centers: Array,
    effort: float,
    random: np.random.Generator,
) -> Array:
    """Improve `centers`, until that keeps failing or `effort` of `step_work` is spent."""
    moves, n_clusters = Moves(plan, block, objective.metric, random), centers.shape[0]
    steps_left = effort / step_work(block.values.shape[0], centers.shape[1], n_clusters)

    def settled(start: Array, steps: int):
        nonlocal steps_left
        run = settle(plan, block, objective, start, steps, _TOL)
        steps_left -= run.n_iter + 3
        COUNT[0] += run.n_iter + 3
        p = run.partition
        if _HALF:
            return p.means().astype(start.dtype), float(p._spreads.sum())
        return p.centers, p.inertia()

    best, least = settled(centers, _FIRST_STEPS)
    current = best
    depth = top = min(n_clusters - 1, max(_D0, n_clusters // _DK))
    patience = 1 + int(n_clusters * _PATIENCE)
    while depth and steps_left > 0 and least > 0:
        more, _ = settled(moves.grow(current, depth), _STEPS_IN)
        trial, cost = settled(moves.shrink(more, depth), _STEPS_OUT)
        if cost > least * (1 - _GAIN):
            if _MODE and depth <= _MODE and patience:
                patience -= 1
                depth = int(random.integers(1, _MODE + 1))
            elif depth > 2 or not patience:
                depth = depth * 3 // 4
            else:
                patience -= 1
        if cost < least * (1 + _LEEWAY):
            current = trial
        if cost < least:
            best, least = trial, cost
    return best
COUNT=[0];_HALF=1;_D0=4;_DK=10;_MODE=0
