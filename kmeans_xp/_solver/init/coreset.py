"""Weighted samples that stand in for all the rows, small far groups included.

Bachem, Lucic and Krause, "Practical coreset constructions for machine learning", 2017.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from kmeans_xp._blocks.rows import PerBlock, Rows
from kmeans_xp._kernels.portable.distances import piece_sums
from kmeans_xp._runtime.arrays import Array, HostArray
from kmeans_xp._runtime.block import Block
from kmeans_xp._runtime.metric import Metric
from kmeans_xp._runtime.plan import Plan
from kmeans_xp._solver.init import tuning
from kmeans_xp._solver.init.breathing import weighted_costs
from kmeans_xp._solver.init.clusters import wide_on_host
from kmeans_xp._solver.sampling import Sampler, piece_for, spread_rows, stratified, total_weight


class _Round(NamedTuple):
    """Every row's weighted cost at some centres, and the rows drawn by it."""

    costs: PerBlock[Array]
    far_cost: float
    total_mass: float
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

        As in a split, cost that is far above the usual counts several times over.
        """
        rows, piece = self._rows, piece_for(self._rows.n_rows, count)
        far_cost = tuning.FAR * usual_cost * self._weight / rows.n_rows
        costs, sums = rows.update(partial(_measure, self._metric, centers, far_cost, piece))
        whole, capped = map(np.concatenate, zip(*sums, strict=True))
        masses = _boosted(whole, capped)
        if total_mass := float(masses.sum()):
            found = _Round(costs, far_cost, total_mass, self._first[:0])
            uniforms = stratified(count, self._random)
            drawn = Sampler(rows, piece).draw(masses, partial(self._masses, found), uniforms)
            self._rounds.append(found._replace(drawn=drawn))
        return float(self._metric.objective(whole.sum()))

    def sample(self, size: int = 0) -> Block:
        """The rows drawn so far, and more by weight up to `size`.

        They are weighted so that their costs estimate the table's without bias.
        """
        rows, n_more = self._rows, max(0, size - len(self._first))
        by_weight = [self._first, self._by_weight(n_more)] if n_more else [self._first]
        numbers = np.concatenate([*by_weight, *(each.drawn for each in self._rounds)])
        values, own_weights, *_ = rows.take(numbers)
        weights = 1 if own_weights is None else wide_on_host(own_weights)
        expected = np.full(len(numbers), weights * (sum(map(len, by_weight)) / self._weight))
        for each in self._rounds:
            expected += self._masses(each, numbers) / each.total_mass * len(each.drawn)
        return Block(values, rows.plan.device.put(weights / expected, rows.plan.device.wide))

    def _masses(self, found: _Round, numbers: HostArray) -> HostArray:
        costs = wide_on_host(self._rows.pick(found.costs, numbers))
        return _boosted(costs, np.minimum(costs, found.far_cost))

    def _by_weight(self, count: int) -> HostArray:
        rows = self._rows
        if not rows.weighted:
            return spread_rows(rows.n_rows, count, self._random)
        sampler = Sampler(rows, piece_for(rows.n_rows, count))
        return sampler.draw_by_weight(stratified(count, self._random))


def _boosted(costs: HostArray, capped: HostArray) -> HostArray:
    """What rows are drawn by. It is linear, so it holds for sums of rows too."""
    return costs - capped * (1 - 1 / tuning.FAR_BOOST)


def _measure(
    metric: Metric, centers: Array, far_cost: float, piece: int, plan: Plan, block: Block
) -> tuple[Array, tuple[HostArray, HostArray]]:
    """The rows' weighted costs, and their sums by piece: whole, and capped at `far_cost`."""
    xp, costs = plan.xp, weighted_costs(plan, block, metric, centers)
    capped = xp.minimum(costs, min(far_cost, float(xp.finfo(costs.dtype).max)))
    whole, near = (wide_on_host(piece_sums(plan, each, piece)) for each in (costs, capped))
    return costs, (whole, near)
