"""With one column, clusters are intervals, and dynamic programming finds the best cuts.

Bellman, "A note on cluster analysis and dynamic programming", 1973. Each round here lets every cut
move as far as its two neighbours. That is enough to carry a cluster from one end to the other,
and costs time in proportion to k, however many rows there are.
"""

from itertools import pairwise

import numpy as np

from kmeans_xp._runtime.arrays import HostArray
from kmeans_xp._runtime.metric import Metric
from kmeans_xp._solver.init import tuning


def best_intervals(
    column: HostArray, weights: HostArray | None, metric: Metric, centers: HostArray, cost: float
) -> HostArray:
    """The optimal centres in rising order, from sorted `centers` that have about this cost."""
    if weights is None:
        values, counts = np.unique(column, return_counts=True)
        weights = counts.astype(np.float64)
    else:
        values, places = np.unique(column[weights > 0], return_inverse=True)
        weights = np.bincount(places, weights[weights > 0])
    if len(values) <= len(centers):
        return np.sort(np.resize(values, len(centers)))
    line = _Line(values, weights, metric, cost)
    cuts = np.r_[0, values.searchsorted(centers[:-1] / 2 + centers[1:] / 2), len(values)]
    least = np.inf
    for reach in tuning.CUT_REACHES:
        while True:
            before, (cuts, least) = least, line.cheapest_path(line.candidates(cuts, reach))
            if least >= before * (1 - tuning.SAME):
                break
    starts, stops = np.minimum(cuts[:-1], len(values) - 1), cuts[1:]
    if not metric.squared:
        return np.asarray(values[line.medians(starts, stops)])
    return np.asarray(np.add.reduceat(values * weights, starts) / np.add.reduceat(weights, starts))


class _Line:
    """Sorted distinct values, with running sums that give any interval's cost at once."""

    def __init__(self, values: HostArray, weights: HostArray, metric: Metric, cost: float) -> None:
        self._squared = metric.squared
        # No cluster spans a gap that alone costs far more than the whole. Narrowing such gaps
        # keeps far groups from cancelling the digits of the sums.
        widest = metric.length(np, 100 * cost / np.minimum(weights[:-1], weights[1:]))
        places = np.r_[0, np.minimum(np.diff(values), widest).cumsum()]
        self._places = places = places / places[-1] - 0.5
        self._weights, self._sums, self._squares = (
            np.r_[0, (weights * powers).cumsum()] for powers in (1, places, places * places)
        )

    def candidates(self, cuts: HostArray, reach: float) -> HostArray:
        """For each inner cut, evenly spaced places within this share of the clusters beside it."""
        places, steps = self._places, np.linspace(0, reach, tuning.CUT_CANDIDATES)
        firsts, lasts = places.take(cuts[:-1], mode="clip"), places.take(cuts[1:] - 1, mode="clip")
        offsets = (lasts - firsts)[:, None] * steps
        below = places.searchsorted(lasts[:-1, None] - offsets[:-1])
        above = places.searchsorted(firsts[1:, None] + offsets[1:], side="right")
        return np.concatenate([cuts[1:-1, None], below, above], axis=1)

    def cheapest_path(self, candidates: HostArray) -> tuple[HostArray, float]:
        """The best cuts, both ends included, and their cost."""
        stages = [np.array([0]), *map(np.unique, candidates), np.array([len(self._places)])]
        totals, choices = np.zeros(1), []
        for starts, stops in pairwise(stages):
            reached = totals + self._costs(starts, stops[:, None])
            choices.append(reached.argmin(axis=1))
            totals = reached.min(axis=1)
        cuts, turn = [len(self._places)], 0
        for starts, choice in zip(stages[-2::-1], choices[::-1], strict=True):
            turn = choice[turn]
            cuts.append(starts[turn])
        return np.array(cuts[::-1]), float(totals[0])

    def medians(self, starts: HostArray, stops: HostArray) -> HostArray:
        halfway = (self._weights[starts] + self._weights[stops]) / 2
        return np.asarray(self._weights[1:-1].searchsorted(halfway))

    def _costs(self, starts: HostArray, stops: HostArray) -> HostArray:
        weights, sums = self._weights, self._sums
        if self._squared:
            held, total = weights[stops] - weights[starts], sums[stops] - sums[starts]
            means = total / np.where(held > 0, held, 1)
            costs = self._squares[stops] - self._squares[starts] - total * means
        else:
            middles = self.medians(starts, stops)
            surplus = weights[stops] + weights[starts] - 2 * weights[middles]
            costs = sums[stops] + sums[starts] - 2 * sums[middles] - surplus * self._places[middles]
        return np.where(stops >= starts, np.maximum(costs, 0), np.inf)
