"""Opens a table for fitting."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from kmeans_xp._arguments import check_choice, check_enough_rows
from kmeans_xp._blocks.checks import check_weights
from kmeans_xp._blocks.columns import column_means
from kmeans_xp._blocks.open import plan_for
from kmeans_xp._blocks.rows import PerBlock, Rows
from kmeans_xp._blocks.scaling import choose_scaling
from kmeans_xp._blocks.sparse import check_sparse_options
from kmeans_xp._blocks.survey import Survey, mask_blank, open_surveyed, warn_of_blank_rows
from kmeans_xp._estimators.refit import follow_start
from kmeans_xp._estimators.space import Space
from kmeans_xp._io.inputs import as_table
from kmeans_xp._io.table import Table
from kmeans_xp._kernels.portable.sums import label_sums
from kmeans_xp._runtime.arrays import Array, HostArray, to_host
from kmeans_xp._runtime.auto_device import FIT_PASSES
from kmeans_xp._runtime.block import Block
from kmeans_xp._runtime.metric import Metric
from kmeans_xp._runtime.plan import Plan
from kmeans_xp._solver.partition import Partition
from kmeans_xp._solver.sampling import total_weight


@dataclass(frozen=True)
class Training:
    """A checked table, its rows as the solver sees them, and the space that they lie in."""

    table: Table
    rows: Rows
    space: Space
    n_blank: int = 0
    """Rows that belong to no cluster. They have the weight 0 in `rows`."""

    def to_centers(self, points: Array) -> Array:
        return self.space.to_centers(self.rows.plan, points, self.table.dtype)

    def to_points(self, centers: Array) -> Array:
        return self.space.to_points(self.rows.plan, centers, self.rows.dtype)

    def mask(self, labels: PerBlock[Array]) -> PerBlock[Array]:
        """`labels`, with -1 for blank rows."""
        return mask_blank(self.rows, self.space.metric, labels) if self.n_blank else labels

    def results(self, partition: Partition) -> dict[str, Any]:
        """The fitted attributes that describe `partition`, whose labels this may take over."""
        plan = self.rows.plan
        centers = self.to_centers(partition.centers)
        if self.space.scaling is not None:
            # The labels must belong to the centres as they were rounded in the table's units.
            partition = partition.moved_to(self.to_points(centers))
        labels = self.mask(partition.labels)
        sizes = (
            count_labels(self.rows, labels, centers.shape[0]) if self.n_blank else partition.sizes
        )
        return {
            "cluster_centers_": centers,
            "cluster_sizes_": plan.home.put(sizes, plan.home.index),
            "labels_": self.rows.join(labels),
            "inertia_": partition.inertia(),
            "backend_": plan.description,
        }

    def means(self, partition: Partition) -> HostArray:
        """The weighted mean of each column."""
        if self.space.scaling is not None:
            return self.space.scaling.means
        if self.space.metric.column_means is not None:
            return self.space.metric.column_means
        if partition.metric.name != "euclidean":
            return column_means(self.rows)
        if self.rows.is_sparse:  # The centres may be too large to copy.
            shares = partition.weights / partition.weights.sum()
            return np.asarray(np.einsum("i,ij->j", shares, partition.update.running.targets))
        weights, means = (
            to_host(a).astype(np.float64, copy=False)
            for a in (partition.weights, partition.means())
        )
        heaviest = means[weights.argmax()]
        return np.asarray(
            heaviest + np.einsum("i,ij->j", weights / weights.sum(), means - heaviest)
        )


def count_labels(rows: Rows, labels: PerBlock[Array], n_clusters: int) -> Array:
    """The wide size of each cluster, where some rows are labelled -1."""

    def of_block(plan: Plan, _: Block, block_labels: Array) -> Array:
        ones = plan.device.full(block_labels.shape[0], 1, plan.device.wide)
        return label_sums(plan, ones, block_labels + 1, n_clusters + 1)[1:]

    return sum(rows.map(of_block, labels))


@contextmanager
def open_training(
    X: Any,
    sample_weight: Any,
    n_clusters: int,
    metric: Metric,
    *,
    scale: str | None = None,
    missing: str = "raise",
    device: str | None = None,
    init: Any = None,
    owner: str = "",
    n_points: int = 0,
    n_calls: int = 1,
) -> Iterator[Training]:
    """Check the whole table, and work out its scaling. `n_clusters` is the most that is fitted.

    The plan is for measuring the rows against that many points, or `n_points` if those are more.
    `n_calls` is as for `plan_for`.
    """
    check_choice("scale", scale, (None, "standard", "auto", "log"))
    check_choice("missing", missing, ("raise", "ignore"))
    table, skips_nan = as_table(X), missing == "ignore"
    check_enough_rows(table.shape[0], n_clusters)
    weights = check_weights(sample_weight, table.shape[0])
    scale, log_units = follow_start(init, metric, scale, table.shape[1])
    check_sparse_options(table, metric, scale is not None)
    with plan_for(table, max(n_clusters, n_points), device, n_calls, FIT_PASSES) as plan:
        scaling = None if scale is None else choose_scaling(plan, table, weights, scale, log_units)
        seen = open_surveyed(plan, table, metric, weights, missing=skips_nan, scaling=scaling)
        _check_enough_values(seen, n_clusters)
        warn_of_blank_rows(seen.n_blank, table, metric)
        space = Space(seen.metric, scaling, table.names, device, owner, skips_nan)
        yield Training(table, seen.rows, space, seen.n_blank)


def _check_enough_values(seen: Survey, n_clusters: int) -> None:
    table, n_left = seen.table, seen.rows.n_rows - seen.n_blank
    noun = "a direction" if seen.metric.unit else "any value"
    if n_left < n_clusters:
        raise ValueError(
            f"Only {n_left} of the {table.shape[0]} rows of {table.name} have {noun}, which is "
            f"fewer than n_clusters={n_clusters}."
        )
    if seen.n_blank and not total_weight(seen.rows):
        raise ValueError(f"sample_weight is zero for every row of {table.name} that has {noun}.")
    if seen.empty_columns:
        names = table.names or range(table.shape[1])
        listed = ", ".join(repr(names[column]) for column in seen.empty_columns[:10])
        counted = " in a row of positive weight" * seen.rows.weighted
        raise ValueError(
            f"{table.name} has columns with no value{counted}, where no centre can be placed: "
            f"{listed}. Drop them."
        )
