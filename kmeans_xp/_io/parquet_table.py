"""A Parquet file, or a folder of them, as a table."""

import tempfile
from bisect import bisect_right
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from kmeans_xp._io.ahead import each_ahead
from kmeans_xp._io.arrow import as_floats, is_single_precision
from kmeans_xp._io.arrow_table import ArrowColumns, check_types
from kmeans_xp._io.parquet import PICK_COLUMNS, ParquetFiles, RowBatch, data_columns
from kmeans_xp._io.stored import StoredTable
from kmeans_xp._io.vectors import SAMPLE_VECTORS
from kmeans_xp._runtime.arrays import HostArray
from kmeans_xp._runtime.config import current_config
from kmeans_xp._runtime.memory import how_many
from kmeans_xp._runtime.plan import MIB, working_bytes
from kmeans_xp._runtime.threads import Workers, default_thread_count

# A row group can be larger than memory, so it is streamed, in batches of this many cells. Each
# column of a batch has a fixed cost, which a wide table spreads over a least number of rows.
_BATCH_CELLS, _LEAST_BATCH_ROWS = 2**20, 8192
# Vectors are one column, and decode soonest in batches that stay in the cache.
_VECTOR_BATCH_CELLS = 2**19
# While a column is open, Arrow holds its dictionary and a page, both packed and unpacked. Writers
# keep each to 1 MiB. The decoder and its buffers come on top.
_PAGES_BYTES, _DECODER_BYTES = 4 * MIB, 2**15
# Arrow's schemas and parsed footer, with what the allocator keeps of their copies, take this much
# for each column, and for each of its row groups.
_SCHEMA_BYTES, _FOOTER_BYTES = 2**14, 2**10


class ParquetTable(StoredTable):
    def __init__(self, path: Path, columns: list[Any] | None, dtype: str | None) -> None:
        self._source = source = ParquetFiles(path)
        self.name, self._files, self._starts = str(path), source.files, source.starts
        self._stored = list(columns or data_columns(source.schemas[0]))
        source.check_columns(self._stored, only=columns is None)
        fields = [[schema.field(name) for name in self._stored] for schema in source.schemas]
        for file, found in zip(source.files, fields, strict=True):
            check_types(file.name, found, PICK_COLUMNS)
        self._columns = ArrowColumns(self.name, fields[0], self._chunks)
        self.names = self._columns.names
        self.shape = self._starts[-1], len(self.names)
        single = all(is_single_precision(field.type) for found in fields for field in found)
        self.dtype = dtype or ("float32" if single else "float64")

    def _chunks(self, j: int) -> Iterator[Any]:
        groups = range(len(self._source.groups))
        batches = self._source.read_groups(groups, [self._stored[j]], SAMPLE_VECTORS)
        return (batch.rows[0] for batch in batches)

    def edges(self, most_rows: int) -> list[int]:
        # Blocks lie column after column. Were those a power of two apart, a row's cells would all
        # compete for one set of the cache, which slows a pass by half.
        return super().edges(most_rows - (most_rows + 16) % 32 if most_rows > 64 else most_rows)

    def budget_left(self, budget: int) -> int:
        n_groups = len(self._source.groups) // len(self._files)
        taken = self._source.width * (_SCHEMA_BYTES + n_groups * _FOOTER_BYTES)
        return budget if taken < budget // 16 else max(budget // 4, budget - taken)

    def read_spans(self, spans: Sequence[tuple[int, int]]) -> Iterator[HostArray]:
        # Reading ahead takes another block, and a heap of its own for the footer's copies.
        is_tight = self.budget_left(working_bytes()) < working_bytes() // 2
        return self._decode(spans) if is_tight else super().read_spans(spans)

    def _group_of(self, row: int) -> int:
        return bisect_right(self._starts, row) - 1

    def _decode(self, spans: Sequence[tuple[int, int]]) -> Generator[HostArray, None, None]:
        touched = (range(self._group_of(a), self._group_of(b - 1) + 1) for a, b in spans)
        with closing(self._batches(sorted(set().union(*touched)))) as batches:
            end = 0
            for start, stop in spans:
                values = np.empty((stop - start, self.shape[1]), self.dtype, self._columns.order)
                row = start
                while row < stop:
                    while end <= row:
                        end, batch = next(batches)
                    first, count = row - end + len(batch), min(stop, end) - row
                    part, numbers = batch[first : first + count], range(row, row + count)
                    self._write(part, values[row - start :][:count], numbers)
                    row += count
                if stop == spans[-1][1]:
                    batches.close()  # Callers need not ask past the last block.
                yield values

    def take(self, indices: HostArray) -> HostArray:
        order = np.argsort(indices, kind="stable")
        rows, done = indices[order], 0
        values = np.empty((len(rows), self.shape[1]), self.dtype)
        touched = np.unique(np.searchsorted(self._starts, rows, side="right") - 1)
        with closing(self._batches(touched.tolist())) as batches:
            while done < len(rows):
                end, batch = next(batches)
                if (upto := int(np.searchsorted(rows, end))) > done:
                    picks = rows[done:upto] - end + len(batch)
                    part = batch[picks] if isinstance(batch, np.ndarray) else batch.take(picks)
                    picked = np.empty((len(picks), self.shape[1]), self.dtype, self._columns.order)
                    self._write(part, picked, rows[done:upto])
                    values[order[done:upto]], done = picked, upto
        return values

    def _write(self, batch: Any, values: HostArray, rows: Any) -> None:
        if isinstance(batch, np.ndarray):
            values[:] = batch
        else:
            self._columns.write(batch, values, lambda row: self.locate(int(rows[row])))

    def _batches(self, groups: list[int]) -> Generator[RowBatch, None, None]:
        budget = self.budget_left(working_bytes())
        cell_bytes = np.dtype(self.dtype).itemsize
        size = max(_LEAST_BATCH_ROWS, _BATCH_CELLS // self.shape[1])
        size = min(size, how_many(budget // 16, cell_bytes * self.shape[1]))
        if any(self._columns.widths):
            size = min(size, how_many(_VECTOR_BATCH_CELLS, self.shape[1]))
            yield from self._side_by_side(groups, size, budget)
            return

        def most_open(group: int) -> int:
            """How many of a row group's columns may be decoded side by side."""
            pages = min(2 * cell_bytes * self._source.groups[group].n_rows, _PAGES_BYTES)
            return min(len(self._stored), max(32, how_many(budget // 2, pages + _DECODER_BYTES)))

        for n_open, run in groupby(groups, most_open):
            if n_open == len(self._stored):
                yield from self._source.read_groups(run, self._stored, size)
            else:
                for group in run:
                    yield from self._through_disk(group, max(1, n_open // 8), 1 + size // 4)

    def _side_by_side(self, groups: list[int], size: int, budget: int) -> Iterator[RowBatch]:
        """Arrow decodes a column on one thread, so others take other row groups, or copy."""
        source, row_bytes = self._source, np.dtype(self.dtype).itemsize * self.shape[1]
        longest = max((source.groups[group].n_rows for group in groups), default=1)
        at_once = min(len(groups), budget // 4 // (longest * row_bytes))
        if at_once < 2:
            yield from each_ahead(source.read_groups(groups, self._stored, size))
            return

        def decode(group: int) -> list[RowBatch]:
            return list(source.read_groups([group], self._stored, size))

        with closing(Workers(current_config().n_threads or default_thread_count())) as workers:
            for batches in workers.map(decode, groups, at_once):
                yield from batches

    def _through_disk(self, group: int, n_open: int, size: int) -> Iterator[RowBatch]:
        """Decode a wide row group to a temporary file, a strip of columns at a time."""
        start, stop = self._starts[group : group + 2]
        strips = [self._stored[j : j + n_open] for j in range(0, self.shape[1], n_open)]
        with tempfile.TemporaryFile() as file:
            offsets = []
            for batches in self._source.read_strips(group, strips, _LEAST_BATCH_ROWS):
                offsets.append(file.tell())
                for _, batch in batches:
                    cells = np.array([as_floats(column) for column in batch.columns]).T
                    with np.errstate(over="ignore"):
                        file.write(np.ascontiguousarray(cells, self.dtype).data)
            for first in range(start, stop, size):
                parts = [np.empty((min(size, stop - first), len(s)), self.dtype) for s in strips]
                for offset, part in zip(offsets, parts, strict=True):
                    file.seek(offset + (first - start) * part[0].nbytes)
                    file.readinto(part.data)
                yield RowBatch(first + len(parts[0]), np.hstack(parts))

    def locate(self, row: int, column: int | None = None) -> str:
        index = self._group_of(row)
        file, number, _ = self._source.groups[index]
        where = f"row {row - self._starts[index]} of row group {number}"
        where += "" if file.name == self.name else f" in {file.name}"
        return f"{super().locate(row, column)} ({where})"
