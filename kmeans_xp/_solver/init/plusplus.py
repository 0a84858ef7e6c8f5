"""Greedy k-means++, which on a large table picks many centres for each pass over it.

Arthur and Vassilvitskii, "k-means++: the advantages of careful seeding", 2007.
"""

import math
from collections.abc import Iterator
from functools import partial
from itertools import islice

import numpy as np

from kmeans_xp._blocks.rows import PerBlock, Rows
from kmeans_xp._kernels.portable.distances import piece_sums, trial_costs
from kmeans_xp._runtime.arrays import Array, HostArray, to_host
from kmeans_xp._runtime.block import Block
from kmeans_xp._runtime.metric import Metric
from kmeans_xp._runtime.plan import Plan
from kmeans_xp._runtime.sparse import SparseValues
from kmeans_xp._solver.init import tuning
from kmeans_xp._solver.init.breathing import weighted_costs
from kmeans_xp._solver.init.clusters import wide_on_host
from kmeans_xp._solver.init.seeding import centers_at
from kmeans_xp._solver.init.tuning import CostModel
from kmeans_xp._solver.sampling import Sampler, distinct_rows, first_past, piece_for, stratified


def plusplus(
    rows: Rows,
    metric: Metric,
    n_clusters: int,
    random: np.random.Generator,
    n_trials: int | None = None,
) -> HostArray:
    """The numbers of the rows that are picked, each the best of `n_trials` drawn by cost."""
    first = Sampler(rows).draw_by_weight(random.random(1))
    size = CostModel(rows, n_clusters).pool_size()
    center, usual = centers_at(rows, metric, first), 2 + int(math.log(n_clusters))
    if size < rows.n_rows:
        n_trials = n_trials or usual + tuning.POOL_TRIALS
        picks = _picks_in_pools(rows, metric, center, n_trials, size, random)
    else:
        picks = _picks(rows.plan, rows.whole(), metric, center, n_trials or usual, random)
    chosen = [*first.tolist(), *islice(picks, n_clusters - 1)]
    if len(chosen) < n_clusters:  # Every row that has weight lies on a centre.
        chosen += [n for n in distinct_rows(rows, n_clusters, random).tolist() if n not in chosen]
    return np.resize(chosen, n_clusters)


def _picks(
    plan: Plan,
    block: Block,
    metric: Metric,
    newest: Array,
    n_trials: int,
    random: np.random.Generator,
    closest: Array | None = None,
    least_cost: float = 0.0,
) -> Iterator[int]:
    """Pick rows of the block for as long as its weighted cost is over `least_cost`.

    `closest` holds the rows' costs at any centres before the `newest`.
    """
    device = plan.device
    if isinstance(block.values, SparseValues):  # Every candidate is made dense.
        kept = block.values.used_columns() | newest.any(axis=0)
        kept[0] = True  # The rows may be all zeros.
        block, newest = block._replace(values=block.values.in_columns(kept)), newest[:, kept]
    weights = 1.0 if block.weights is None else wide_on_host(block.weights)
    while True:
        closest, _ = trial_costs(plan, block, metric, newest, closest)
        running = (wide_on_host(closest) * weights).cumsum()
        if running[-1] <= least_cost:
            return
        candidates = first_past(running, random.random(n_trials))
        tried = metric.as_centers(device, device.take_rows(block.values, candidates))
        closest, sums = trial_costs(plan, block, metric, plan.xp.concat([newest, tried]), closest)
        best = int(to_host(sums)[1:].sum(axis=1).argmin())
        newest = tried[best : best + 1, :]
        yield int(candidates[best])


def _picks_in_pools(
    rows: Rows,
    metric: Metric,
    centers: Array,
    n_trials: int,
    size: int,
    random: np.random.Generator,
) -> Iterator[int]:
    """Like `_picks`, but among a *pool* of `size` rows, drawn by their cost at the centres so far.

    With weights that undo that draw, the pool stands for the table both in drawing candidates and
    in judging them. Costs only fall, so it is a fair sample until most of its cost is gone.
    """
    plan, device = rows.plan, rows.plan.device
    sampler = Sampler(rows, piece_for(rows.n_rows, size))
    before: tuple[PerBlock[Array], ...] = ()
    while True:
        masses, sums = rows.update(partial(_take_in, metric, centers, sampler.piece), *before)
        if not (total := sum(float(part.sum()) for part in sums)):
            return
        numbers = sampler.draw_kept(masses, sums, stratified(size, random))
        values, weights, *_ = rows.take(numbers)
        costs = device.put(rows.pick(masses, numbers), device.wide)
        costs = costs if weights is None else costs / weights
        pool, closest = Block(values, total / size / costs), device.put(costs, rows.dtype)
        least_cost, picked = tuning.POOL_SHARE * total, []
        for pick in _picks(
            plan, pool, metric, centers[-1:, :], n_trials, random, closest, least_cost
        ):
            picked.append(pick)
            yield int(numbers[pick])
        if not picked:  # What cost is left is all rounding.
            return
        before = (masses,)
        centers = metric.as_centers(device, device.take_rows(values, np.array(picked)))


def _take_in(
    metric: Metric,
    centers: Array,
    piece: int,
    plan: Plan,
    block: Block,
    before: Array | None = None,
) -> tuple[Array, HostArray]:
    """The rows' weighted costs, now that there are these centres too, and their sums by piece."""
    masses = weighted_costs(plan, block, metric, centers)
    if before is not None:
        masses = plan.xp.minimum(masses, before)
    return masses, to_host(piece_sums(plan, masses, piece))
