"""Weighted samples that stand in for all the rows, small far groups included.

Bachem, Lucic and Krause, "Practical coreset constructions for machine learning", 2017.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from kmeans_xp._blocks.rows import PerBlock, Rows
from kmeans_xp._kernels.portable.distances import piece_sums
from kmeans_xp._runtime.arrays import Array, HostArray, to_host
from kmeans_xp._runtime.block import Block
from kmeans_xp._runtime.metric import Metric
from kmeans_xp._runtime.plan import Plan
from kmeans_xp._solver.init import tuning
from kmeans_xp._solver.init.breathing import nearest_costs
from kmeans_xp._solver.sampling import Sampler, piece_for, spread_rows, stratified, total_weight


class _Round(NamedTuple):
    """Every row's weighted cost at some centres, and the rows drawn by it."""

    masses: PerBlock[Array]
    total: float
    drawn: HostArray


class CoresetSampler:
    """Draws rows by weight, and by their cost at the centres found so far.

    A far group either has a centre, and then the first rows drawn hold it and join every sample;
    or it costs a lot, and then it is drawn by cost.
    """

    def __init__(self, rows: Rows, metric: Metric, size: int, random: np.random.Generator) -> None:
        self._rows, self._metric, self._random = rows, metric, random
        self._weight = total_weight(rows)
        self._first = self._by_weight(size)
        self._rounds: list[_Round] = []

    def draw_by_cost(self, centers: Array, usual_cost: float, count: int) -> float:
        """Measure every row, add `count` rows to all later samples, and return the inertia.

        As in a split, rows that cost far more than usual are likelier still.
        """
        rows, piece = self._rows, piece_for(self._rows.n_rows, count)
        far_cost = tuning.FAR * usual_cost
        masses, found = rows.update(partial(_masses, self._metric, centers, far_cost, piece))
        sums = [to_host(block_sums) for block_sums, _ in found]
        if total := sum(float(block_sums.sum()) for block_sums in sums):
            drawn = Sampler(rows, piece).draw_kept(masses, sums, stratified(count, self._random))
            self._rounds.append(_Round(masses, total, drawn))
        return float(self._metric.objective(sum(cost for _, cost in found)))

    def sample(self, size: int = 0) -> Block:
        """The rows drawn so far, and more by weight up to `size`.

        They are weighted so that their costs estimate the table's without bias.
        """
        rows, device = self._rows, self._rows.plan.device
        n_more = max(0, size - len(self._first))
        by_weight = [self._first, self._by_weight(n_more)] if n_more else [self._first]
        numbers = np.concatenate([*by_weight, *(each.drawn for each in self._rounds)])
        values, weights, *_ = rows.take(numbers)
        weights = device.full(len(numbers), 1, device.wide) if weights is None else weights
        expected = weights * (sum(map(len, by_weight)) / self._weight)
        for masses, total, drawn in self._rounds:
            expected += device.put(rows.pick(masses, numbers), device.wide) / total * len(drawn)
        return Block(values, weights / expected)

    def _by_weight(self, count: int) -> HostArray:
        rows = self._rows
        if not rows.weighted:
            return spread_rows(rows.n_rows, count, self._random)
        sampler = Sampler(rows, piece_for(rows.n_rows, count))
        return sampler.draw_by_weight(stratified(count, self._random))


def _masses(
    metric: Metric, centers: Array, far_cost: float, piece: int, plan: Plan, block: Block
) -> tuple[Array, tuple[Array, float]]:
    """What the rows are drawn by, its sums by piece, and the block's cost."""
    xp, wide = plan.xp, plan.device.wide
    costs = plan.device.put(nearest_costs(plan, block.values, metric, centers)[1], wide)
    weighted = costs if block.weights is None else costs * block.weights
    cost = float(xp.sum(weighted))
    masses = xp.where(costs > far_cost, weighted, weighted / tuning.FAR_BOOST)
    return masses, (piece_sums(plan, masses, piece), cost)
