"""A `.npy` file as a table."""

from collections.abc import Generator, Sequence
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from kmeans_xp._io.stored import File, StoredTable
from kmeans_xp._io.table import split_indices
from kmeans_xp._runtime.arrays import HostArray

# The file is mapped afresh for each stretch of this size, so its pages never pile up as resident.
_STRETCH_BYTES = 2**25


class NpyTable(StoredTable):
    def __init__(self, path: Path, columns: list[Any] | None, dtype: str | None) -> None:
        self.name, self._files = str(path), [File(path)]
        shape, by_columns, self._stored, self._offset = _read_header(path)
        self._order: Any = "F" if by_columns else "C"
        if len(shape) != 2 or self._stored.kind not in "biuf":
            raise ValueError(
                f"{path} must hold a 2D array of real numbers, but has the shape {shape} and the "
                f"type {self._stored}."
            )
        self._stored_shape = n_rows, width = shape
        self._check_length(path.stat().st_size - self._offset)
        for column in columns or ():
            is_position = isinstance(column, Integral) and not isinstance(column, bool)
            if not (is_position and -width <= column < width):
                raise ValueError(f"{path} has the columns 0 to {width - 1}, and no {column!r}.")
        self._columns = columns
        self._stretch_rows = 1 + _STRETCH_BYTES // max(1, width * self._stored.itemsize)
        self.shape = n_rows, width if columns is None else len(columns)
        single = self._stored.kind == "f" and self._stored.itemsize == 4
        self.dtype = dtype or ("float32" if single else "float64")

    def _check_length(self, n_bytes: int) -> None:
        (n_rows, width), n_cells = self._stored_shape, n_bytes // self._stored.itemsize
        if n_cells < n_rows * width:
            row, column = np.unravel_index(n_cells, self._stored_shape, self._order)
            raise ValueError(
                f"{self.name} is truncated: it should have {n_rows} rows, but ends at row {row}, "
                f"column {column}."
            )

    def _decode(self, spans: Sequence[tuple[int, int]]) -> Generator[HostArray, None, None]:
        for start, stop in spans:
            values = np.empty((stop - start, self.shape[1]), self.dtype, self._order)
            for first in range(start, stop, self._stretch_rows):
                last = min(first + self._stretch_rows, stop)
                self._copy(slice(first, last), values, slice(first - start, last - start))
            yield values

    def take(self, indices: HostArray) -> HostArray:
        values = np.empty((len(indices), self.shape[1]), self.dtype)
        edges = self.edges(self._stretch_rows)
        (hits, restore), done = split_indices(edges, indices), 0
        for stretch, rows in hits:
            self._copy(edges[stretch] + rows, values, slice(done, done + len(rows)))
            done += len(rows)
        return values if restore is None else values[restore]

    def _copy(self, rows: slice | HostArray, values: HostArray, places: slice) -> None:
        (file,) = self._files
        file.check_unchanged()
        layout = self._offset, self._stored_shape, self._order
        stored = np.memmap(file.path, self._stored, "r", *layout)[rows]
        with np.errstate(over="ignore"):  # The check on values names the cell.
            values[places] = stored if self._columns is None else stored[:, self._columns]

    def locate(self, row: int, column: int | None = None) -> str:
        if column is not None and self._columns is not None:
            column = int(self._columns[column])
        return super().locate(row, column)


def _read_header(path: Path) -> tuple[Any, bool, np.dtype[Any], int]:
    """The shape, whether it is stored column after column, the type, and where values start."""
    npy = np.lib.format
    with path.open("rb") as file:
        try:
            first_version = npy.read_magic(file) == (1, 0)
            read = npy.read_array_header_1_0 if first_version else npy.read_array_header_2_0
            return *read(file), file.tell()
        except ValueError as error:
            raise ValueError(f"{path} is truncated, or is no .npy file: {error}") from None
