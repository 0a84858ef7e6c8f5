"""A `.npy` file as a table."""

import math
from collections.abc import Generator, Sequence
from numbers import Integral
from pathlib import Path
from tokenize import TokenError
from typing import Any, Literal

import numpy as np

from kmeans_xp._io.stored import File, StoredTable
from kmeans_xp._io.table import split_indices
from kmeans_xp._runtime.arrays import HOST, HostArray

# The file is mapped afresh for each stretch of this size, so its pages never pile up as resident.
_STRETCH_BYTES = 2**25


class NpyFile(File):
    """The header of a `.npy` file, checked against its length."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        npy = np.lib.format
        with path.open("rb") as file:
            try:
                first_version = npy.read_magic(file) == (1, 0)
                read = npy.read_array_header_1_0 if first_version else npy.read_array_header_2_0
                self.shape, by_columns, self.dtype = read(file)
            except (ValueError, SyntaxError, TokenError) as error:
                raise ValueError(
                    f"{path} is truncated, or its header is damaged: {error}"
                ) from None
            self._offset = file.tell()
        self.order: Literal["C", "F"] = "F" if by_columns else "C"
        n_cells = (path.stat().st_size - self._offset) // max(1, self.dtype.itemsize)
        if n_cells < math.prod(self.shape) and not self.dtype.hasobject:
            row, *rest = np.unravel_index(n_cells, self.shape or (1,), self.order)
            raise ValueError(
                f"{path} is truncated: it should have the shape {self.shape}, but ends at row "
                f"{row}, column {rest[0] if rest else 0}."
            )

    def mapped(self) -> HostArray:
        self.check_unchanged()
        return np.memmap(self.path, self.dtype, "r", self._offset, self.shape, self.order)


class NpyTable(StoredTable):
    def __init__(self, path: Path, columns: list[Any] | None, dtype: str | None) -> None:
        self._file = file = NpyFile(path)
        self.name, self._files = file.name, [file]
        if len(file.shape) != 2 or file.dtype.kind not in "biuf":
            raise ValueError(
                f"{path} must hold a 2D array of real numbers, but has the shape {file.shape} and "
                f"the type {file.dtype}."
            )
        n_rows, width = file.shape
        for column in columns or ():
            is_position = isinstance(column, Integral) and not isinstance(column, bool)
            if not (is_position and -width <= column < width):
                raise ValueError(f"{path} has the columns 0 to {width - 1}, and no {column!r}.")
        self._columns = columns
        self._stretch_rows = 1 + _STRETCH_BYTES // max(1, width * file.dtype.itemsize)
        self.shape = n_rows, width if columns is None else len(columns)
        self.dtype = dtype or HOST.float_name(np.empty(0, file.dtype))

    def _decode(self, spans: Sequence[tuple[int, int]]) -> Generator[HostArray, None, None]:
        for start, stop in spans:
            values = np.empty((stop - start, self.shape[1]), self.dtype, self._file.order)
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
        stored = self._file.mapped()[rows]
        with np.errstate(over="ignore"):  # The check on values names the cell.
            values[places] = stored if self._columns is None else stored[:, self._columns]

    def locate(self, row: int, column: int | None = None) -> str:
        if column is not None and self._columns is not None:
            column = int(self._columns[column])
        return super().locate(row, column)
