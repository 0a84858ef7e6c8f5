"""Weighted samples that stand in for all the rows, small far groups included."""

from functools import partial
from typing import NamedTuple

import numpy as np

from kmeans_xp._blocks.rows import PerBlock, Rows
from kmeans_xp._kernels.portable.distances import piece_sums, two_nearest
from kmeans_xp._runtime.arrays import Array, HostArray, to_host
from kmeans_xp._runtime.block import Block
from kmeans_xp._runtime.metric import Metric
from kmeans_xp._runtime.plan import Plan
from kmeans_xp._solver.init.moves import Moves
from kmeans_xp._solver.sampling import Sampler, piece_for, total_weight

# Rows drawn by cost in a round: at least this many, and this many per cluster.
_LEAST_BY_COST, _BY_COST_PER_CLUSTER = 512, 8
_ROUGH_CENTERS = 12
_PILOT_ROWS = 1024
_MOST_ROUNDS = 3


class _Round(NamedTuple):
    """Every row's weighted cost at some rough centres, and the rows drawn by it."""

    masses: PerBlock[Array]
    total: float
    drawn: HostArray


class CoresetSampler:
    """A first look at a table, from which samples are drawn.

    A far group is either near a rough centre, and then the rows that gave those centres hold it
    and join every sample; or it costs a lot, and then it is drawn by cost. If a few rows hold
    nearly all the cost, they get rough centres too, and another round finds what they hid.
    """

    def __init__(
        self, rows: Rows, metric: Metric, n_clusters: int, random: np.random.Generator
    ) -> None:
        count = max(_LEAST_BY_COST, _BY_COST_PER_CLUSTER * n_clusters)
        plan, piece = rows.plan, piece_for(rows.n_rows, count)
        self._rows, self._random, self._sampler = rows, random, Sampler(rows, piece)
        self._weight = total_weight(rows)
        self._numbers = self._sampler.draw_by_weight(self._uniforms(_PILOT_ROWS))
        self._rounds: list[_Round] = []
        moves = Moves(plan, Block(rows.take(self._numbers).values), metric, random)
        centers = moves.seed(min(n_clusters, _ROUGH_CENTERS))
        while len(self._rounds) < _MOST_ROUNDS:
            masses, sums = rows.update(partial(_weighted_costs, metric, centers, piece))
            total = sum(float(to_host(block_sums).sum()) for block_sums in sums)
            if total == 0:
                return
            drawn = self._sampler.draw_kept(masses, sums, self._uniforms(count))
            self._rounds.append(_Round(masses, total, drawn))
            high_cost = drawn[:: count // 32]
            taken = rows.take(high_cost) if rows.weighted else None
            costs = rows.pick(masses, high_cost)
            costs = to_host(costs if taken is None else costs / taken.weights)
            if np.mean(costs > 100 * total / self._weight) < 0.9:
                return
            values = (taken or rows.take(high_cost)).values
            centers = plan.xp.concat([centers, metric.embed(plan.xp, values)])

    def sample(self, size: int) -> Block:
        """About `size` rows, weighted so that their costs estimate the table's without bias."""
        rows, xp, device = self._rows, self._rows.plan.xp, self._rows.plan.device
        drawn = [self._numbers, *(each.drawn for each in self._rounds)]
        n_more = max(1, size - sum(map(len, drawn[:2])))
        numbers = np.concatenate([*drawn, self._sampler.draw_by_weight(self._uniforms(n_more))])
        numbers.sort()  # Rows are quicker to fetch in order.
        values, weights, *_ = rows.take(numbers)
        weights = device.full(len(numbers), 1, device.wide) if weights is None else weights
        expected = weights * ((len(self._numbers) + n_more) / self._weight)
        for masses, total, by_cost in self._rounds:
            expected += device.put(rows.pick(masses, numbers), device.wide) / total * len(by_cost)
        return Block(values, weights / xp.where(expected > 0, expected, 1.0))

    def _uniforms(self, count: int) -> HostArray:
        """One from each of `count` equal parts of [0, 1), so that draws spread along the table."""
        return (np.arange(count) + self._random.random(count)) / count


def _weighted_costs(
    metric: Metric, centers: Array, piece: int, plan: Plan, block: Block
) -> tuple[Array, Array]:
    masses = two_nearest(plan, block.values, metric, centers)[1]
    if block.weights is not None:
        masses = plan.device.put(masses, block.weights.dtype) * block.weights
    return masses, piece_sums(plan, masses, piece)
