"""The objective of a run, and where a cluster's rows put its centre."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeAlias

from kmeans_xp._kernels.portable.update import NO_DIRECTION, directions
from kmeans_xp._runtime.arrays import Array
from kmeans_xp._runtime.block import Block
from kmeans_xp._runtime.metric import EUCLIDEAN, Metric
from kmeans_xp._solver.medians import Medians
from kmeans_xp._solver.partition import Assigner, Partition, assign_to_nearest, sum_stats

CenterRule: TypeAlias = Callable[[Partition, tuple[Block, Array] | None], Array]
"""Gives wide centres. It may leave out the given rows, which are about to fill empty clusters."""


@dataclass(frozen=True)
class Objective:
    """A metric, the kind of centre that goes with it, and how rows are assigned."""

    metric: Metric
    force_means: bool = False
    assign: Assigner = assign_to_nearest

    @property
    def descends(self) -> bool:
        """Whether the centre minimises the cost, so that no Lloyd step can raise the inertia."""
        return not self.force_means or self.metric.name == "euclidean"

    @property
    def takes_means(self) -> bool:
        """Whether the centres are those that `update_centers` gives."""
        return self.descends and self.metric.center == "mean"

    def new_rule(self) -> CenterRule:
        """A rule for one run. It may remember its earlier answers."""
        if self.takes_means:
            return _embedded_means
        return Medians() if self.descends else _plain_means


def _embedded_means(partition: Partition, without: tuple[Block, Array] | None) -> Array:
    if without is None:
        return partition.update.running.targets
    xp, means = partition.rows.plan.xp, partition.means(without)
    return directions(xp, means, partition.points) if partition.metric.unit else means


def _plain_means(partition: Partition, without: tuple[Block, Array] | None) -> Array:
    rows = partition.rows
    xp, device = rows.plan.xp, rows.plan.device
    anchors = device.put(partition.centers, device.wide)
    plain = replace(EUCLIDEAN, missing=partition.metric.missing)
    means = anchors + sum_stats(rows, plain, anchors, partition.labels).shifts(xp)
    if not partition.metric.unit:
        return means
    return xp.where((xp.vecdot(means, means) < NO_DIRECTION)[:, None], partition.points, means)
