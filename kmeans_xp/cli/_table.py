"""A file read once into numbers, with the cells of a few columns kept as they were."""

import difflib
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from tqdm import tqdm

from kmeans_xp._runtime.threads import Workers, default_thread_count
from kmeans_xp.cli._column import Cell, Column, numbers_or_text
from kmeans_xp.cli._numbers import parse
from kmeans_xp.cli._sources import ReadOptions, Source, open_source
from kmeans_xp.cli._spool import spool
from kmeans_xp.cli._text_file import TextFile

R = TypeVar("R")

_THREADS_FROM_ROWS = 10_000  # shorter columns would only queue for the interpreter lock
_TOTAL = re.compile(r"\b(total\w*|sum|summe|suma|somme|gesamt\w*|totaal|итого)\b|合計|合计", re.I)


class Table:
    """Open a file with `open`, look at its `columns`, then `read` it."""

    def __init__(self, name: str, source: Source, options: ReadOptions) -> None:
        self.name, self.source, self.options = name, source, options
        self.notes = self.source.notes
        header = self.source.header or [str(j) for j in range(self.source.width)]
        self.columns = [
            Column(name, position, options.decimal)
            for position, name in enumerate(_distinct_names(header))
        ]
        self.n_rows = 0
        self._batches: list[Any] = []

    @classmethod
    def open(cls, path: Path, options: ReadOptions) -> "Table":
        return cls(path.name, open_source(path, options), options)

    def find(self, name: str) -> Column | None:
        """The column of this name, or else the only one that differs in case or spacing."""
        for key in (str, _loose):
            matches = [column for column in self.columns if key(column.name) == key(name)]
            if len(matches) == 1:
                return matches[0]
        return None

    def column(self, name: str, asked_by: str) -> Column:
        if found := self.find(name):
            return found
        names = [column.name for column in self.columns]
        close = difflib.get_close_matches(name, names, n=1)
        listed = ", ".join(names[:12]) + (" and more" if len(names) > 12 else "")
        hint = f"Did you mean {close[0]!r}?" if close else f"The columns are {listed}."
        raise ValueError(f"no column is named {name!r}, which {asked_by} asks for. {hint}")

    def read(self, keep: Callable[[Column], bool]) -> None:
        """Read every row. `keep` picks the columns whose `cells` will be wanted."""
        kept = [column for column in self.columns if keep(column)]
        with (
            tqdm(desc="Reading", unit=" rows", delay=2, disable=None, leave=False) as progress,
            closing(Workers(default_thread_count())) as workers,
        ):
            batches = (self._convert(batch, kept, workers, progress) for batch in self._rows())
            self._batches = spool(batches)
        if self.n_rows == 0:
            raise ValueError("the file has no rows.")

    def numbers(self, column: Column, every: int = 1) -> NDArray[np.float64]:
        """A column's values, with NaN where it has none."""
        parts = [batch[column.position].to_numpy()[::every] for batch in self._batches]
        return np.concatenate(parts)

    def cells(self, column: Column) -> Any:
        """A kept column as the file has it, as an Arrow chunked array."""
        return pa.chunked_array([batch[f"cells {column.position}"] for batch in self._batches])

    def blocks(self, columns: Sequence[Column]) -> Iterator[NDArray[np.float64]]:
        """The values of `columns`, some rows at a time."""
        for batch in self._batches:
            yield np.stack([batch[column.position].to_numpy() for column in columns]).T

    def check_numbers(self, column: Column) -> None:
        """Refuse a column with a cell that is no number, or that could be two numbers."""
        if cell := column.first_text:
            others = f" (one of {column.n_texts:,} such cells)" if column.n_texts > 1 else ""
            on_top = isinstance(self.source, TextFile) and cell.row == 0
            raise ValueError(
                f"{self._name(column, cell)} is not a finite number{others}. Correct it, mark it "
                "as missing with --na, or leave the column out with --ignore."
                + (" If that line holds the column names, pass --header." if on_top else "")
            )
        if column.guess is None:
            return
        cell, assumed = column.guess
        proven = column.decimal or self._usual_decimal()
        if proven is None and self._implies_point(cell):
            if "," in cell.text:
                self.notes.append(
                    f"In {column.name}, {cell.text.strip()!r} is read with a thousands comma "
                    "(see --decimal)."
                )
        elif proven != assumed or self._looks_grouped(column, cell, assumed):
            raise ValueError(
                f"{self._name(column, cell)} could hold a decimal mark or a thousands separator. "
                "Name the decimal mark with --decimal point or --decimal comma."
            )

    def _name(self, column: Column, cell: Cell) -> str:
        return f"{self.source.place(cell.row)}, column {column.name!r}: {cell.text[:60]!r}"

    def _implies_point(self, cell: Cell) -> bool:
        """Programs that write decimal commas do not also put commas or spaces between cells."""
        if isinstance(self.source, TextFile) and self.source.width > 1:
            return self.source.layout.delimiter in ", "
        return "," not in cell.text

    def _looks_grouped(self, column: Column, cell: Cell, decimal: str) -> bool:
        """Whether cells such as 1,360 stand beside 955, whatever the other columns prove."""
        if column.decimal or decimal not in cell.text or self._implies_point(cell):
            return False
        values = np.abs(self.numbers(column))
        whole = values == np.round(values)
        return bool(np.any(values[whole] >= 100) and not np.any(values[~whole] >= 100))

    def _usual_decimal(self) -> str | None:
        marks = Counter(c.decimal for c in self.columns if c.decimal)
        return marks.most_common(1)[0][0] if marks else None

    def _rows(self) -> Iterator[Any]:
        """The source's batches, less a text file's last row of totals."""
        batches = filter(len, self.source.batches())
        if not isinstance(self.source, TextFile):
            yield from batches
            return
        if (held := next(batches, None)) is None:
            return
        for batch in batches:
            yield held
            held = batch
        if len(held) > 1:
            yield held[:-1]  # which is tallied before the next line runs
        if self._is_total([cells[-1].as_py() for cells in held.columns]):
            self.notes.append("Skipped the last row, which holds the totals of the rows above.")
        else:
            yield held.take([len(held) - 1])

    def _is_total(self, row: list[str]) -> bool:
        numeric = [column for column in self.columns if column.is_numeric and column.total]
        cells = pa.array([row[column.position] for column in numeric], pa.string())
        values = parse(cells, self._usual_decimal() or ".")[0]
        sums = np.isclose(values, [column.total for column in numeric], rtol=1e-3, atol=0).sum()
        if any(map(_TOTAL.search, row)):
            return bool(sums >= 1 and self.n_rows >= 2)
        return bool(sums >= 2 and 2 * sums > len(numeric) and self.n_rows >= 10)

    def _convert(self, batch: Any, kept: list[Column], workers: Workers, progress: Any) -> Any:
        def each(task: Callable[[Column], R]) -> list[R]:
            at_once = self.source.width if len(batch) >= _THREADS_FROM_ROWS else 1
            return list(workers.map(task, self.columns, at_once))

        cells = [numbers_or_text(column) for column in batch.columns]
        ambiguous = each(lambda c: c.learn_decimal(cells[c.position], self.n_rows))
        decimal = self._usual_decimal() or "."
        for column, cell in zip(self.columns, ambiguous, strict=True):
            if cell and column.guess is None:
                column.guess = cell, decimal
        values = each(lambda c: c.convert(cells[c.position], self.n_rows, decimal, self.options.na))
        self.n_rows += len(batch)
        progress.update(len(batch))
        arrays = {f"values {position}": array for position, array in enumerate(values)}
        return pa.record_batch(arrays | {f"cells {c.position}": batch[c.position] for c in kept})


def _loose(name: str) -> str:
    return re.sub(r"[\s_]", "", unicodedata.normalize("NFC", name).casefold())


def _distinct_names(header: Sequence[str]) -> list[str]:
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
