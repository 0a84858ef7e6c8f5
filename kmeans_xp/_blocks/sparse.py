"""Opens a sparse table as one block, and refuses what would make it dense."""

from dataclasses import replace
from typing import Any

import numpy as np

from kmeans_xp._blocks.checks import check_block, safe_range
from kmeans_xp._blocks.options import BlockOptions
from kmeans_xp._io.sparse import SparseTable
from kmeans_xp._io.table import ArrayTable, Table
from kmeans_xp._kernels.sparse.points import survey_rows
from kmeans_xp._runtime.memory import floats
from kmeans_xp._runtime.metric import EUCLIDEAN, Metric
from kmeans_xp._runtime.plan import Plan
from kmeans_xp._runtime.sparse import SparseValues

# The dense kernels are the quicker for a table of up to this many cells, or this many for each
# stored value.
_FEW_CELLS, _CELLS_PER_VALUE = 2**16, 8
# No machine that could cluster the dense form of a larger table would be asked to.
_MOST_DENSE_CELLS = 2**30
_ADVICE = "Pass X.toarray() if that fits in memory."


def check_sparse_options(table: Table, metric: Metric, scaled: bool) -> None:
    if isinstance(table, SparseTable) and not metric.squared:
        raise ValueError(
            f"The Manhattan metric does not take sparse input; Euclidean and cosine do. {_ADVICE}"
        )
    if isinstance(table, SparseTable) and scaled:
        raise ValueError(
            f"Scaling subtracts the columns' means, which would make the sparse {table.name} "
            "dense. Use scale=None, after scikit-learn's MaxAbsScaler or "
            f"StandardScaler(with_mean=False) if need be. {_ADVICE}"
        )


def usable_for(table: Table, device: str | None) -> str | None:
    """The `device` that a user has asked for, as it applies to this table."""
    if not isinstance(table, SparseTable):
        return device
    if isinstance(device, str) and device.startswith("cuda"):
        raise ValueError(f"Sparse input runs on the CPU only, not on device={device!r}. {_ADVICE}")
    return "cpu" if device == "auto" else device


def working_width(table: Table) -> int:
    """The columns of a dense row that takes as long to measure as one of these."""
    if isinstance(table, SparseTable):
        return min(table.shape[1], _CELLS_PER_VALUE * table.values_per_row)
    return table.shape[1]


class _OneBlock(ArrayTable):
    def edges(self, most_rows: int) -> list[int]:
        return [0, self.shape[0]]


def in_memory(plan: Plan, table: SparseTable, options: BlockOptions) -> Table:
    """The table's rows, to be read in place: compressed, or dense if they are small or full."""
    check_sparse_options(table, EUCLIDEAN, options.scaling is not None)
    values = _compress(plan, table.matrix, options.dtype)
    _check_values(plan, table, values, replace(options, directions=False))
    n_cells, n_stored = table.shape[0] * table.shape[1], len(values.data)
    is_worth = n_cells <= max(_FEW_CELLS, _CELLS_PER_VALUE * n_stored)
    if is_worth and floats(n_cells) <= plan.budget // 4:
        return ArrayTable(values.matrix().toarray(), table.name)
    return _OneBlock(values, table.name)


def _compress(plan: Plan, matrix: Any, dtype: str) -> SparseValues:
    (n_rows, n_features), used = matrix.shape, slice(matrix.indptr[-1])
    values = SparseValues(
        np.require(matrix.data[used], dtype, ["C", "A"]),
        np.require(matrix.indices[used], np.int32, ["C", "A"]),
        matrix.indptr.astype(np.int64),
        np.empty(n_rows),
        n_features,
        has_dense_form=n_rows * n_features <= _MOST_DENSE_CELLS,
    )
    if not survey_rows(plan, values):
        return values
    summed = matrix.copy()
    summed.has_canonical_format = summed.has_sorted_indices = False
    summed.sum_duplicates()
    return _compress(plan, summed, dtype)


def _check_values(plan: Plan, table: Table, values: SparseValues, options: BlockOptions) -> None:
    most = safe_range(options.dtype, values.n_features)[1]
    if values.squares.max() <= most * most:
        return
    for place in np.flatnonzero(~(np.abs(values.data) <= most))[:1]:
        row = int(values.starts.searchsorted(place, side="right")) - 1
        dense = values[row, :]
        if len(missing := np.flatnonzero(np.isnan(dense))):
            raise ValueError(
                f"{table.name} contains NaN (a missing value) at "
                f"{table.locate(row, int(missing[0]))}. "
                "Sparse input cannot have missing cells, so fill it or drop the row."
            )
        check_block(plan, table, dense[None, :], row, options)
