"""The row groups of a Parquet file, or of a folder of them."""

from collections.abc import Collection, Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate, groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from kmeans_xp._io.arrow import holds_numbers, holds_vectors, is_single_precision
from kmeans_xp._io.parquet_folder import files_in
from kmeans_xp._io.source import BATCH_CELLS, MAX_COLUMNS, SheetBatch, SheetSource, TooWideError
from kmeans_xp._io.stored import File

PICK_COLUMNS = "kmeans_xp.scan(path, columns=[...]) picks columns."
# Each column of a batch has a fixed cost, which a wide table spreads over this many rows at least.
_LEAST_BATCH_ROWS = 2048
# Each column has a buffer, which need only hold a page's header.
_BUFFER_BYTES = 2**14


class RowBatch(NamedTuple):
    end: int
    """The number of the row after its last."""
    rows: Any


class _Group(NamedTuple):
    file: File
    number: int
    n_rows: int


class ParquetFiles(SheetSource):
    header: list[str]

    def __init__(self, path: Path) -> None:
        self.files = [File(each) for each in (files_in(path) if path.is_dir() else [path])]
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
        # A wide file's footer is large and slow to parse, but a folder's would be too many.
        self._footer = footer if len(self.files) == 1 else None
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
        self.vectors = {j for j, t in enumerate(schema.types) if holds_vectors(t)}
        self.single_precision = {j for j, t in enumerate(schema.types) if is_single_precision(t)}

    def batches(self, verbatim: Collection[int]) -> Iterator[SheetBatch]:
        schema = self.schemas[0]
        if len(self.files) > 1:
            self.check_columns(schema.names, only=True)
        size = max(_LEAST_BATCH_ROWS, BATCH_CELLS // (1 + self.width + 512 * len(self.vectors)))
        names = schema.names if len(self.files) > 1 else None  # One file may repeat a name.
        for end, batch in self.read_groups(range(len(self.groups)), names, size):
            rows = np.arange(end - len(batch), end)
            ranges = [pa.array(entry["start"] + entry["step"] * rows) for entry in self._ranges]
            cells = dict(enumerate(batch.columns + ranges))
            for j in set(verbatim) & set(range(len(schema))):  # Files may differ in their types.
                cells[j] = cells[j].cast(schema.types[j]) if len(self.files) > 1 else cells[j]
            yield SheetBatch(len(batch), cells)

    def check_columns(self, names: Sequence[str], only: bool) -> None:
        """Each file must have each of `names` once. With `only`, it may add just an index."""
        for file, schema in zip(self.files, self.schemas, strict=True):
            if only and (extra := set(data_columns(schema)) - set(names)):
                raise ValueError(
                    f"{file.name} has the columns {sorted(extra)}, which {self.files[0].name} "
                    f"lacks. {PICK_COLUMNS}"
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
    ) -> Generator[RowBatch, None, None]:
        """The rows of these row groups, in record batches of at most `size`."""
        for file, indices in groupby(groups, lambda index: self.groups[index].file):
            with _open(file, self._footer) as reader:
                for index in indices:
                    yield from self._read_group(reader, index, names, size)

    def read_strips(self, index: int, strips: list[list[str]], size: int) -> Iterator[Any]:
        """For each strip of columns in turn, the batches of one row group."""
        with _open(self.groups[index].file, self._footer) as reader:
            # Strips spare memory, of which each of Arrow's threads would keep some.
            yield from (self._read_group(reader, index, names, size, False) for names in strips)

    def _read_group(
        self, reader: Any, index: int, names: list[str] | None, size: int, threads: bool = True
    ) -> Iterator[RowBatch]:
        (file, number, _), end = self.groups[index], self.starts[index]
        file.check_unchanged()
        with _blaming(f"Row group {number} of {file.name} is damaged"):
            for batch in reader.iter_batches(size, [number], names, use_threads=threads):
                end += len(batch)
                yield RowBatch(end, batch if names is None else batch.select(names))
            if end != self.starts[index + 1]:
                raise OSError("it does not have the rows that the footer lists.")


@contextmanager
def _blaming(fault: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowInvalid, OSError) as error:
        if getattr(error, "errno", None) is not None:  # The system's fault, not the file's.
            raise
        raise ValueError(f"{fault}: {error}") from None


def _open(file: File, footer: Any = None) -> Any:
    file.check_unchanged()
    with _blaming(f"{file.name} is truncated or is no Parquet file, so no row group can be found"):
        return pq.ParquetFile(
            file.path,
            metadata=footer,
            pre_buffer=False,
            buffer_size=_BUFFER_BYTES,
            page_checksum_verification=True,
        )


def data_columns(schema: Any) -> list[str]:
    index = (schema.pandas_metadata or {}).get("index_columns", ())
    return [name for name in schema.names if name not in index]
