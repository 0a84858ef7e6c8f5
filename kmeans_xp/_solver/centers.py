"""The update step: where a cluster's rows put its centre."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

from kmeans_xp._kernels.portable.sums import SIZE, WEIGHT
from kmeans_xp._runtime.arrays import Array
from kmeans_xp._runtime.block import Block
from kmeans_xp._runtime.metric import EUCLIDEAN, Metric
from kmeans_xp._solver.medians import Medians
from kmeans_xp._solver.partition import Partition, sum_totals

Update: TypeAlias = Callable[[Partition, tuple[Block, Array] | None], Array]
"""Gives wide centres. It may leave out the given rows, which are about to fill empty clusters."""

# A shorter squared length than this could not be normalised in float32.
_NO_DIRECTION = 1e-32


@dataclass(frozen=True)
class Objective:
    """A metric, and the kind of centre that goes with it."""

    metric: Metric
    force_means: bool = False

    @property
    def descends(self) -> bool:
        """Whether the centre minimises the cost, so that no Lloyd step can raise the inertia."""
        return not self.force_means or self.metric == EUCLIDEAN

    def new_update(self) -> Update:
        """An update for one run. It may remember its earlier answers."""
        if not self.descends:
            return _plain_means
        if self.metric.center == "median":
            return Medians()
        return _unit_means if self.metric.unit else Partition.means


def _unit_means(partition: Partition, without: tuple[Block, Array] | None) -> Array:
    means, squares = _with_direction(partition, partition.means(without))
    return means / partition.rows.plan.xp.sqrt(squares)[:, None]


def _plain_means(partition: Partition, without: tuple[Block, Array] | None) -> Array:
    rows = partition.rows
    xp, device = rows.plan.xp, rows.plan.device
    anchors = device.put(partition.centers, device.wide)
    totals = sum_totals(rows, EUCLIDEAN, anchors, partition.labels)
    weights = totals[:, WEIGHT][:, None]
    means = anchors + totals[:, :SIZE] / xp.where(weights > 0, weights, 1.0)
    return _with_direction(partition, means)[0] if partition.metric.unit else means


def _with_direction(partition: Partition, means: Array) -> tuple[Array, Array]:
    """The means and their squared lengths. Where rows cancel out, the centre stays as it is."""
    xp = partition.rows.plan.xp
    squares = xp.vecdot(means, means)
    cancelled = squares < _NO_DIRECTION
    if not xp.count_nonzero(cancelled):
        return means, squares
    return xp.where(cancelled[:, None], partition.points, means), xp.where(cancelled, 1.0, squares)
