"""A file read once into numbers, with the cells of a few columns kept as they were."""

import difflib
import re
import sys
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing
from typing import Any

import numpy as np
import pyarrow as pa

from kmeans_xp._io.arrow import as_floats, as_text, holds_numbers
from kmeans_xp._io.sheet.column import Cell, Column
from kmeans_xp._io.sheet.spool import spool
from kmeans_xp._io.sheet.totals import FootRow, SubtotalsError, summary_rows
from kmeans_xp._io.source import ReadOptions, SheetBatch, SheetSource
from kmeans_xp._io.text.numbers import decimal_mark, is_missing, null_unless, parse, parse_vectors
from kmeans_xp._runtime.arrays import HostArray
from kmeans_xp._runtime.threads import Workers, default_thread_count

_THREADS_FROM_ROWS = 10_000  # Shorter columns would only queue for the interpreter lock.
_MOST_FOOT_ROWS = 16  # Of totals, other statistics and footnotes together.


class Sheet:
    """Look at its `columns`, then `read` it."""

    def __init__(self, name: str, source: SheetSource, options: ReadOptions) -> None:
        self.name, self.source, self.options = name, source, options
        self.notes = list(source.notes)
        header = source.header or [str(j) for j in range(source.width)]
        self.columns = [
            Column(name, position, options.decimal)
            for position, name in enumerate(distinct_names(header))
        ]
        self.n_rows = 0
        self.summary_rows: list[int] = []
        """The last rows, if they hold totals or the like. They keep their places, as blanks."""
        self._by_name = {column.name: column for column in self.columns}
        self._by_loose_name: dict[str, Column | None] = {}
        for column in self.columns:
            key = _loose(column.name)
            self._by_loose_name[key] = None if key in self._by_loose_name else column

    def find(self, name: str) -> Column | None:
        """The column of this name, or else the only one that differs in case or spacing."""
        return self._by_name.get(name) or self._by_loose_name.get(_loose(name))

    def column(self, name: str, asked_by: str) -> Column:
        if found := self.find(name):
            return found
        names = [column.name for column in self.columns]
        close = difflib.get_close_matches(name, names, n=1)
        listed = ", ".join(names[:12]) + (" and more" if len(names) > 12 else "")
        hint = f"Did you mean {close[0]!r}?" if close else f"The columns are {listed}."
        raise ValueError(f"no column is named {name!r}, which {asked_by} asks for. {hint}")

    def read(self, kept: Collection[Column], progress: bool = False) -> None:
        """Read every row. `kept` are the columns whose `cells` will be wanted."""
        verbatim = {*(column.position for column in kept), *self.source.vectors}
        self._last_texts: dict[int, Any] = {}
        self._n_missing = np.zeros(len(self.columns), int)
        self._batch_sums: list[HostArray] = []
        with closing(Workers(default_thread_count())) as workers:
            batches = (batch for batch in self.source.batches(verbatim) if batch.n_rows)
            shown = _with_progress(batches) if progress and sys.stderr.isatty() else batches
            stored = spool(self._convert(batch, verbatim, workers) for batch in shown)
        if not stored:
            raise ValueError("the file has no rows.")
        self._cells = pa.Table.from_batches(stored)
        self._numbers = [
            np.from_dlpack(batch["numbers"].flatten()).reshape(len(self.columns), -1).T
            for batch in stored
        ]
        if self.source.may_end_in_totals:
            self._blank_summaries()
        for column, count in zip(self.columns, self._n_missing.tolist(), strict=True):
            column.n_numbers = self.n_rows - count

    def numbers(self, column: Column) -> HostArray:
        """A column's values as float64, or its vectors' lengths, with NaN where it has none."""
        return np.concatenate([block[:, column.position] for block in self._numbers], dtype=float)

    def holds_vectors(self, column: Column) -> bool:
        return column.position in self.source.vectors

    def is_kept(self, column: Column) -> bool:
        return bool(self._cells.schema.get_field_index(str(column.position)) >= 0)

    def cells(self, column: Column) -> Any:
        """A kept column as the file has it, as an Arrow chunked array."""
        return self._cells[str(column.position)]

    def texts(self, column: Column) -> Any:
        """A kept column as strings, with null for a missing cell."""
        texts = as_text(self.cells(column).combine_chunks())
        missing = is_missing(texts, self.options.na)
        return null_unless(texts, ~missing) if missing.any() else texts

    def blocks(self, columns: Sequence[Column]) -> Iterator[HostArray]:
        """The values of `columns`, some rows at a time."""
        positions = [column.position for column in columns]
        is_run = positions == list(range(positions[0], positions[-1] + 1))
        chosen = slice(positions[0], positions[-1] + 1) if is_run else positions
        return (block[:, chosen] for block in self._numbers)

    def as_frame(self, columns: Sequence[Column], texts: Collection[Column] = ()) -> Any:
        """An Arrow table: strings for `texts` and kept columns of text, vectors, or floats."""

        def cells(column: Column) -> Any:
            if self.holds_vectors(column):
                return self.cells(column)
            if self.is_kept(column) and (column.n_texts or column in texts):
                return self.texts(column)
            return pa.array(self.numbers(column), from_pandas=True)

        return pa.table({column.name: cells(column) for column in columns})

    def usual_decimal(self) -> str | None:
        """The decimal mark that most columns prove."""
        marks = Counter(column.decimal for column in self.columns if column.decimal)
        return marks.most_common(1)[0][0] if marks else None

    def _convert(self, batch: SheetBatch, verbatim: set[int], workers: Workers) -> Any:
        """A batch for the spool: the kept cells, and all the numbers, column after column."""
        width = len(self.columns)
        dtype = np.float32 if len(self.source.single_precision) == width else np.float64
        # Unlike NumPy's, Arrow's memory comes in large pages even for an array this small.
        memory = pa.allocate_buffer(batch.n_rows * width * np.dtype(dtype).itemsize)
        numbers = np.frombuffer(memory, dtype).reshape(width, -1).T
        if batch.numbers is None:
            self._parse(batch, numbers, workers)
        else:
            numbers[:] = batch.numbers
        self._blank_codes(numbers)
        self._tally(numbers)
        self.n_rows += batch.n_rows
        flat = pa.FixedSizeListArray.from_arrays(numbers.ravel("F"), width)
        return pa.record_batch({"numbers": flat} | {str(j): batch.cells[j] for j in verbatim})

    def _parse(self, batch: SheetBatch, numbers: HostArray, workers: Workers) -> None:
        texts = self._last_texts = {}
        for j, cells in batch.cells.items():
            if j in self.source.vectors:
                batch.cells[j] = cells = self._vectors(self.columns[j], cells)
                numbers[:, j] = as_floats(cells.value_lengths())
            elif holds_numbers(cells.type) and cells.type != pa.bool_():
                numbers[:, j] = as_floats(cells)
                self.columns[j].decimal = self.columns[j].decimal or self.source.typed_decimal
            else:
                texts[j] = as_text(cells)
        columns = []
        for j, cells in texts.items():
            if self.columns[j].skim_text(cells, self.n_rows, self.options.na):
                numbers[:, j] = np.nan
            else:
                columns.append(self.columns[j])
        at_once = len(columns) if batch.n_rows >= _THREADS_FROM_ROWS else 1

        def learn(column: Column) -> Cell | None:
            return column.learn_decimal(texts[column.position], self.n_rows)

        ambiguous = list(workers.map(learn, columns, at_once))
        decimal = self.usual_decimal() or "."
        for column, cell in zip(columns, ambiguous, strict=True):
            if cell and column.guess is None:
                column.guess = cell, decimal

        def convert(column: Column) -> None:
            j = column.position
            numbers[:, j] = column.parse(texts[j], self.n_rows, decimal, self.options.na)

        list(workers.map(convert, columns, at_once))

    def _vectors(self, column: Column, cells: Any) -> Any:
        if cells.type != pa.string():
            return cells
        lists, is_text = parse_vectors(cells)
        if len(rows := np.flatnonzero(is_text)):
            column.tally_texts(self.n_rows + rows, [cells[rows[0]].as_py()])
        return lists

    def _blank_codes(self, numbers: HostArray) -> None:
        """Put NaN for the user's codes for "missing"."""
        if self.options.na:
            words = pa.array(self.options.na, pa.string())
            codes = parse(words, decimal_mark(words)[0] or self.usual_decimal() or ".")[0]
            numbers[np.isin(numbers, np.append(codes, codes.astype(np.float32)))] = np.nan

    def _tally(self, numbers: HostArray) -> None:
        """Sum the columns and count their gaps. Infinities count as text, and become gaps."""
        with np.errstate(over="ignore", invalid="ignore"):
            sums = numbers.sum(axis=0)
            if not np.isfinite(sums).all():
                self._blank_infinities(numbers)
                gaps = np.isnan(numbers)
                self._n_missing += gaps.sum(axis=0)
                sums = numbers.sum(axis=0, where=~gaps)
        self._batch_sums.append(sums)

    def _blank_infinities(self, numbers: HostArray) -> None:
        infinite = np.isinf(numbers)
        for j in np.flatnonzero(infinite.any(axis=0)):
            rows = np.flatnonzero(infinite[:, j])
            self.columns[j].tally_texts(self.n_rows + rows, [str(numbers[rows[0], j])])
            numbers[rows, j] = np.nan

    def _blank_summaries(self) -> None:
        last, words = self._numbers[-1], self._last_words()
        start = self.n_rows - len(last)
        foot = [FootRow(row, list(found.values())) for row, found in words.items()]
        try:
            rows = [row for row, _ in summary_rows(self._numbers, self._batch_sums[:-1], foot)]
        except SubtotalsError as error:
            raise ValueError(
                f"{self.source.place(start + error.args[0])} holds a grand total, and the rows "
                "above add up to it several times over. Remove the subtotals among them."
            ) from None
        if not rows:
            return
        self.summary_rows = [start + row for row in rows]
        self._n_missing += (~np.isnan(last[rows])).sum(axis=0)
        self._numbers[-1] = last.copy("F")
        self._numbers[-1][rows] = np.nan
        for column in (self.columns[j] for row in rows for j in words[row]):
            column.n_texts -= 1
            column.first_text = column.first_text if column.n_texts else None

    def _last_words(self) -> dict[int, dict[int, str]]:
        """For the last batch's last rows that hold numbers, the cells of text by their columns."""
        last = self._numbers[-1]
        first = max(0, len(last) - _MOST_FOOT_ROWS)
        gaps = np.isnan(last[first:])
        # Footnotes hold no number.
        words: dict[int, dict[int, str]] = {
            first + row: {} for row in np.flatnonzero(~gaps.all(axis=1)).tolist()
        }
        for j, cells in self._last_texts.items():
            if gaps[:, j].any():
                is_word = gaps[:, j] & ~is_missing(cells[first:], self.options.na)
                for row in words.keys() & (first + np.flatnonzero(is_word)).tolist():
                    words[row][j] = cells[row].as_py()
        return words


def _with_progress(batches: Iterator[SheetBatch]) -> Iterator[SheetBatch]:
    from tqdm import tqdm

    with tqdm(desc="Reading", unit=" rows", delay=2, leave=False) as bar:
        for batch in batches:
            yield batch
            bar.update(batch.n_rows)


def _loose(name: str) -> str:
    return re.sub(r"[\s_]", "", unicodedata.normalize("NFC", name).casefold())


def distinct_names(header: Sequence[str]) -> list[str]:
    """Name blank and repeated headings as pandas does, so that a model's names suit both."""
    names: dict[str, None] = {}
    for position, heading in enumerate(header):
        name = base = heading.strip() or f"Unnamed: {position}"
        copies = 0
        while name in names:
            copies += 1
            name = f"{base}.{copies}"
        names[name] = None
    return list(names)
