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
from kmeans_xp._solver.init.breathing import nearest_costs
from kmeans_xp._solver.sampling import Sampler, piece_for, stratified, total_weight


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

    def draw_by_cost(self, centers: Array, count: int) -> float:
        """Measure every row, add `count` rows to all later samples, and return the inertia."""
        rows, piece = self._rows, piece_for(self._rows.n_rows, count)
        masses, sums = rows.update(partial(_weighted_costs, self._metric, centers, piece))
        sums = [to_host(block_sums) for block_sums in sums]
        if total := sum(float(block_sums.sum()) for block_sums in sums):
            drawn = Sampler(rows, piece).draw_kept(masses, sums, stratified(count, self._random))
            self._rounds.append(_Round(masses, total, drawn))
        return float(self._metric.objective(total))

    def sample(self, size: int = 0) -> Block:
        """The rows drawn so far, and more by weight up to `size`.

        They are weighted so that their costs estimate the table's without bias.
        """
        rows, device = self._rows, self._rows.plan.device
        n_more = max(0, size - len(self._first))
        more = [self._by_weight(n_more)] if n_more else []
        numbers = np.concatenate([self._first, *(each.drawn for each in self._rounds), *more])
        numbers.sort(stable=True)  # Rows are quicker to fetch in order. The runs only need merging.
        values, weights, *_ = rows.take(numbers)
        weights = device.full(len(numbers), 1, device.wide) if weights is None else weights
        expected = weights * ((len(self._first) + n_more) / self._weight)
        for masses, total, drawn in self._rounds:
            expected += device.put(rows.pick(masses, numbers), device.wide) / total * len(drawn)
        return Block(values, weights / expected)

    def _by_weight(self, count: int) -> HostArray:
        sampler = Sampler(self._rows, piece_for(self._rows.n_rows, count))
        return sampler.draw_by_weight(stratified(count, self._random))


def _weighted_costs(
    metric: Metric, centers: Array, piece: int, plan: Plan, block: Block
) -> tuple[Array, Array]:
    _, masses = nearest_costs(plan, block.values, metric, centers)
    if block.weights is not None:
        masses = plan.device.put(masses, block.weights.dtype) * block.weights
    return masses, piece_sums(plan, masses, piece)
