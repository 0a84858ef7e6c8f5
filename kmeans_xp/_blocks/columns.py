"""The weighted mean and deviation of each column, over the cells that are not NaN."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from typing import NamedTuple, TypeAlias

import numpy as np

from kmeans_xp._blocks.rows import Rows
from kmeans_xp._kernels.portable.sums import cluster_stats
from kmeans_xp._runtime.arrays import Array, ArrayDevice, HostArray, to_host
from kmeans_xp._runtime.block import Block
from kmeans_xp._runtime.metric import EUCLIDEAN
from kmeans_xp._runtime.plan import Plan

Transform: TypeAlias = Callable[[ArrayDevice, Array], Array]
"""From some wide rows to as many rows of other columns, at most three times as many."""


class Moments(NamedTuple):
    """Float64 arrays with an entry per column. One with no weight has the mean 0."""

    weights: HostArray
    means: HostArray
    squares: HostArray
    """The weighted sums of squares about the means."""

    @staticmethod
    def of(weights: Array, means: Array, squares: Array) -> "Moments":
        doubles = (to_host(each).astype(np.float64) for each in (weights, means, squares))
        weights, means, squares = np.broadcast_arrays(*doubles)
        return Moments(weights, np.where(weights > 0, means, 0.0), squares)

    @property
    def deviations(self) -> HostArray:
        return np.sqrt(self.squares / np.where(self.weights > 0, self.weights, 1.0))

    def join(self, other: "Moments") -> "Moments":
        """By the pairwise update of Chan, Golub and LeVeque, which loses no digits."""
        weights, steps = self.weights + other.weights, other.means - self.means
        shares = other.weights / np.where(weights > 0, weights, 1.0)
        squares = self.squares + other.squares + steps * steps * (self.weights * shares)
        return Moments(weights, self.means + steps * shares, squares)


def column_moments(rows: Rows, transform: Transform | None = None) -> Moments:
    return reduce(Moments.join, rows.map(partial(_block_moments, transform)))


def column_means(rows: Rows) -> HostArray:
    """The means alone, which is much quicker. A column with no value gets NaN."""
    found = reduce(Moments.join, rows.map(partial(_block_means, rows.check().has_nan)))
    return np.where(found.weights > 0, found.means, np.nan)


def _block_means(missing: bool, plan: Plan, block: Block) -> Moments:
    xp, anchor = plan.xp, _heaviest_row(plan, block)
    anchor = xp.where(xp.isnan(anchor), 0.0, anchor)
    labels = plan.device.full(block.values.shape[0], 0, xp.int32)
    stats = cluster_stats(plan, block, replace(EUCLIDEAN, missing=missing), anchor[None, :], labels)
    means = anchor + stats.shifts(xp)[0, :]
    return Moments.of(stats.column_weights[0, :], means, xp.zeros_like(means))


def _heaviest_row(plan: Plan, block: Block) -> Array:
    """Measuring from a row that counts loses no digits, and keeps a constant column exact."""
    row = 0 if block.weights is None else int(plan.xp.argmax(block.weights))
    return plan.device.put(block.values[row, :], plan.device.wide)


def _block_moments(transform: Transform | None, plan: Plan, block: Block) -> Moments:
    xp, device = plan.xp, plan.device

    def of_chunk(rows: slice) -> Moments:
        values, weights, *_ = block.cut(rows)
        values = device.put(values, device.wide)
        values = values if transform is None else transform(device, values)
        weights = device.full(values.shape[0], 1, device.wide) if weights is None else weights
        if xp.any(is_missing := xp.isnan(values)):
            return _observed_moments(plan, values, weights, is_missing)
        weight = xp.sum(weights, keepdims=True)
        anchor = _heaviest_row(plan, Block(values, weights))
        offsets = values - anchor
        shift = weights @ offsets / xp.where(weight > 0, weight, 1.0)
        offsets -= shift
        offsets *= offsets
        return Moments.of(weight, anchor + shift, weights @ offsets)

    n_rows, n_features = block.values.shape
    row_bytes = (40 if transform is None else 128) * n_features
    return reduce(Moments.join, plan.chunks(of_chunk, n_rows, row_bytes))


def _observed_moments(plan: Plan, values: Array, weights: Array, is_missing: Array) -> Moments:
    xp = plan.xp
    observed = xp.astype(~is_missing, values.dtype)
    totals = weights @ observed
    divisors = xp.where(totals > 0, totals, 1.0)
    offsets = xp.where(is_missing, 0.0, values)
    means = xp.zeros_like(totals)
    # The second round mends the rounding of the first, so that a constant column comes out exact.
    for _ in range(2):
        shift = weights @ offsets / divisors
        means = means + shift
        offsets -= observed * shift
    offsets *= offsets
    return Moments.of(totals, means, weights @ offsets)
