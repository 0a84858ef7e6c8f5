"""Opens a file of any format as a sheet."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from kmeans_xp._io.npy import NpyFile
from kmeans_xp._io.sheet.sheet import Sheet
from kmeans_xp._io.source import BATCH_CELLS, ReadOptions, SheetBatch, SheetSource, find_format
from kmeans_xp._io.text.file import TextFile
from kmeans_xp._runtime.arrays import HOST, HostArray


def open_sheet(path: Path, options: ReadOptions) -> Sheet:
    kind = find_format(path)
    if kind == "parquet":
        from kmeans_xp._io.parquet import ParquetFiles

        return Sheet(path.name, ParquetFiles(path), options)
    source = TextFile(path, options) if kind == "text" else _open_npy(NpyFile(path))
    return Sheet(path.name, source, options)


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Put the file's name before any complaint about its contents."""
    try:
        yield
    except (ValueError, OSError, EOFError, pa.ArrowException) as error:
        reason = str(getattr(error, "strerror", None) or error)
        is_named = reason.startswith(str(path))
        raise ValueError(reason if is_named else f"{path}: {reason}") from error


def _open_npy(file: NpyFile) -> SheetSource:
    names, n_axes = file.dtype.names, len(file.shape)
    if n_axes not in ((1,) if names else (1, 2)) or file.dtype.kind == "c" or file.dtype.hasobject:
        raise ValueError(f"a {file.dtype} array of shape {file.shape} is not a table.")
    if 0 in file.shape:
        raise ValueError("the array is empty.")
    array = file.mapped()
    if names:
        return ArrayColumns({name: array[name] for name in names})
    return ArrayColumns(array.reshape(len(array), -1))


class ArrayColumns(SheetSource):
    """Columns that are NumPy arrays already: a matrix, or a dict by name."""

    def __init__(self, columns: HostArray | dict[str, HostArray]) -> None:
        self.header = list(columns) if isinstance(columns, dict) else None
        self._columns: Any = [*columns.values()] if isinstance(columns, dict) else columns.T
        self.width = len(self._columns)
        self.numeric = {j for j, column in enumerate(self._columns) if column.dtype.kind in "iuf"}
        self.vectors = {j for j, column in enumerate(self._columns) if column.ndim == 2}
        self.single_precision = {
            j for j, column in enumerate(self._columns) if HOST.float_name(column) == "float32"
        }

    def batches(self, verbatim: Collection[int]) -> Iterator[SheetBatch]:
        n_rows, size = len(self._columns[0]), 1 + BATCH_CELLS // self.width
        is_matrix = self.header is None and self._columns.dtype.kind in "biuf"
        for start in range(0, n_rows, size):
            rows = slice(start, min(start + size, n_rows))
            wanted = verbatim if is_matrix else range(self.width)
            cells = {j: _as_arrow(self._columns[j][rows]) for j in wanted}
            yield SheetBatch(rows.stop - start, cells, self._columns.T[rows] if is_matrix else None)


def _as_arrow(values: HostArray) -> Any:
    if values.ndim == 2:
        return pa.FixedSizeListArray.from_arrays(_as_arrow(values.ravel()), values.shape[1])
    return pa.array(np.asarray(values, values.dtype.newbyteorder("=")))
