"""A sheet's columns as the library takes them."""

import copy
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from kmeans_xp._io.arrow_table import arrow_table
from kmeans_xp._io.sheet.column import Column
from kmeans_xp._io.sheet.sheet import Sheet
from kmeans_xp._io.sheet.spool import stack
from kmeans_xp._io.source import BATCH_CELLS
from kmeans_xp._io.table import ArrayTable
from kmeans_xp._runtime.arrays import HostArray


class Features(ArrayTable):
    """Columns of numbers. They carry their names, and the library's errors name their lines."""

    files: list[Path]
    left_out: dict[str, str]
    """The reason for each of the file's other columns."""

    def __init__(self, sheet: Sheet, columns: Sequence[Column], dtype: str | None = None) -> None:
        source = sheet.source
        single = all(column.position in source.single_precision for column in columns)
        dtype = dtype or ("float32" if single else "float64")
        self.headings = [column.name for column in columns]
        blocks = sheet.blocks(columns)
        if any(map(sheet.holds_vectors, columns)):
            table = arrow_table(sheet.as_frame(columns), sheet.name, source.place)
            self.headings = [str(name) for name in table.names or ()]
            edges = table.edges(1 + BATCH_CELLS // max(1, table.shape[1]))
            blocks = table.read_spans(list(pairwise(edges)))
        super().__init__(stack(blocks, (sheet.n_rows, len(self.headings)), dtype), sheet.name)
        self.names = None if source.header is None else tuple(self.headings)
        self._source, self._summary_rows = source, sheet.summary_rows
        self._rows: Any = range(sheet.n_rows)

    def part(self, values: HostArray, rows: HostArray) -> "Features":
        """A table of `values`, which stand for these rows."""
        part = copy.copy(self)
        part.values, part.shape, part._rows = values, (len(rows), self.shape[1]), rows
        return part

    def locate(self, row: int, column: int | None = None) -> str:
        row = int(self._rows[row])
        if row in self._summary_rows:
            return f"{self._source.place(row)}, which sums up the rows above"
        return self._source.place(row) + super().locate(row, column).removeprefix(f"row {row}")


def read_weights(sheet: Sheet, column: Column | None, is_blank: HostArray) -> HostArray | None:
    """A column as weights. Only rows that are blank anyway may go without."""
    if column is None:
        return None
    weights = np.where(is_blank, 0.0, sheet.numbers(column))
    for row in np.flatnonzero(~(weights >= 0))[:1].tolist():
        fault = "missing" if np.isnan(weights[row]) else "negative"
        raise ValueError(f"{sheet.source.place(row)}: the weight in {column.name!r} is {fault}.")
    if not weights.any():
        raise ValueError(f"every weight in {column.name!r} is zero.")
    return weights
