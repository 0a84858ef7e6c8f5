"""Finds new centres for empty clusters: the rows that are worst served."""

from collections.abc import Callable

import numpy as np

from kmeans_xp._kernels.portable.sums import own_costs
from kmeans_xp._runtime.arrays import Array, HostArray, to_host
from kmeans_xp._runtime.block import Block
from kmeans_xp._runtime.plan import Plan
from kmeans_xp._solver.partition import Partition

_CANDIDATES_PER_CLUSTER = 64


def refill_empty(
    partition: Partition, centers: Array, rule: Callable[[Partition, tuple[Block, Array]], Array]
) -> Array | None:
    """`centers`, with the empty clusters' moved onto far rows; or None if no row can be spared.

    `rule` gives the other clusters' centres without those rows.
    """
    rows = partition.rows
    xp, device = rows.plan.xp, rows.plan.device
    numbers = farthest_rows(partition, centers, partition.n_empty)
    if not len(numbers):
        return None
    empty, donated = partition.weights == 0, rows.take(numbers)
    rest = rule(partition, (donated, rows.pick(partition.labels, numbers)))
    centers = xp.where(empty[:, None], centers, device.put(rest, rows.dtype))
    turn = xp.cumulative_sum(xp.astype(empty, device.index)) - 1
    filling = xp.take(
        partition.metric.as_centers(device, donated.values), turn % len(numbers), axis=0
    )
    return xp.where((empty & (turn < len(numbers)))[:, None], filling, centers)


def farthest_rows(partition: Partition, centers: Array, count: int) -> HostArray:
    """The numbers of up to `count` distinct rows, far from their own one of `centers`."""
    rows, metric = partition.rows, partition.metric
    # On the unit sphere, rows that differ by rounding alone have one direction.
    eps = float(rows.plan.xp.finfo(rows.dtype).eps)
    negligible = (4 * eps) ** 2 if metric.unit else 0

    def candidates(plan: Plan, block: Block, labels: Array) -> tuple[HostArray, HostArray]:
        xp = plan.xp
        costs = own_costs(plan, block.values, metric, centers, labels)
        if block.weights is not None:
            costs = xp.where(block.weights > 0, costs, 0.0)
        # The maxima of many interleaved sets of rows stand in for a sort.
        width = min(costs.shape[0], _CANDIDATES_PER_CLUSTER * count)
        padding = plan.device.full(-costs.shape[0] % width, 0, costs.dtype)
        folded = xp.reshape(xp.concat([costs, padding]), (-1, width))
        numbers = to_host(xp.argmax(folded, axis=0)).astype(np.int64) * width + np.arange(width)
        return to_host(xp.max(folded, axis=0)), block.start + numbers

    found = zip(*rows.map(candidates, partition.labels), strict=True)
    costs, numbers = (np.concatenate(part) for part in found)
    # Copies of one row have one cost, and would leave all but one of their clusters empty.
    distinct, first = np.unique(costs, return_index=True)
    return np.asarray(numbers[first[distinct > negligible][::-1][:count]])
