"""How rows with known labels scatter about their clusters' centres."""

from functools import partial
from typing import NamedTuple

import numpy as np

from kmeans_xp._blocks.rows import PerBlock, Rows
from kmeans_xp._kernels.portable.anchors import Scatter, count_about_means
from kmeans_xp._kernels.portable.sums import ClusterStats, label_sums
from kmeans_xp._runtime.arrays import Array, HostArray, to_host
from kmeans_xp._runtime.block import Block
from kmeans_xp._runtime.metric import EUCLIDEAN, Metric
from kmeans_xp._runtime.plan import Plan
from kmeans_xp._solver.init.clusters import wide_on_host
from kmeans_xp._solver.partition import sum_stats


class Labelling(NamedTuple):
    labels: PerBlock[Array]
    """Each row's cluster, as int32 from 0. Blank rows have any cluster, and no weight."""
    sizes: HostArray
    """Rows of positive weight in each cluster. A cluster may have none."""
    weights: HostArray
    """The weight of each cluster."""

    @staticmethod
    def of(
        rows: Rows, labels: PerBlock[Array], n_clusters: int, sizes: HostArray | None = None
    ) -> "Labelling":
        """Known `sizes` save a pass over unweighted rows."""
        if sizes is not None and not rows.weighted:
            return Labelling(labels, sizes, sizes.astype(np.float64))
        counted, weights = np.sum(rows.map(partial(_count, n_clusters), labels), axis=0)
        return Labelling(labels, counted.astype(np.int64), weights)

    @property
    def n_filled(self) -> int:
        return int(np.count_nonzero(self.sizes))

    @property
    def n_samples(self) -> float:
        """A row of weight w counts as w rows, unless the weights average under 1."""
        return float(max(self.weights.sum(), self.sizes.sum()))

    @property
    def row_weight(self) -> float:
        """The weight that counts as one row."""
        return float(self.weights.sum() / self.n_samples)

    @property
    def can_compare(self) -> bool:
        """Whether there are both other clusters and fellow rows to measure against."""
        return 1 < self.n_filled < self.n_samples


def _count(n_clusters: int, plan: Plan, block: Block, labels: Array) -> HostArray:
    ones = plan.device.full(labels.shape[0], 1, plan.device.wide)
    masses = (
        [ones] if block.weights is None else [ones * plan.xp.sign(block.weights), block.weights]
    )
    sums = [to_host(label_sums(plan, each, labels, n_clusters)) for each in masses]
    return np.array([sums[0], sums[-1]], np.float64)


def as_euclidean(metric: Metric) -> Metric:
    """The Euclidean metric for the rows that `metric` suits."""
    return EUCLIDEAN.skipping_nan(metric.column_means) if metric.missing else EUCLIDEAN


def scatter_of(
    rows: Rows, metric: Metric, labelling: Labelling, near: Array | None = None
) -> Scatter:
    """The scatter of the rows as a squared `metric` embeds them. Points `near` it save a pass.

    It has few numbers, so it is brought to the host.
    """
    device = rows.plan.device
    near = np.zeros((len(labelling.sizes), rows.n_features)) if near is None else near
    count = partial(sum_stats, rows, metric, labels=labelling.labels)
    anchors, stats, shifts, spreads = count_about_means(
        rows.plan, count, device.put(near, device.wide)
    )
    observed = None if stats.observed is None else wide_on_host(stats.observed)
    stats = ClusterStats(wide_on_host(stats.table), observed)
    return Scatter(wide_on_host(anchors), stats, wide_on_host(shifts), wide_on_host(spreads))
