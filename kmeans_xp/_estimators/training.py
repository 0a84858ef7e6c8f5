"""Opens a table for fitting."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from kmeans_xp._arguments import check_choice, check_enough_rows
from kmeans_xp._blocks.checks import check_underflow, check_weights
from kmeans_xp._blocks.columns import choose_scaling, column_means
from kmeans_xp._blocks.open import open_rows, plan_for
from kmeans_xp._blocks.options import BlockOptions
from kmeans_xp._blocks.rows import Rows
from kmeans_xp._estimators.space import Space
from kmeans_xp._io.inputs import as_table
from kmeans_xp._io.table import Table
from kmeans_xp._runtime.arrays import Array, HostArray, to_host
from kmeans_xp._runtime.metric import EUCLIDEAN, Metric
from kmeans_xp._solver.partition import Partition


@dataclass(frozen=True)
class Training:
    """A checked table, its rows as the solver sees them, and the space that they lie in."""

    table: Table
    rows: Rows
    space: Space

    def to_centers(self, points: Array) -> Array:
        return self.space.to_centers(self.rows.plan, points, self.table.dtype)

    def to_points(self, centers: Array) -> Array:
        return self.space.to_points(self.rows.plan, centers, self.rows.dtype)

    def results(self, partition: Partition) -> dict[str, Any]:
        """The fitted attributes that describe `partition`, whose labels this may take over."""
        plan = self.rows.plan
        centers = self.to_centers(partition.centers)
        if self.space.scaling is not None:
            # The labels must belong to the centres as they were rounded in the table's units.
            partition = partition.moved_to(self.to_points(centers))
        return {
            "cluster_centers_": centers,
            "cluster_sizes_": plan.home.put(partition.sizes, plan.home.index),
            "labels_": self.rows.join(partition.labels),
            "inertia_": partition.inertia(),
            "backend_": plan.description,
        }

    def means(self, partition: Partition) -> HostArray:
        """The weighted mean of each column."""
        if self.space.scaling is not None:
            return self.space.scaling.means
        if partition.metric != EUCLIDEAN:
            return column_means(self.rows)
        weights, means = (
            to_host(a).astype(np.float64) for a in (partition.weights, partition.means())
        )
        heaviest = means[weights.argmax()]
        return np.asarray(heaviest + np.vecdot((means - heaviest).T, weights / weights.sum()))


@contextmanager
def open_training(
    X: Any,
    sample_weight: Any,
    n_clusters: int,
    metric: Metric,
    *,
    scale: str | None = None,
    device: str | None = None,
    owner: str = "",
) -> Iterator[Training]:
    """Check the whole table, and work out its scaling. `n_clusters` is the most that is fitted."""
    check_choice("scale", scale, (None, "standard", "auto"))
    table = as_table(X)
    check_enough_rows(table.shape[0], n_clusters)
    weights = check_weights(sample_weight, table.shape[0])
    with plan_for(table, n_clusters, device) as plan:
        scaling, dtype = None, table.dtype
        if scale is not None:
            wide = plan.device.wide_name
            scaling = choose_scaling(open_rows(plan, table, BlockOptions(wide), weights), scale)
            dtype = dtype if scaling is None else wide
        block_options = BlockOptions(dtype, scaling, metric.unit, many_passes=True)
        rows = open_rows(plan, table, block_options, weights)
        check_underflow(table, rows.largest_magnitude(), dtype)
        yield Training(table, rows, Space(metric, scaling, table.names, device, owner))
