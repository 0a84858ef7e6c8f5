"""The search for many k at once: they share its samples, and start from each other's centres."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise

import numpy as np

from kmeans_xp._blocks.rows import Rows
from kmeans_xp._runtime.arrays import Array
from kmeans_xp._solver.centers import Objective
from kmeans_xp._solver.init import tuning
from kmeans_xp._solver.init.breathing import Optimum, centers_of
from kmeans_xp._solver.init.explore import explore
from kmeans_xp._solver.init.search import finish, first_optimum, search
from kmeans_xp._solver.init.seeding import centers_at
from kmeans_xp._solver.init.sparse_search import dense_if_small
from kmeans_xp._solver.init.tuning import CostModel
from kmeans_xp._solver.partition import Partition
from kmeans_xp._solver.refill import farthest_rows


def search_each(
    rows: Rows, objective: Objective, ks: list[int], random: np.random.Generator
) -> Iterator[Array]:
    """Yield what `search` would for each of the rising `ks`.

    On the way down, each k is merged out of the one above. On the way up, it is offered the one
    below with some clusters split, so that a lucky find at any k spreads to all.
    """
    if (rows := dense_if_small(rows)).is_sparse:
        yield from (search(rows, objective, k, random) for k in ks)
        return
    widest = CostModel(rows, ks[-1])
    breather, optimum, coreset = first_optimum(widest, objective, widest.first_size(), random)
    found: dict[int, Optimum] = {}
    for k in reversed(ks):
        if found:
            optimum = breather.repaired(breather.merged(optimum.clusters, k))
        effort = CostModel(rows, k).effort() * tuning.SWEEP_SHARE
        optimum = explore(breather, optimum, breather.spent + effort, random)
        found[k] = optimum._replace(partition=None)  # Its bounds may be large.
    for below, k in pairwise(ks):
        if k <= 2 * below:
            start = breather.grown(found[below], k - below)
            offered = breather.settle(start.centers, tuning.FIRST_STEPS)._replace(partition=None)
            found[k] = min(found[k], offered, key=lambda each: each.cost)
    # The k mostly ask for samples of the same few sizes.
    draw = None if coreset is None else lru_cache(maxsize=3)(coreset.sample)
    for k in ks:
        yield centers_of(finish(CostModel(rows, k), draw, objective, found[k]), objective)


def extend(rows: Rows, objective: Objective, points: Array, k: int) -> Array:
    """`points` and the rows that they serve worst: k centres at which no row costs more."""
    xp, missing = rows.plan.xp, k - points.shape[0]
    numbers = farthest_rows(Partition.around(rows, objective.metric, points), points, missing)
    return xp.concat([points, centers_at(rows, objective.metric, np.resize(numbers, missing))])
