"""Arrow's columns of numbers and of vectors, as a table."""

from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa

from kmeans_xp._io import vectors
from kmeans_xp._io.arrow import as_floats, holds_numbers, holds_vectors, is_single_precision
from kmeans_xp._io.table import ArrayTable, Table, refuse_columns, split_indices
from kmeans_xp._runtime.arrays import HostArray


class ArrowColumns:
    """How some Arrow columns become features, whether they lie in memory or in Parquet."""

    def __init__(self, name: str, fields: Sequence[Any], chunks: Callable[[int], Iterable[Any]]):
        """`chunks(j)` gives the cells of column j, piece by piece."""
        self._name = name
        self.widths = [
            _width(field.type, chunks(j)) if holds_vectors(field.type) else None
            for j, field in enumerate(fields)
        ]
        pairs = zip(fields, self.widths, strict=True)
        self.names = tuple(n for field, w in pairs for n in vectors.feature_names(field.name, w))
        self.dtype = "float32" if all(is_single_precision(f.type) for f in fields) else "float64"
        self.order: Any = "C" if any(self.widths) else "F"
        """The layout into which they are quickest to copy."""

    def write(self, batch: Any, values: HostArray, place: Callable[[int], str]) -> None:
        """Copy a batch to `values`, with NaN for null. `place` names one of its rows."""
        j = 0
        with np.errstate(over="ignore"):  # The check on values names the cell.
            for position, (cells, width) in enumerate(zip(batch.columns, self.widths, strict=True)):
                if width is None:
                    values[:, j] = as_floats(cells)
                else:
                    column = batch.schema.field(position).name
                    values[:, j : j + width] = self.matrix(column, cells, width, place)
                j += 1 if width is None else width

    def matrix(self, column: str, cells: Any, width: int, place: Callable[[int], str]) -> HostArray:
        """A column of vectors, with no copy if they are floats and none is null."""
        lengths = as_floats(cells.value_lengths())
        for row in np.flatnonzero(np.abs(lengths - width) > 0)[:1].tolist():
            raise vectors.ragged(self._name, column, place(row), int(lengths[row]), width)
        return vectors.with_null_rows(as_floats(cells.flatten()), lengths == width, width)


def check_types(name: str, fields: Iterable[Any], advice: str = "") -> None:
    others = {
        f.name: f.type for f in fields if not (holds_numbers(f.type) or holds_vectors(f.type))
    }
    refuse_columns(name, others, advice)


def arrow_table(frame: Any, name: str, place: Callable[[int], str] = "row {}".format) -> Table:
    table = ArrowTable(frame, name, place)
    if len(table.batches) != 1 or frame.num_columns != 1 or not (width := table.columns.widths[0]):
        return table
    view = ArrayTable(
        table.columns.matrix(frame.field(0).name, table.batches[0][0], width, place), name
    )
    view.names = table.names
    return view


class ArrowTable(Table):
    def __init__(self, frame: Any, name: str, place: Callable[[int], str]) -> None:
        check_types(name, frame.schema)
        self.columns = ArrowColumns(name, list(frame.schema), lambda j: frame.column(j).chunks)
        self.name, self.names, self.dtype = name, self.columns.names, self.columns.dtype
        self.shape = len(frame), len(self.names)
        self.batches, self._place = frame.to_batches(), place
        self._edges = [0, *accumulate(map(len, self.batches))]

    def read(self, start: int, stop: int) -> HostArray:
        values = np.empty((stop - start, self.shape[1]), self.dtype, self.columns.order)
        for edge, batch in zip(self._edges, self.batches, strict=False):
            if len(rows := range(max(start, edge), min(stop, edge + len(batch)))):
                part = batch.slice(rows.start - edge, len(rows))
                self._write(part, values[rows.start - start : rows.stop - start], rows)
        return values

    def take(self, indices: HostArray) -> HostArray:
        values = np.empty((len(indices), self.shape[1]), self.dtype, self.columns.order)
        (hits, restore), done = split_indices(self._edges, indices), 0
        for number, rows in hits:
            part = self.batches[number].take(rows)
            self._write(part, values[done : done + len(rows)], self._edges[number] + rows)
            done += len(rows)
        return values if restore is None else values[restore]

    def _write(self, batch: Any, values: HostArray, rows: Any) -> None:
        self.columns.write(batch, values, lambda row: self._place(int(rows[row])))


def _width(kind: Any, chunks: Iterable[Any]) -> int:
    if pa.types.is_fixed_size_list(kind):
        return int(kind.list_size)
    lengths: list[int] = []
    for chunk in chunks:
        lengths += chunk.value_lengths().drop_null()[: vectors.SAMPLE_VECTORS].to_pylist()
        if len(lengths) >= vectors.SAMPLE_VECTORS:
            break
    return vectors.usual_length(lengths)
