"""Dense points, as sparse rows are measured against them."""

from collections import deque
from functools import cached_property
from typing import NamedTuple

import numpy as np

from kmeans_xp._runtime.arrays import HostArray
from kmeans_xp._runtime.dispatch import host_primitive
from kmeans_xp._runtime.memory import batches, floats
from kmeans_xp._runtime.metric import Metric
from kmeans_xp._runtime.plan import Plan
from kmeans_xp._runtime.sparse import SparseValues

# Fetching scattered columns of the points takes this many times as long as copying adjacent ones.
_GATHER_COST = 2
# Rows that store more values than this for each column are likely to use most of the columns.
_MOST_REPEATS = 4
# Fetching a column twice takes about as long as looking through this many for those in use.
_COLUMNS_PER_REPEAT = 16


class LongSums(NamedTuple):
    """Sums to twice the digits of a float64, so that one can be taken from another."""

    high: HostArray
    low: HostArray


class Points:
    """`values` is (points, features), in any layout. It is never embedded; it has `scales`."""

    def __init__(
        self, plan: Plan, metric: Metric, values: HostArray, squares: HostArray | None = None
    ) -> None:
        self._plan, self._metric, self.values = plan, metric, values
        self._n_gathered = 0
        if squares is not None:
            self.raw_squares = squares

    @cached_property
    def raw_squares(self) -> HostArray:
        if self._plan.kernels and self._plan.may_compile and self.values.flags.c_contiguous:
            return self.long_squares.high  # A kernel is quicker, even with twice the digits.
        return np.asarray(np.einsum("ij,ij->i", self.values, self.values, dtype=np.float64))

    @cached_property
    def scales(self) -> HostArray:
        return scales_for(self._metric, self.raw_squares)

    @cached_property
    def squares(self) -> HostArray:
        return embedded_squares(self._metric, self.raw_squares)

    @cached_property
    def long_squares(self) -> LongSums:
        return sum_squares(self._plan, self.values)

    @cached_property
    def exact_scales(self) -> HostArray:
        return scales_for(self._metric, self.long_squares.high)

    @cached_property
    def by_column(self) -> HostArray:
        """(features, points), so that a stored value meets all the points in one run of memory."""
        return in_rows(self._plan, self.values.T)

    def facing(self, rows: SparseValues) -> tuple[SparseValues, HostArray]:
        """`rows` and `by_column`; or, where quicker, both cut down to the columns in use."""
        stored = rows.columns[rows.stored]
        is_ready = "by_column" in vars(self) or self.values.flags.f_contiguous
        if is_ready or len(stored) > _MOST_REPEATS * rows.n_features:
            return rows, self.by_column
        narrowed, used = _narrowed(rows)
        self._n_gathered += len(used)
        if _GATHER_COST * self._n_gathered > rows.n_features:
            return rows, self.by_column
        return narrowed, np.ascontiguousarray(self.values.T[used])

    @cached_property
    def stored(self) -> tuple[HostArray, HostArray, HostArray]:
        """The point, column and float64 value of each cell that is not 0, in order."""
        cells = np.divmod(np.flatnonzero(self.values != 0), self.values.shape[1])
        return *cells, self.values[cells].astype(np.float64)


def _narrowed(rows: SparseValues) -> tuple[SparseValues, HostArray]:
    """The rows in fewer columns, and which those are. Very few values get a column each."""
    stored = rows.columns[rows.stored]
    if _COLUMNS_PER_REPEAT * len(stored) < rows.n_features:
        return rows.with_columns(np.arange(len(stored), dtype=np.int32), len(stored)), stored
    is_used = rows.used_columns()
    return rows.in_columns(is_used), np.flatnonzero(is_used)


def scales_for(metric: Metric, squares: HostArray) -> HostArray:
    """What embeds vectors of these squared lengths. One of zeros stays where it is."""
    if not metric.unit:
        return np.ones(len(squares))
    return np.asarray(1 / np.sqrt(np.where(squares > 0, squares, 1)))


def embedded_squares(metric: Metric, squares: HostArray) -> HostArray:
    return (squares > 0).astype(np.float64) if metric.unit else squares


def in_rows(plan: Plan, table: HostArray) -> HostArray:
    """`table`, laid out row after row. Copying it in tiles is several times quicker than whole."""
    if table.flags.c_contiguous:
        return table
    if table.shape[0] < table.shape[1]:
        copy = np.empty(table.shape, table.dtype)
        source, target = table.T, copy.T
    else:
        source = table
        target = copy = np.empty(table.shape, table.dtype)

    def copy_tiles(some: slice) -> None:
        for tile in batches(some.stop - some.start, 2**15 // source.shape[1] + 16):
            target[some][tile] = source[some][tile]

    deque(plan.chunks(copy_tiles, len(source), floats(source.shape[1])), maxlen=0)
    return copy


@host_primitive
def sum_squares(plan: Plan, points: HostArray) -> LongSums:
    """The squared length of each point."""

    def of_chunk(some: slice) -> LongSums:
        owners, columns = np.nonzero(points[some] != 0)
        terms = np.square(points[some][owners, columns], dtype=np.float64)
        return long_sums(terms, owners, some.stop - some.start)

    parts = plan.chunks(of_chunk, len(points), floats(points.shape[1], copies=2))
    return LongSums(*map(np.concatenate, zip(*parts, strict=True)))


def long_sums(terms: HostArray, owners: HostArray, n_owners: int) -> LongSums:
    """Of terms that are not negative.

    Each is split at the last digit of its sum, so that the upper parts add up without rounding:
    Rump, Ogita and Oishi, "Accurate floating-point summation", 2008.
    """
    bounds = np.ldexp(2.0, np.frexp(np.bincount(owners, terms, n_owners))[1])[owners]
    upper = (terms + bounds) - bounds
    high, low = (np.bincount(owners, part, n_owners) for part in (upper, terms - upper))
    total = (high + low).astype(np.float64)
    return LongSums(total, low - (total - high))


@host_primitive
def survey_rows(plan: Plan, values: SparseValues) -> bool:
    """Fill in `values.squares`, and return whether some row stores a column twice."""

    def of_chunk(rows: slice) -> bool:
        chunk = values[rows, :]
        with np.errstate(over="ignore"):
            terms = np.square(chunk.data[chunk.stored], dtype=np.float64)
        chunk.squares[:] = np.bincount(chunk.owners(), terms, chunk.shape[0])
        matrix = chunk.matrix()
        return not (matrix.has_canonical_format or matrix.tocsc().has_canonical_format)

    row_bytes = floats(values.values_per_row, copies=4)
    return any(list(plan.chunks(of_chunk, values.shape[0], row_bytes)))
