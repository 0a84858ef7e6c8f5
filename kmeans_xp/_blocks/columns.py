"""The weighted mean and deviation of each column, over the cells that are not NaN."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from kmeans_xp._blocks.rows import Rows
from kmeans_xp._kernels.portable.anchors import count_about_means
from kmeans_xp._kernels.portable.distances import split_missing
from kmeans_xp._kernels.portable.sums import cluster_stats
from kmeans_xp._runtime.arrays import Array, ArrayDevice, HostArray, to_host
from kmeans_xp._runtime.block import Block
from kmeans_xp._runtime.memory import floats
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
    return rows.total(partial(_block_moments, transform), Moments.join)


def column_means(rows: Rows) -> HostArray:
    """The means alone, which is much quicker. A column with no value gets NaN."""
    found = rows.total(partial(_block_means, rows.check().has_nan), Moments.join)
    return np.where(found.weights > 0, found.means, np.nan)


def _block_means(missing: bool, plan: Plan, block: Block) -> Moments:
    (n_rows, n_features), device = block.values.shape, plan.device
    labels, metric = device.full(n_rows, 0, plan.xp.int32), replace(EUCLIDEAN, missing=missing)
    origin = device.full((1, n_features), 0, device.wide)
    found = count_about_means(
        plan, lambda at: cluster_stats(plan, block, metric, at, labels), origin
    )
    means = found.means[0, :]
    return Moments.of(found.stats.column_weights[0, :], means, plan.xp.zeros_like(means))


def _block_moments(transform: Transform | None, plan: Plan, block: Block) -> Moments:
    xp, device = plan.xp, plan.device

    def of_chunk(rows: slice) -> Moments:
        values, weights, *_ = block.cut(rows)
        values = device.put(values, device.wide)
        values = values if transform is None else transform(device, values)
        weights = device.full(values.shape[0], 1, device.wide) if weights is None else weights
        return _chunk_moments(xp, values, weights)

    n_rows, n_features = block.values.shape
    row_bytes = floats(n_features, copies=5 if transform is None else 16)
    return reduce(Moments.join, plan.chunks(of_chunk, n_rows, row_bytes))


def _chunk_moments(xp: Any, values: Array, weights: Array) -> Moments:
    observed, totals, sums = None, xp.sum(weights, keepdims=True), weights @ values
    if xp.any(xp.isnan(sums)):
        values, observed = split_missing(xp, values)
        totals, sums = weights @ observed, weights @ values
    divisors = xp.where(totals > 0, totals, 1.0)
    rough = sums / divisors
    offsets = values - (rough if observed is None else rough * observed)
    # What rounding left of the mean. Taking it out as well makes a constant column exact.
    rest = weights @ offsets / divisors
    offsets *= offsets
    squares = xp.clip(weights @ offsets - totals * rest * rest, min=0.0)
    return Moments.of(totals, rough + rest, squares)
