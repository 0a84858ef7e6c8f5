"""The kinds of file that hold a table."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from tokenize import TokenError
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from kmeans_xp._extras import require
from kmeans_xp.cli._text_file import TextFile

_BATCH_CELLS = 4_000_000
_COMPRESSIONS = {
    b"\x1f\x8b": "gzip",
    b"\x28\xb5\x2f\xfd": "zstd",
    **{b"BZh%d1AY&" % level: "bz2" for level in range(1, 10)},
}
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


@dataclass(frozen=True)
class ReadOptions:
    """What the user said about a file. None leaves it to be worked out."""

    na: tuple[str, ...] = ()
    encoding: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    header_line: int | None = None  # 0 for no header


class Source(Protocol):
    header: list[str] | None
    width: int
    index_names: list[str]  # columns that the file itself marks as an index
    notes: list[str]

    def batches(self) -> Iterator[Any]:
        """The rows, as Arrow record batches."""

    def place(self, row: int) -> str:
        """Where a user finds this row."""


def open_source(path: Path, options: ReadOptions) -> Source:
    """Open a file by what it holds, whatever its extension."""
    if path.exists() and not path.is_file():
        raise ValueError("this is a folder or a pipe, not a file.")
    with path.open("rb") as file:
        start = file.read(8)
    if start.startswith(b"PAR1"):
        return _ParquetFile(path)
    if start.startswith(b"\x93NUMPY"):
        return _numpy_file(path)
    if start.startswith(_WORKBOOKS):
        raise ValueError("this is a workbook or a zip archive. Save the table as CSV or Parquet.")
    return TextFile(
        path,
        next((name for magic, name in _COMPRESSIONS.items() if start.startswith(magic)), None),
        encoding=options.encoding,
        delimiter=options.delimiter,
        header_line=options.header_line,
    )


class _TypedSource:
    def __init__(self, header: list[str] | None, width: int) -> None:
        self.header, self.width = header, width
        self.index_names: list[str] = []
        self.notes: list[str] = []
        self._batch_rows = 1 + _BATCH_CELLS // max(width, 1)

    def place(self, row: int) -> str:
        return f"row {row} (counted from 0)"


class _ParquetFile(_TypedSource):
    def __init__(self, path: Path) -> None:
        self._file = require("pyarrow.parquet", "cli").ParquetFile(path, pre_buffer=False)
        schema = self._file.schema_arrow
        index = (schema.pandas_metadata or {}).get("index_columns", [])
        # pandas stores an evenly spaced index as a description, not as a column.
        self._ranges = [
            entry
            for entry in index
            if isinstance(entry, dict)
            and (entry["name"] or (entry["start"], entry["step"]) != (0, 1))
            and entry["name"] not in schema.names
        ]
        ranges = [str(entry["name"] or "index") for entry in self._ranges]
        super().__init__(schema.names + ranges, len(schema.names) + len(ranges))
        self.index_names = [entry for entry in index if isinstance(entry, str)] + ranges

    def batches(self) -> Iterator[Any]:
        done = 0
        for batch in self._file.iter_batches(self._batch_rows):
            rows = np.arange(done, done + len(batch))
            done += len(batch)
            ranges = [entry["start"] + entry["step"] * rows for entry in self._ranges]
            yield pa.record_batch([*batch.columns, *ranges], names=self.header)


def _numpy_file(path: Path) -> Source:
    try:
        array = np.load(path, mmap_mode="r", allow_pickle=False)
    except (SyntaxError, TokenError):
        raise ValueError("the array's header is damaged.") from None
    names = array.dtype.names
    if array.ndim not in (1, 2) or (names and array.ndim != 1) or array.dtype.kind == "c":
        raise ValueError(f"a {array.dtype} array of shape {array.shape} is not a table.")
    if array.size == 0:
        raise ValueError("the array is empty.")
    if names:
        return Arrays(list(names), [array[name] for name in names])
    return Arrays(None, list(np.atleast_2d(array.T)))


class Arrays(_TypedSource):
    """Columns that are NumPy arrays already."""

    def __init__(self, header: list[str] | None, columns: list[NDArray[Any]]) -> None:
        super().__init__(header, len(columns))
        self._columns = columns

    def batches(self) -> Iterator[Any]:
        for start in range(0, len(self._columns[0]), self._batch_rows):
            parts = (column[start : start + self._batch_rows] for column in self._columns)
            columns = [part.astype(part.dtype.newbyteorder("=")) for part in parts]
            yield pa.record_batch(columns, names=[str(j) for j in range(self.width)])
