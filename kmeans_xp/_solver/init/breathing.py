"""Looks for a good optimum on one block of rows.

The idea is Fritzke's breathing k-means: add centres where the error is highest, let them settle,
remove as many of the least useful, and keep the outcome if it is better.
"""

import numpy as np

from kmeans_xp._blocks.local import LocalRows
from kmeans_xp._blocks.rows import Rows
from kmeans_xp._kernels.portable.update import Momentum
from kmeans_xp._runtime.arrays import Array
from kmeans_xp._runtime.block import Block
from kmeans_xp._runtime.plan import Plan
from kmeans_xp._solver.centers import Objective
from kmeans_xp._solver.init.moves import Moves
from kmeans_xp._solver.lloyd import Run, lloyd

# How far past its target a centre is moved, as a share of its step.
_OVERSHOOT = 0.2
# The most Lloyd steps at the start, after adding centres, and after removing them.
_FIRST_STEPS, _STEPS_IN, _STEPS_OUT = 10, 4, 6
_TOL = 5e-4
# A breath counts as a success if it gains this share. The next one starts from its outcome unless
# that is worse than the best by this share, which lets the search wander across a plateau.
_GAIN, _LEEWAY, _SAME = 1e-3, 4e-3, 2e-5
# Failures shrink a breath to this many centres. From then on its depth is drawn at random.
_SHALLOW = 5
# What a step costs however few its rows, in the units of `step_work`.
_OVERHEAD = 4e6


def step_work(n_rows: int, n_features: int, n_clusters: int) -> float:
    """A Lloyd step's rough cost. Effort is counted in this and not in time, to be repeatable."""
    return _OVERHEAD + n_rows * (n_clusters + 8) * (n_features + 8)


def lloyd_with_momentum(
    rows: Rows, objective: Objective, centers: Array, steps: int, tol: float
) -> Run:
    """A Lloyd run whose middle steps carry momentum, which is quicker and skips shallow optima."""

    def momentum(turn: int) -> Momentum | None:
        return Momentum(turn / (turn + 1.5), _OVERSHOOT) if 0 < turn < steps - 1 else None

    schedule = momentum if objective.descends else None
    return lloyd(rows, objective, centers, steps, tol, momentum=schedule)


def outcome(run: Run, objective: Objective) -> tuple[Array, float]:
    """A run's centres and a cost to rank it by, after one more update where that takes no pass."""
    partition = run.partition
    if not objective.takes_means or partition.n_empty:
        return partition.centers, partition.inertia()
    rows, means = partition.rows, partition.update.running.targets
    return rows.plan.device.put(means, rows.dtype), partition.inertia_at_means()


def breathe(
    plan: Plan,
    block: Block,
    objective: Objective,
    centers: Array,
    effort: float,
    random: np.random.Generator,
) -> Array:
    """Improve `centers`, until that keeps failing or `effort` of `step_work` is spent."""
    rows, moves = LocalRows.of_block(plan, block), Moves(plan, block, objective.metric, random)
    n_clusters = centers.shape[0]
    steps_left = effort / step_work(rows.n_rows, rows.n_features, n_clusters)

    def settled(start: Array, steps: int) -> tuple[Array, float]:
        nonlocal steps_left
        run = lloyd_with_momentum(rows, objective, start, steps, _TOL)
        # The move and the first assignment cost about three steps.
        steps_left -= run.n_iter + 3
        return outcome(run, objective)

    best, least = settled(centers, _FIRST_STEPS)
    current, patience = best, min(2 + n_clusters // 2, 12)
    depth = min(n_clusters - 1, max(8, n_clusters // 5))
    while depth and patience > 0 and steps_left > 0 and least > 0:
        more, _ = settled(moves.add_centers(current, depth), _STEPS_IN)
        trial, cost = settled(moves.remove_centers(more, depth), _STEPS_OUT)
        # Coming back to the very same optimum is a sign that there is no better one.
        patience -= abs(cost - least) <= _SAME * least
        if cost > least * (1 - _GAIN) and depth > _SHALLOW:
            depth = depth * 3 // 4
        elif cost > least * (1 - _GAIN):
            depth, patience = 1 + int(random.integers(min(_SHALLOW, n_clusters - 1))), patience - 1
        if cost < least * (1 + _LEEWAY):
            current = trial
        if cost < least:
            best, least = trial, cost
    return best
