"""The update step: where a cluster's rows put its centre."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

from kmeans_xp._backend.arrays import Array
from kmeans_xp._backend.block import Block
from kmeans_xp._backend.metric import EUCLIDEAN, Metric
from kmeans_xp._backend.primitives.sums import SIZE, WEIGHT
from kmeans_xp._solver.medians import Medians
from kmeans_xp._solver.partition import Partition, sum_totals

Update: TypeAlias = Callable[[Partition, tuple[Block, Array] | None], Array]
"""Gives wide centres. It may leave out the given rows, which are about to fill empty clusters."""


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
    return partition.metric.embed(
        partition.rows.plan.xp, _with_direction(partition, partition.means(without))
    )


def _plain_means(partition: Partition, without: tuple[Block, Array] | None) -> Array:
    rows = partition.rows
    xp, place = rows.plan.xp, rows.plan.place
    anchors = place.put(partition.centers, place.wide)
    totals = sum_totals(rows, EUCLIDEAN, anchors, partition.labels)
    weights = totals[:, WEIGHT][:, None]
    means = anchors + totals[:, :SIZE] / xp.where(weights > 0, weights, 1.0)
    return _with_direction(partition, means) if partition.metric.unit else means


def _with_direction(partition: Partition, means: Array) -> Array:
    """Where rows cancel out, every direction is as good as the one the centre has."""
    xp = partition.rows.plan.xp
    least = float(xp.finfo(partition.rows.dtype).smallest_normal) ** 0.8
    return xp.where((xp.vecdot(means, means) > least)[:, None], means, partition.points)
