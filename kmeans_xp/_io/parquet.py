"""A Parquet file, or a folder of them, as a table."""

import re
from bisect import bisect_right
from collections.abc import Collection, Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import accumulate, groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from kmeans_xp._io.arrow import as_floats, holds_numbers, is_single_precision
from kmeans_xp._io.source import BATCH_CELLS, MAX_COLUMNS, Batch, Source, TooWideError
from kmeans_xp._io.stored import File, StoredTable
from kmeans_xp._io.table import in_order, refuse_columns
from kmeans_xp._runtime.arrays import HostArray

# A row group can be larger than memory, so it is streamed, in batches of this many cells. Each
# column of a batch has a fixed cost, which a wide table spreads over a least number of rows.
_BATCH_CELLS, _LEAST_BATCH_ROWS = 2**20, 8192
# Each column has a buffer, which need only hold a page's header.
_BUFFER_BYTES = 2**14
_PICK_COLUMNS = "kmeans_xp.scan(path, columns=[...]) picks columns."


class _Group(NamedTuple):
    file: File
    number: int
    n_rows: int


class ParquetFiles(Source):
    """The row groups of a file, or of all the files in a folder."""

    header: list[str]

    def __init__(self, path: Path) -> None:
        self.files = [File(each) for each in (_files_in(path) if path.is_dir() else [path])]
        if not self.files:
            raise ValueError(f"The folder {path} holds no Parquet files.")
        self.groups: list[_Group] = []
        self.schemas = []
        for file in self.files:
            with _open(file) as reader:
                footer = reader.metadata
                if footer.num_columns > MAX_COLUMNS:
                    raise TooWideError(file.name, footer.num_columns)
                self.schemas.append(reader.schema_arrow)
            lengths = [footer.row_group(number).num_rows for number in range(footer.num_row_groups)]
            self.groups += [_Group(file, number, n) for number, n in enumerate(lengths) if n]
        self.starts = [0, *accumulate(group.n_rows for group in self.groups)]
        schema = self.schemas[0]
        index = (schema.pandas_metadata or {}).get("index_columns", [])
        # pandas stores an evenly spaced index as a description, not as a column.
        self._ranges = [
            entry
            for entry in index
            if isinstance(entry, dict)
            and (entry["name"] or (entry["start"], entry["step"]) != (0, 1))
            and entry["name"] not in schema.names
            and len(self.files) == 1
        ]
        ranges = [str(entry["name"] or "index") for entry in self._ranges]
        self.header = schema.names + ranges
        self.width = len(self.header)
        self.index_names = [entry for entry in index if isinstance(entry, str)] + ranges
        self.numeric = {j for j, t in enumerate(schema.types) if holds_numbers(t) and t != "bool"}
        self.single_precision = {j for j, t in enumerate(schema.types) if is_single_precision(t)}

    def batches(self, verbatim: Collection[int]) -> Iterator[Batch]:
        schema = self.schemas[0]
        if len(self.files) > 1:
            self.check_columns(schema.names, only=True)
        size = max(_LEAST_BATCH_ROWS, BATCH_CELLS // max(1, self.width))
        names = schema.names if len(self.files) > 1 else None  # One file may repeat a name.
        for end, batch in self.read_groups(range(len(self.groups)), names, size):
            rows = np.arange(end - len(batch), end)
            ranges = [pa.array(entry["start"] + entry["step"] * rows) for entry in self._ranges]
            yield Batch(len(batch), dict(enumerate(batch.columns + ranges)))

    def check_columns(self, names: Sequence[str], only: bool) -> None:
        """Each file must have each of `names` once. With `only`, it may add just an index."""
        for file, schema in zip(self.files, self.schemas, strict=True):
            if only and (extra := set(_data_columns(schema)) - set(names)):
                raise ValueError(
                    f"{file.name} has the columns {sorted(extra)}, which {self.files[0].name} "
                    f"lacks. {_PICK_COLUMNS}"
                )
            for name in names:
                count = len(schema.get_all_field_indices(name)) if isinstance(name, str) else 0
                if count != 1:
                    raise ValueError(
                        f"{file.name} has {count or 'no'} columns named {name!r}. "
                        f"Its columns are {schema.names[:50]}."
                    )

    def read_groups(
        self, groups: Iterable[int], names: list[str] | None, size: int
    ) -> Generator[tuple[int, Any], None, None]:
        """The rows of these row groups, in batches, each with the row number at which it ends."""
        for file, indices in groupby(groups, lambda index: self.groups[index].file):
            with _open(file) as reader:
                for index in indices:
                    file.check_unchanged()
                    number, end = self.groups[index].number, self.starts[index]
                    with _blaming(f"Row group {number} of {file.name} is damaged"):
                        for batch in reader.iter_batches(size, [number], names):
                            end += len(batch)
                            yield end, batch if names is None else batch.select(names)
                        if end != self.starts[index + 1]:
                            raise OSError("it does not have the rows that the footer lists.")


class ParquetTable(StoredTable):
    names: tuple[str, ...]

    def __init__(self, path: Path, columns: list[Any] | None, dtype: str | None) -> None:
        self._source = source = ParquetFiles(path)
        self.name, self._files, self._starts = str(path), source.files, source.starts
        self.names = tuple(columns or _data_columns(source.schemas[0]))
        source.check_columns(self.names, only=columns is None)
        types = set()
        for file, schema in zip(source.files, source.schemas, strict=True):
            found = {name: schema.field(name).type for name in self.names}
            others = {name: kind for name, kind in found.items() if not holds_numbers(kind)}
            refuse_columns(file.name, others, _PICK_COLUMNS)
            types |= set(found.values())
        self.shape = self._starts[-1], len(self.names)
        self.dtype = dtype or ("float32" if all(map(is_single_precision, types)) else "float64")

    def edges(self, most_rows: int) -> list[int]:
        # Blocks lie column after column. Were those a power of two apart, a row's cells would all
        # compete for one set of the cache, which slows a pass by half.
        return super().edges(most_rows - (most_rows + 16) % 32 if most_rows > 64 else most_rows)

    def _group_of(self, row: int) -> int:
        return bisect_right(self._starts, row) - 1

    def _decode(self, spans: Sequence[tuple[int, int]]) -> Generator[HostArray, None, None]:
        touched = (range(self._group_of(a), self._group_of(b - 1) + 1) for a, b in spans)
        with closing(self._batches(sorted(set().union(*touched)))) as batches:
            end = 0
            for start, stop in spans:
                values = np.empty((stop - start, self.shape[1]), self.dtype, order="F")
                row = start
                while row < stop:
                    while end <= row:
                        end, batch = next(batches)
                    first, count = row - end + len(batch), min(stop, end) - row
                    _write(batch, slice(first, first + count), values[row - start :][:count])
                    row += count
                yield values

    def take(self, indices: HostArray) -> HostArray:
        (rows, restore), done = in_order(indices), 0
        values = np.empty((len(rows), self.shape[1]), self.dtype, order="F")
        touched = np.unique(np.searchsorted(self._starts, rows, side="right") - 1)
        with closing(self._batches(touched.tolist())) as batches:
            while done < len(rows):
                end, batch = next(batches)
                if (upto := int(np.searchsorted(rows, end))) > done:
                    _write(batch, rows[done:upto] - end + len(batch), values[done:upto])
                    done = upto
        return values if restore is None else values[restore]

    def _batches(self, groups: Iterable[int]) -> Generator[tuple[int, Any], None, None]:
        """The rows of these row groups, in batches, each with the row number at which it ends."""
        size, names = max(_LEAST_BATCH_ROWS, _BATCH_CELLS // self.shape[1]), list(self.names)
        return self._source.read_groups(groups, names, size)

    def locate(self, row: int, column: int | None = None) -> str:
        index = self._group_of(row)
        file, number, _ = self._source.groups[index]
        where = f"row {row - self._starts[index]} of row group {number}"
        where += "" if file.name == self.name else f" in {file.name}"
        return f"{super().locate(row, column)} ({where})"


def _write(batch: Any, rows: slice | HostArray, values: HostArray) -> None:
    """Copy a batch's rows to `values`. A null becomes NaN, which the check on values then names."""
    with np.errstate(over="ignore"):
        for column, cells in zip(batch.columns, values.T, strict=True):
            cells[:] = as_floats(column)[rows]


@contextmanager
def _blaming(fault: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowInvalid, OSError) as error:
        if getattr(error, "errno", None) is not None:  # The system's fault, not the file's.
            raise
        raise ValueError(f"{fault}: {error}") from None


def _open(file: File) -> Any:
    file.check_unchanged()
    with _blaming(f"{file.name} is truncated or is no Parquet file, so no row group can be found"):
        return pq.ParquetFile(
            file.path, pre_buffer=False, buffer_size=_BUFFER_BYTES, page_checksum_verification=True
        )


def _files_in(folder: Path) -> list[Path]:
    """All but the markers and checksums that writers leave, such as `_SUCCESS` and `.crc` files."""

    def natural(path: Path) -> list[Any]:
        parts = re.split(r"(\d+)", path.as_posix())
        return [[int(part) if odd % 2 else part for odd, part in enumerate(parts)], path]

    files = []
    for entry in sorted(folder.iterdir(), key=natural):
        if not entry.name.startswith((".", "_")):
            files += _files_in(entry) if entry.is_dir() else [entry]
    return files


def _data_columns(schema: Any) -> list[str]:
    index = (schema.pandas_metadata or {}).get("index_columns", ())
    return [name for name in schema.names if name not in index]
