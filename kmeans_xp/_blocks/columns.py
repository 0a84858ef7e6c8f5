"""The mean and deviation of each column, and the scaling that follows from them."""

from functools import reduce

import numpy as np

from kmeans_xp._blocks.options import Scaling
from kmeans_xp._blocks.rows import Rows
from kmeans_xp._kernels.portable.sums import cluster_stats
from kmeans_xp._runtime.arrays import Array, HostArray, to_host
from kmeans_xp._runtime.block import Block
from kmeans_xp._runtime.metric import EUCLIDEAN
from kmeans_xp._runtime.plan import Plan

# `scale="auto"` standardises when the widest deviation is this many times the median one.
_MIXED_UNITS = 10

Moments = tuple[Array, Array, Array]
"""The total weight, the means, and the weighted sums of squares about them."""


def choose_scaling(rows: Rows, scale: str) -> Scaling | None:
    means, deviations = column_moments(rows)
    lower_median = np.sort(deviations)[(len(deviations) - 1) // 2]
    if scale == "auto" and deviations.max() <= _MIXED_UNITS * lower_median:
        return None
    # A constant column keeps its units, rather than have its rounding error blown up.
    constant = deviations <= 4 * np.finfo(rows.plan.device.wide_name).eps * np.abs(means)
    return Scaling(means, np.where(constant, 1.0, deviations))


def column_moments(rows: Rows) -> tuple[HostArray, HostArray]:
    """The weighted means and standard deviations, in float64."""
    weight, means, squares = reduce(_merge, rows.map(_block_moments))
    return _doubles(means), np.sqrt(_doubles(squares / weight))


def column_means(rows: Rows) -> HostArray:
    """The weighted means alone, which is much quicker."""
    return _doubles(reduce(_merge, rows.map(_block_means))[1])


def _block_means(plan: Plan, block: Block) -> Moments:
    xp, anchor = plan.xp, _heaviest_row(plan, block)
    labels = plan.device.full(block.values.shape[0], 0, xp.int32)
    stats = cluster_stats(plan, block, EUCLIDEAN, anchor[None, :], labels)
    weight, sums = stats.weights[0], stats.sums[0, :]
    return weight, anchor + sums / xp.where(weight > 0, weight, 1.0), xp.zeros_like(anchor)


def _heaviest_row(plan: Plan, block: Block) -> Array:
    """Measuring from a row that counts loses no digits, and keeps a constant column exact."""
    row = 0 if block.weights is None else int(plan.xp.argmax(block.weights))
    return plan.device.put(block.values[row, :], plan.device.wide)


def _block_moments(plan: Plan, block: Block) -> Moments:
    xp, device = plan.xp, plan.device

    def of_chunk(rows: slice) -> Moments:
        values, weights, *_ = block.cut(rows)
        weights = device.full(values.shape[0], 1, device.wide) if weights is None else weights
        weight = xp.sum(weights)
        anchor = _heaviest_row(plan, block.cut(rows))
        offsets = device.put(values, device.wide) - anchor
        shift = weights @ offsets / (weight + xp.astype(weight == 0, device.wide))
        offsets -= shift
        offsets *= offsets
        return weight, anchor + shift, weights @ offsets

    n_rows, n_features = block.values.shape
    return reduce(_merge, plan.chunks(of_chunk, n_rows, 32 * n_features))


def _merge(first: Moments, second: Moments) -> Moments:
    if float(first[0]) == 0:
        return second
    weight, step = first[0] + second[0], second[1] - first[1]
    share = second[0] / weight
    return weight, first[1] + step * share, first[2] + second[2] + step * step * (first[0] * share)


def _doubles(array: Array) -> HostArray:
    return to_host(array).astype(np.float64)
