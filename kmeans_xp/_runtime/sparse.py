"""The values of a sparse block."""

from dataclasses import dataclass, replace
from importlib import import_module
from typing import Any, TypeAlias

import numpy as np

Vector: TypeAlias = np.ndarray[Any, np.dtype[Any]]


@dataclass(frozen=True, eq=False)
class SparseValues:
    """Compressed rows on the host. They can be cut, taken and measured, but have no arithmetic.

    No row stores a column twice, though its columns may come in any order.
    """

    data: Vector
    columns: Vector
    """int32."""
    starts: Vector
    """int64: where each row starts in `data`, and the last one ends. The first need not be 0."""
    squares: Vector
    """The float64 squared length of each row."""
    n_features: int
    has_dense_form: bool
    """Whether the whole table is small enough that someone might also hold it dense."""

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.squares), self.n_features

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.data.dtype

    @property
    def itemsize(self) -> int:
        return self.data.itemsize

    @property
    def stored(self) -> slice:
        """The part of `data` and `columns` that these rows use."""
        return slice(int(self.starts[0]), int(self.starts[-1]))

    @property
    def values_per_row(self) -> int:
        """Stored values, on average and rounded up; at least 1."""
        return int(self.starts[-1] - self.starts[0]) // max(1, len(self.squares)) + 1

    def __getitem__(self, key: tuple[int | slice, slice]) -> Any:
        """`values[start:stop, :]` is a view, and `values[row, :]` a dense vector."""
        rows = key[0]
        if not isinstance(rows, slice):
            return self[rows : rows + 1, :].dense()[0]
        start, stop, _ = rows.indices(len(self.squares))
        return replace(self, starts=self.starts[start : stop + 1], squares=self.squares[start:stop])

    def take(self, rows: Vector) -> "SparseValues":
        firsts = self.starts[rows]
        lengths = self.starts[1:][rows] - firsts
        starts = np.concatenate([[0], lengths.cumsum()])
        places = np.repeat(firsts - starts[:-1], lengths)
        places += np.arange(len(places))
        data, columns = self.data.take(places), self.columns.take(places)
        return replace(self, data=data, columns=columns, starts=starts, squares=self.squares[rows])

    def astype(self, dtype: Any) -> "SparseValues":
        """The same rows in a type that is no narrower."""
        data, columns = self.data[self.stored].astype(dtype), self.columns[self.stored]
        return replace(self, data=data, columns=columns, starts=self.starts - self.starts[0])

    def with_columns(self, columns: Vector, n_features: int) -> "SparseValues":
        """The same stored values, in other columns."""
        data, starts = self.data[self.stored], self.starts - self.starts[0]
        return replace(self, data=data, columns=columns, starts=starts, n_features=n_features)

    def used_columns(self) -> Vector:
        """Marks the columns in which some row stores a value."""
        is_used = np.zeros(self.n_features, bool)
        is_used[self.columns[self.stored]] = True
        return is_used

    def in_columns(self, kept: Vector) -> "SparseValues":
        """The same rows in only the marked columns, which must include all that they use."""
        numbers, places = np.flatnonzero(kept), np.empty(self.n_features, np.int32)
        places[numbers] = np.arange(len(numbers))
        return self.with_columns(places.take(self.columns[self.stored]), len(numbers))

    def owners(self) -> Vector:
        """The row of each stored value."""
        return np.repeat(np.arange(len(self.squares)), np.diff(self.starts))

    def dense(self) -> Vector:
        dense = np.zeros(self.shape, self.dtype)
        dense[self.owners(), self.columns[self.stored]] = self.data[self.stored]
        return dense

    def matrix(self, data: Vector | None = None) -> Any:
        """As SciPy's `csr_array`, which must not be written to; or with other stored values."""
        data = self.data[self.stored] if data is None else data
        starts = self.starts - self.starts[0]
        # With one index type, SciPy copies neither array.
        starts = starts.astype(np.int32) if starts[-1] < 2**31 else starts
        parts = data, self.columns[self.stored], starts
        return import_module("scipy.sparse").csr_array(parts, shape=self.shape)
