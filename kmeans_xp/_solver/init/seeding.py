"""The textbook starts."""

import math
from functools import partial

import numpy as np

from kmeans_xp._blocks.columns import column_means
from kmeans_xp._blocks.rows import PerBlock, Rows
from kmeans_xp._kernels.portable.distances import trial_costs
from kmeans_xp._runtime.arrays import Array, HostArray, to_host
from kmeans_xp._runtime.block import Block
from kmeans_xp._runtime.memory import floats
from kmeans_xp._runtime.metric import Metric
from kmeans_xp._runtime.plan import Plan
from kmeans_xp._solver.sampling import Sampler, distinct_rows


def centers_at(rows: Rows, metric: Metric, numbers: HostArray) -> Array:
    """A centre on each of the numbered rows."""
    return metric.as_centers(rows.plan.device, rows.take(numbers).values)


def random_rows(rows: Rows, metric: Metric, n_clusters: int, random: np.random.Generator) -> Array:
    return centers_at(rows, metric, distinct_rows(rows, n_clusters, random))


def gaussian(rows: Rows, n_clusters: int, random: np.random.Generator) -> Array:
    noise = random.standard_normal((n_clusters, rows.n_features))
    return rows.plan.device.put(column_means(rows) + noise, rows.dtype)


def plusplus(
    rows: Rows,
    metric: Metric,
    n_clusters: int,
    random: np.random.Generator,
    n_trials: int | None = None,
) -> HostArray:
    """The row numbers that greedy k-means++ picks, in one pass over the rows for each.

    A pass takes in the last pick and tries the next candidates. Since it has also summed each
    candidate's costs by piece, the following candidates can be drawn before the next pass.
    """
    n_trials = n_trials or 2 + int(math.log(n_clusters))
    sampler = Sampler(rows, row_bytes=floats(int(rows.values_per_row), copies=2))
    chosen = [int(sampler.draw_by_weight(random.random(1))[0])]
    candidates = np.empty(0, np.int64)
    closest: tuple[PerBlock[Array], ...] = ()
    while len(chosen) < n_clusters:
        points = centers_at(rows, metric, np.concatenate([chosen[-1:], candidates]))
        kept, block_sums = rows.update(partial(_try_points, metric, points), *closest)
        parts = [to_host(part) for part in block_sums]
        closest, sums = (kept,), parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)
        best = 1 + int(sums[1:].sum(axis=1).argmin()) if len(candidates) else 0
        if len(candidates):
            chosen.append(int(candidates[best - 1]))
        if not sums[best].any():
            # Every row that has weight lies on a centre.
            spare = [n for n in distinct_rows(rows, n_clusters, random).tolist() if n not in chosen]
            return np.resize(chosen + spare, n_clusters)
        if len(chosen) < n_clusters:
            masses_of = partial(_masses, rows, metric, points[best : best + 1, :], kept)
            candidates = sampler.draw(sums[best], masses_of, random.random(n_trials))
    return np.array(chosen)


def _try_points(
    metric: Metric, points: Array, plan: Plan, block: Block, closest: Array | None = None
) -> tuple[Array, Array]:
    return trial_costs(plan, block, metric, points, closest)


def _masses(
    rows: Rows, metric: Metric, newest: Array, closest: PerBlock[Array], numbers: HostArray
) -> Array:
    """The weighted costs of some rows, counting the centre that `closest` has yet to see."""
    block = rows.take(numbers)
    costs, _ = trial_costs(rows.plan, block, metric, newest, rows.pick(closest, numbers))
    if block.weights is None:
        return costs
    return block.weights * rows.plan.device.put(costs, block.weights.dtype)
