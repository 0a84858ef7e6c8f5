"""Opens a table that may have missing cells or blank rows, for code that needs to know first.

A row is *blank* if it has no value, or under the cosine metric no direction. It is given the weight
0, so that it shapes nothing, and ends with the label -1.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from kmeans_xp._blocks.checks import check_underflow
from kmeans_xp._blocks.columns import column_means
from kmeans_xp._blocks.open import open_rows
from kmeans_xp._blocks.options import BlockOptions, Scaling
from kmeans_xp._blocks.rows import PerBlock, Rows
from kmeans_xp._blocks.sparse import check_sparse_options
from kmeans_xp._io.table import Table
from kmeans_xp._kernels.portable.magnitude import blank_rows
from kmeans_xp._runtime.arrays import Array
from kmeans_xp._runtime.block import Block
from kmeans_xp._runtime.metric import Metric
from kmeans_xp._runtime.plan import Plan
from kmeans_xp.exceptions import BlankRowsWarning, warn_caller


@dataclass(frozen=True)
class Survey:
    """A table whose rows have all been checked."""

    table: Table
    rows: Rows
    metric: Metric
    """It leaves out NaN if, and only if, the table holds some."""
    n_blank: int = 0
    empty_columns: tuple[int, ...] = ()
    """Those with no value in any row of positive weight."""

    def mask(self, labels: PerBlock[Array]) -> PerBlock[Array]:
        """`labels`, with -1 for blank rows."""
        return mask_blank(self.rows, self.metric, labels) if self.n_blank else labels


def open_surveyed(
    plan: Plan,
    table: Table,
    metric: Metric,
    weights: Array | None = None,
    *,
    missing: bool = False,
    scaling: Scaling | None = None,
    dtype: str | None = None,
) -> Survey:
    """Open the rows for many passes. With `missing`, they may hold NaN."""
    check_sparse_options(table, metric, scaling is not None)
    dtype = dtype or (table.dtype if scaling is None else plan.device.wide_name)
    options = BlockOptions(
        dtype, scaling, metric.unit, many_passes=True, allows_nan=missing, allows_zero_rows=True
    )
    rows = open_rows(plan, table, options, weights)
    found = rows.check()
    check_underflow(table, found.largest, dtype)
    if found.n_blank:
        weights = rows.collect(partial(_weights_unless_blank, metric))
        rows = open_rows(plan, table, options, weights)
    if not found.has_nan:
        return Survey(table, rows, metric, found.n_blank)
    means = column_means(rows)
    empty = tuple(np.flatnonzero(np.isnan(means)).tolist())
    return Survey(table, rows, metric.skipping_nan(np.nan_to_num(means)), found.n_blank, empty)


def mask_blank(rows: Rows, metric: Metric, labels: PerBlock[Array]) -> PerBlock[Array]:
    def of_block(plan: Plan, block: Block, block_labels: Array) -> Array:
        return plan.xp.where(blank_rows(plan, block.values, metric), -1, block_labels)

    return rows.keep(of_block, labels)


def warn_of_blank_rows(n_blank: int, table: Table, metric: Metric) -> None:
    if n_blank:
        fault = "only zeros, and so no direction" if metric.unit else "no value"
        message = (
            f"{n_blank:,} of the {table.shape[0]:,} rows of {table.name} "
            f"{'has' if n_blank == 1 else 'have'} {fault}. Such a row belongs to no cluster, and "
            "its label is -1."
        )
        warn_caller(message, BlankRowsWarning)


def _weights_unless_blank(metric: Metric, plan: Plan, block: Block) -> Array:
    counts = plan.xp.astype(~blank_rows(plan, block.values, metric), plan.device.wide)
    return counts if block.weights is None else counts * block.weights
