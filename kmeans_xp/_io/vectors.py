"""Columns of vectors, each of which stands for as many features as a vector has values."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np

from kmeans_xp._io.table import Table
from kmeans_xp._runtime.arrays import HOST, HostArray

# A column's width is the usual length among this many vectors, since the first may be the odd one.
SAMPLE_VECTORS = 100


def usual_length(lengths: Iterable[int | None]) -> int:
    """The commonest length of some vectors, or 0 if all are null."""
    counts = Counter(length for length in lengths if length is not None)
    return int(counts.most_common(1)[0][0]) if counts else 0


def feature_names(column: Hashable, width: int | None) -> list[Hashable]:
    """`width` is None for a column of plain numbers."""
    return [column] if width is None else [f"{column}[{i}]" for i in range(width)]


def ragged(name: str, column: Hashable, place: str, length: int, width: int) -> ValueError:
    return ValueError(
        f"In {name}, the vector of column {column!r} at {place} has length {length}, but the "
        f"others have {width}. All must have one length."
    )


def is_vector(cell: Any) -> bool:
    is_sequence = isinstance(cell, list | tuple | np.ndarray)
    return is_sequence and np.ndim(cell) == 1 and np.asarray(cell).dtype.kind in "biufO"


class ObjectVectors(Table):
    """Vectors that are each a Python object, as pandas holds them. A null one is all NaN."""

    def __init__(self, cells: HostArray, name: str, column: Hashable, width: int | None) -> None:
        kinds = (list, tuple, np.ndarray)
        lengths = np.array([len(cell) if isinstance(cell, kinds) else -1 for cell in cells])
        self._cells, self._present = cells, lengths >= 0
        sample = np.flatnonzero(self._present)[:SAMPLE_VECTORS]
        width = width or usual_length(lengths[sample].tolist())
        for row in np.flatnonzero(lengths != width).tolist():
            if lengths[row] >= 0 or isinstance(cells[row], str):
                raise ragged(name, column, f"row {row}", max(lengths[row], 1), width)
        self.name, self.shape = name, (len(cells), width)
        types = {HOST.float_name(np.asarray(cell)) for cell in cells[sample]}
        self.dtype = "float32" if types == {"float32"} else "float64"

    def read(self, start: int, stop: int) -> HostArray:
        return self.take(slice(start, stop))

    def take(self, indices: HostArray | slice) -> HostArray:
        present = self._present[indices]
        try:
            values = np.array(self._cells[indices][present].tolist(), self.dtype)
        except (TypeError, ValueError) as error:
            raise ValueError(f"The vectors in {self.name} must hold numbers: {error}") from None
        return with_null_rows(values, present, self.shape[1])


def with_null_rows(values: HostArray, present: HostArray, width: int) -> HostArray:
    """A matrix from the values of the vectors that are present, with NaN for the others."""
    values = values.reshape(np.count_nonzero(present), width)
    if len(values) == len(present):
        return values
    matrix = np.full((len(present), width), np.nan, values.dtype)
    matrix[present] = values
    return matrix


class SideBySide(Table):
    """The columns of several tables with the same rows."""

    def __init__(self, parts: Sequence[Table], name: str) -> None:
        self._parts, self.name = parts, name
        self.shape = parts[0].shape[0], sum(part.shape[1] for part in parts)
        self.names = tuple(column for part in parts for column in part.names or ())
        self.dtype = "float32" if all(part.dtype == "float32" for part in parts) else "float64"

    def read(self, start: int, stop: int) -> HostArray:
        return np.hstack([part.read(start, stop) for part in self._parts], dtype=self.dtype)

    def take(self, indices: HostArray) -> HostArray:
        return np.hstack([part.take(indices) for part in self._parts], dtype=self.dtype)
