"""Weighted samples that stand in for all the rows, small far groups included."""

from functools import partial
from typing import NamedTuple

import numpy as np

from kmeans_xp._backend.arrays import Array, HostArray, to_host
from kmeans_xp._backend.block import Block
from kmeans_xp._backend.metric import Metric
from kmeans_xp._backend.plan import Plan
from kmeans_xp._backend.primitives.distances import piece_sums, two_nearest
from kmeans_xp._data.rows import Kept, Rows
from kmeans_xp._solver.moves import Moves
from kmeans_xp._solver.sampling import Sampler

# This many rows are drawn by cost at most, and at most a third of a sample. The rest go by weight.
_MOST_BY_COST = 4096
_ROUGH_CENTERS = 12
_PILOT_ROWS = 1024
_MOST_ROUNDS = 3


class _Costs(NamedTuple):
    """Every row's weighted cost at some rough centres."""

    masses: Kept
    sums: list[Array]
    total: float


class Pilot:
    """A first look at a table, from which samples are drawn.

    A far group is either near a rough centre, and then the rows that gave those centres hold it
    and join every sample; or it costs a lot, and then it is drawn by cost. If a few rows hold
    nearly all the cost, they get rough centres too, and another round finds what they hid.
    """

    def __init__(self, rows: Rows, metric: Metric, random: np.random.Generator) -> None:
        self._rows, self._random, self._sampler = rows, random, Sampler(rows)
        self._numbers = self._sampler.draw_by_weight(self._uniforms(_PILOT_ROWS))
        self._rounds: list[_Costs] = []
        moves = Moves(rows.plan, Block(rows.take(self._numbers).values), metric, random)
        centers = moves.seed(_ROUGH_CENTERS)
        while len(self._rounds) < _MOST_ROUNDS:
            masses, found = rows.update(partial(_weighted_costs, metric, centers))
            self._weight = sum(weight for _, weight in found)
            total = sum(float(to_host(sums).sum()) for sums, _ in found)
            if total == 0:
                return
            self._rounds.append(_Costs(masses, [sums for sums, _ in found], total))
            dear = rows.take(self._draw_by_cost(self._rounds[-1], 32))
            costs = to_host(two_nearest(rows.plan, dear.values, metric, centers)[1])
            if np.mean(costs > 100 * total / self._weight) < 0.9:
                return
            centers = rows.plan.xp.concat([centers, metric.embed(rows.plan.xp, dear.values)])

    def sample(self, size: int) -> Block:
        """About `size` rows, weighted so that their costs estimate the table's without bias."""
        rows, xp, place = self._rows, self._rows.plan.xp, self._rows.plan.place
        per_round = min(size // 3, _MOST_BY_COST) // max(1, len(self._rounds))
        n_more = max(1, size - per_round * len(self._rounds) - len(self._numbers))
        drawn = [self._numbers, self._sampler.draw_by_weight(self._uniforms(n_more))]
        drawn += [self._draw_by_cost(costs, per_round) for costs in self._rounds]
        numbers, repeats = np.unique(np.concatenate(drawn), return_counts=True)
        values, weights, *_ = rows.take(numbers)
        weights = place.full(len(numbers), 1, place.wide) if weights is None else weights
        expected = weights * ((len(self._numbers) + n_more) / self._weight)
        for masses, _, total in self._rounds:
            expected += place.put(rows.pick(masses, numbers), place.wide) / total * per_round
        stands_for = weights / xp.where(expected > 0, expected, 1.0)
        return Block(values, stands_for * place.put(repeats, place.wide))

    def _draw_by_cost(self, costs: _Costs, count: int) -> HostArray:
        return self._sampler.draw_kept(costs.masses, costs.sums, self._uniforms(count))

    def _uniforms(self, count: int) -> HostArray:
        """One from each of `count` equal parts of [0, 1), so that draws spread along the table."""
        return (np.arange(count) + self._random.random(count)) / count


def _weighted_costs(
    metric: Metric, centers: Array, plan: Plan, block: Block
) -> tuple[Array, tuple[Array, float]]:
    masses, weight = two_nearest(plan, block.values, metric, centers)[1], block.values.shape[0]
    if block.weights is not None:
        masses = plan.place.put(masses, block.weights.dtype) * block.weights
        weight = plan.xp.sum(block.weights)
    return masses, (piece_sums(plan, masses), float(weight))
