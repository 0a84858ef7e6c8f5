"""How rows with known labels scatter about their clusters' centres."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kmeans_xp._blocks.rows import PerBlock, Rows
from kmeans_xp._runtime.arrays import Array, HostArray
from kmeans_xp._runtime.metric import EUCLIDEAN, Metric
from kmeans_xp._solver.partition import sum_stats

_MOST_COUNTS = 6


class Labelling(NamedTuple):
    labels: PerBlock[Array]
    """Each row's cluster, as int32 from 0."""
    sizes: HostArray
    """Rows per cluster. A cluster may have none."""

    @property
    def n_filled(self) -> int:
        return int(np.count_nonzero(self.sizes))

    @property
    def can_compare(self) -> bool:
        """Whether there are both other clusters and fellow rows to measure against."""
        return bool(1 < self.n_filled < self.sizes.sum())


@dataclass(frozen=True)
class Scatter:
    """Wide arrays with one entry per cluster."""

    weights: Array
    anchors: Array
    shifts: Array
    """From each anchor to the mean. Kept apart, they hold digits that an offset would take."""
    spreads: Array
    """The weighted sums of squares about the means."""

    @property
    def means(self) -> Array:
        return self.anchors + self.shifts


def scatter_of(
    rows: Rows, labelling: Labelling, metric: Metric = EUCLIDEAN, near: Array | None = None
) -> Scatter:
    """The scatter of the rows as a squared `metric` embeds them. Points `near` it save a pass."""
    xp, device = rows.plan.xp, rows.plan.device
    shape = len(labelling.sizes), rows.n_features
    anchors = device.full(shape, 0, device.wide) if near is None else device.put(near, device.wide)
    allowed = float(xp.finfo(device.wide).eps) ** 0.125
    for _ in range(_MOST_COUNTS):
        stats = sum_stats(rows, metric, anchors, labelling.labels)
        weights = stats.weights
        shifts = stats.sums / xp.where(weights > 0, weights, 1.0)[:, None]
        spreads = stats.costs - xp.vecdot(shifts, stats.sums)
        found = Scatter(weights, anchors, shifts, xp.clip(spreads, min=0.0))
        if xp.all(spreads >= allowed * stats.costs):
            break
        anchors = found.means
    return found
