"""The search for many k at once: they share its samples, and start from each other's centres."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise

import numpy as np

from kmeans_xp._blocks.local import LocalRows
from kmeans_xp._blocks.rows import Rows
from kmeans_xp._runtime.arrays import Array
from kmeans_xp._solver.centers import Objective
from kmeans_xp._solver.init.breathing import breathe, lloyd_with_momentum
from kmeans_xp._solver.init.moves import Moves
from kmeans_xp._solver.init.search import effort_for, first_sample, refine
from kmeans_xp._solver.partition import Partition
from kmeans_xp._solver.refill import farthest_rows

# A start from a neighbouring k needs only this share of a lone search's effort.
_EFFORT_SHARE = 0.5
_STEPS, _TOL = 10, 1e-4


def search_each(
    rows: Rows, objective: Objective, ks: list[int], random: np.random.Generator
) -> Iterator[Array]:
    """Yield what `search` would for each of the rising `ks`.

    On the way up, each k grows out of the one below. On the way down, it is offered the centres of
    the one above, so that a lucky find at any k spreads to all.
    """
    plan = rows.plan
    sample, coreset = first_sample(rows, objective.metric, ks[-1], random)
    moves = Moves(plan, sample, objective.metric, random)
    found: dict[int, tuple[float, Array]] = {}

    def offer(start: Array) -> None:
        partition = lloyd_with_momentum(
            LocalRows.of_block(plan, sample), objective, start, _STEPS, _TOL
        ).partition
        k, cost = start.shape[0], partition.inertia()
        if k not in found or cost < found[k][0]:
            found[k] = cost, partition.centers

    for k in ks:
        near = k - 1 in found
        start = moves.add_centers(found[k - 1][1], 1) if near else moves.seed(k)
        effort = effort_for(rows, k) * (_EFFORT_SHARE if near else 1)
        offer(breathe(plan, sample, objective, start, effort, random))
    for above, k in pairwise(reversed(ks)):
        centers = found[above][1]
        while centers.shape[0] > k:
            centers = moves.remove_centers(
                centers, min(centers.shape[0] - k, centers.shape[0] // 2)
            )
        offer(centers)
    # The k mostly ask for samples of the same few sizes.
    draw = None if coreset is None else lru_cache(maxsize=3)(coreset.sample)
    for k in ks:
        yield (
            found[k][1] if draw is None or k == 1 else refine(rows, draw, objective, found[k][1])
        )


def extend(rows: Rows, objective: Objective, points: Array, k: int) -> Array:
    """`points` and the rows that they serve worst: k centres at which no row costs more."""
    xp, missing = rows.plan.xp, k - points.shape[0]
    numbers = farthest_rows(Partition.around(rows, objective.metric, points), points, missing)
    added = rows.take(np.resize(numbers, missing)).values
    return xp.concat([points, objective.metric.embed(xp, added)])
