"""The k that a sweep tries when it is given none.

Many small groups look like one cloud at every small k, so the first range cannot tell whether to
go on. A sample is therefore cut into many clusters, and Ward's merging of those gives an inertia
for every k at once. The range widens only to where that curve bends.
"""

import math
from typing import NamedTuple

import numpy as np

from kmeans_xp._blocks.rows import Rows
from kmeans_xp._runtime.arrays import HostArray
from kmeans_xp._runtime.memory import floats, how_many
from kmeans_xp._runtime.metric import Metric
from kmeans_xp._solver.centers import Objective
from kmeans_xp._solver.init import tuning
from kmeans_xp._solver.init.breathing import Breather
from kmeans_xp._solver.init.clusters import Clusters
from kmeans_xp.metrics._sample import draw_rows
from kmeans_xp.metrics._scatter import as_euclidean
from kmeans_xp.selection._votes import SHARP_BEND, bend

_FIRST_RANGE = range(2, 11)
# The look ahead reaches this k, with this many rows a cluster; half as many on a small table.
_FARTHEST, _ROWS_PER_CLUSTER, _SMALL_TABLE_REACH = 700, 16, 48
# A pass of it may always cost this much work, or as much as this many centres on the whole table.
_LEAST_WORK, _CENTERS_WORTH = 2**28, 100
# Its centres are dense even where the rows are sparse, and are copied often.
_CENTER_CELLS = 2**21
# The bend is taken from k over this factor to k times it, which evens out the luck of single fits.
_SPAN = 1.3
# Merged clusters give a rough curve, on which noise can bend as much as overlapping groups do.
# After Lloyd steps, noise stays under the second figure.
_HINT, _EVIDENCE = 1.3, 1.9
# Up to here every k is tried. Beyond it, k grows by this factor, apart from those near the bend.
_EVERY_K, _GROWTH = 25, 1.4


class _Bend(NamedTuple):
    k: int
    sharpness: float


def default_ks(rows: Rows, metric: Metric, n_rows: int, random: np.random.Generator) -> list[int]:
    """2 to 10, and more if there is a sign of more groups. `n_rows` leaves out the blank ones."""
    first = [k for k in _FIRST_RANGE if k < n_rows] or [n_rows]
    found = _look_ahead(rows, metric, n_rows, random)
    if found is None:
        return first
    reach = 3 + round(found.k / (4 * found.sharpness))
    last = max(found.k + reach, round(1.2 * found.k))
    ladder = (round(_FIRST_RANGE[-1] * _GROWTH**step) for step in range(20))
    near = range(2 if last <= _EVERY_K else found.k - reach, found.k + reach + 1)
    return sorted({*first, *(k for k in ladder if k < last), *near, last})


def _look_ahead(
    rows: Rows, metric: Metric, n_rows: int, random: np.random.Generator
) -> _Bend | None:
    width = rows.values_per_row + 8
    pairs = max(_LEAST_WORK // width, _CENTERS_WORTH * n_rows)
    most = min(
        _FARTHEST,
        max(n_rows // _ROWS_PER_CLUSTER, min(2 * n_rows // _ROWS_PER_CLUSTER, _SMALL_TABLE_REACH)),
        _CENTER_CELLS // rows.n_features,
        math.isqrt(pairs // _ROWS_PER_CLUSTER),
        how_many(rows.plan.budget, floats(_ROWS_PER_CLUSTER * width, copies=4)),
    )
    if most <= _SPAN * (_FIRST_RANGE[-1] + 2):
        return None
    size = _ROWS_PER_CLUSTER * most
    numbers = draw_rows(rows, size, random) if size < n_rows else np.arange(rows.n_rows)
    block = rows.take(numbers)
    block = block._replace(weights=None) if size < n_rows else block
    objective = Objective(metric if metric.squared else as_euclidean(metric))
    breather = Breather(rows.plan, block, objective, random)
    clusters = breather.seed(most)
    found = _sharpest_bend(_ward_inertias(clusters))
    if found is None or found.sharpness >= SHARP_BEND:
        return found
    inertias = {}
    low, near, high = round(found.k / _SPAN), range(found.k - 1, found.k + 2), found.k * _SPAN
    for k in (round(high), *reversed(near), low):
        clusters = breather.merged(clusters, k)
        optimum = breather.repair(breather.settle(clusters.centers, tuning.FIRST_STEPS))
        clusters, inertias[k] = optimum.clusters, optimum.cost
    bends = {k: bend({j: inertias[j] for j in (low, k, round(high))}, k) for k in near}
    best = _Bend(*max(bends.items(), key=lambda item: item[1]))
    return best if _EVIDENCE <= best.sharpness < math.inf else None


def _ward_inertias(clusters: Clusters) -> HostArray:
    """The inertia at k = 1, 2 and so on, as the pair that loses least is merged each time.

    Clusters that are each other's cheapest partner stay so, and are all merged in one round.
    """
    centers, weights, mean_costs = clusters.take(np.flatnonzero(clusters.weights > 0))
    losses, centers = [weights[None] @ mean_costs], centers - np.median(centers, axis=0)
    while len(weights) > 1:
        products = centers @ centers.T
        squares, numbers = np.diagonal(products), np.arange(len(weights))
        costs = np.abs(squares[:, None] + squares - 2 * products) / (
            1 / weights[:, None] + 1 / weights
        )
        np.fill_diagonal(costs, math.inf)
        partners = np.minimum(costs, costs.T).argmin(axis=1)
        ones = numbers[(partners[partners] == numbers) & (numbers < partners)]
        others = partners[ones]
        losses.append(costs[ones, others])
        weights[ones] += weights[others]
        pulls = weights[others] / weights[ones]
        centers[ones] += (centers[others] - centers[ones]) * pulls[:, None]
        centers, weights = np.delete(centers, others, axis=0), np.delete(weights, others)
    rising = np.concatenate(losses)
    rising[1:].sort()
    return rising.cumsum()[::-1]


def _sharpest_bend(inertias: HostArray) -> _Bend | None:
    """The best of the peaks from the end of the first range on."""
    # A curve that reaches 0 has run out of distinct rows, which is no sign of groups.
    n_known = np.count_nonzero(inertias > 0)
    ks = range(_FIRST_RANGE[-1] - 1, int(n_known / _SPAN) + 1)
    spans = ((round(k / _SPAN), k, round(k * _SPAN)) for k in ks)
    bends = [_Bend(span[1], bend({j: inertias[j - 1] for j in span}, span[1])) for span in spans]
    peaks = [
        each
        for before, each, after in zip(bends, bends[1:], bends[2:], strict=False)
        if each.sharpness >= max(before.sharpness, after.sharpness, _HINT)
    ]
    return max(peaks, key=lambda each: each.sharpness, default=None)
