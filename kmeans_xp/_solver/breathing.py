"""Looks for a good optimum on one block of rows.

The idea is Fritzke's breathing k-means: add centres where the error is highest, let them settle,
remove as many of the least useful, and keep the outcome if it is better.
"""

import numpy as np

from kmeans_xp._backend.arrays import Array
from kmeans_xp._backend.block import Block
from kmeans_xp._backend.plan import Plan
from kmeans_xp._data.local import LocalRows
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
    """A short Lloyd run whose middle steps overshoot, which is quicker and skips shallow optima."""
    plain, turns = objective.new_update(), iter(range(steps))

    def update(partition: Partition, without: tuple[Block, Array] | None) -> Array:
        centers = plain(partition, without)
        if without is not None or not objective.descends or not 0 < next(turns) < steps - 1:
            return centers
        return centers + _OVERSHOOT * (centers - partition.points)

    return lloyd(LocalRows.of_block(plan, block), objective, centers, steps, tol, update=update)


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

    def settled(start: Array, steps: int) -> Partition:
        nonlocal steps_left
        run = settle(plan, block, objective, start, steps, _TOL)
        steps_left -= run.n_iter + 3
        return run.partition

    best = current = settled(centers, _FIRST_STEPS)
    depth = min(n_clusters - 1, max(4, n_clusters // 10))
    patience = 1 + int(n_clusters * _PATIENCE)
    while depth and steps_left > 0 and best.inertia() > 0:
        more = settled(moves.grow(current.centers, depth), _STEPS_IN)
        trial = settled(moves.shrink(more.centers, depth), _STEPS_OUT)
        if trial.inertia() > best.inertia() * (1 - _GAIN):
            if depth > 2 or not patience:
                depth = depth * 3 // 4
            else:
                patience -= 1
        if trial.inertia() < best.inertia() * (1 + _LEEWAY):
            current = trial
        if trial.inertia() < best.inertia():
            best = trial
    return best.centers
