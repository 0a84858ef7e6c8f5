"""Looks for a better optimum on the off chance, by adding centres and taking as many away.

After Fritzke, "Breathing k-means: superior k-means solutions through dynamic k-values", 2020.
"""

from collections import deque

import numpy as np

from kmeans_xp._runtime.arrays import HostArray
from kmeans_xp._solver.init import tuning
from kmeans_xp._solver.init.breathing import Breather, Optimum
from kmeans_xp._solver.init.tuning import CostModel


def explore(
    breather: Breather, best: Optimum, effort: float, random: np.random.Generator
) -> Optimum:
    """Try three kinds of move in turn, until that keeps failing or `effort` is spent in all."""
    n_clusters = len(best.clusters.weights)
    model = CostModel(breather.rows, n_clusters)
    price = model.move(0) + model.run(breather.rows.n_rows, tuning.STEPS_IN + tuning.STEPS_OUT)
    if n_clusters == 1 or best.is_firm or breather.spent + 2 * price > effort:
        return best
    if not best.is_crisp:
        best = breather.settle(best.clusters.centers, tuning.FIRST_STEPS)
    current, patience = best, min(2 + n_clusters, tuning.MOST_FAILURES)
    shallowest, shallow = tuning.DEPTHS
    depth = max(shallow, int(n_clusters * tuning.DEEP_SHARE))
    moves = deque([_split_and_drop, _split_and_merge, _shake])
    while patience > 0 and breather.spent + price / 2 < effort and best.cost > 0:
        move = moves.popleft()
        start = move(breather, current, min(depth, n_clusters - 1))
        trial = breather.settle(start, tuning.STEPS_OUT)
        # Where a shake leads straight back, the clusters are too distinct for another.
        if move is not _shake or abs(trial.cost - current.cost) > tuning.LEAST_GAIN * best.cost:
            moves.append(move)
        patience -= abs(trial.cost - best.cost) <= tuning.SAME * best.cost
        if trial.cost > best.cost * (1 - tuning.LEAST_GAIN):
            if depth > shallow:
                depth = depth * 3 // 4
            else:
                depth, patience = int(random.integers(shallowest, shallow + 1)), patience - 1
        if trial.cost < best.cost * (1 + tuning.PLATEAU):
            current = trial
        if trial.cost < best.cost:
            best = trial
    return best


def _split_and_drop(breather: Breather, optimum: Optimum, depth: int) -> HostArray:
    more = breather.settle(breather.grown(optimum, depth).centers, tuning.STEPS_IN)
    return breather.without_least_useful(more.clusters, len(optimum.clusters.weights))


def _split_and_merge(breather: Breather, optimum: Optimum, depth: int) -> HostArray:
    more = breather.settle(breather.grown(optimum, depth).centers, tuning.STEPS_IN)
    return breather.merged(more.clusters, len(optimum.clusters.weights)).centers


def _shake(breather: Breather, optimum: Optimum, _: int) -> HostArray:
    return breather.shaken(optimum.clusters)
