"""One column of a file: its cells turned into numbers, and a tally of those that would not."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from kmeans_xp._io.text import numbers
from kmeans_xp._runtime.arrays import HostArray

_FEW_TEXTS = 10
_SAMPLE_CELLS = 500
_DATE = re.compile(
    r"\d{1,4}([-/.])\d{1,2}\1\d{1,4}|\d{4}-\d\d$|\d{1,2}:\d\d|\d{1,2}[- ][^\W\d]{3,9}[- ]\d{2,4}"
)


class Cell(NamedTuple):
    row: int
    text: str


@dataclass(eq=False)
class Column:
    name: str
    position: int
    decimal: str | None = None  # once the user or an unambiguous cell has settled it
    guess: tuple[Cell, str] | None = None  # a cell like 1.234, and the mark it was read with
    n_numbers: int = 0
    n_texts: int = 0
    first_text: Cell | None = None
    _texts: set[str] = field(default_factory=set)

    @property
    def is_numeric(self) -> bool:
        """Whether any text in it is stray, unlike that in a column of codes such as 113, A/5."""
        few = len(self._texts) <= _FEW_TEXTS or 10 * self.n_texts <= self.n_numbers
        return few and self.n_numbers >= max(self.n_texts, 1)

    @property
    def n_filled(self) -> int:
        return self.n_numbers + self.n_texts

    @property
    def is_date(self) -> bool:
        return bool(self.first_text and _DATE.match(self.first_text.text.strip()))

    def skim_text(self, cells: Any, first_row: int, na: Sequence[str]) -> bool:
        """Tally many strings as text without parsing each, if a sample shows them to be."""
        if len(cells) < 16 * _SAMPLE_CELLS or numbers.is_number(cells[0].as_py() or ""):
            return False
        rows = np.append(
            np.arange(_SAMPLE_CELLS),
            np.arange(_SAMPLE_CELLS, len(cells), len(cells) // _SAMPLE_CELLS),
        )
        sample = cells.take(rows)
        is_text = ~numbers.is_missing(sample, na)
        if not (is_text[:_SAMPLE_CELLS].any() and numbers.has_no_number(sample)):
            return False
        self.tally_texts(first_row + rows[is_text], sample.filter(is_text).unique().to_pylist())
        self.n_texts += round(float(is_text[_SAMPLE_CELLS:].mean()) * (len(cells) - len(rows)))
        return True

    def learn_decimal(self, cells: Any, first_row: int) -> Cell | None:
        """Look for proof of the decimal mark. Without it, give the first cell that needs it."""
        if self.decimal is not None:
            return None
        self.decimal, row = numbers.decimal_mark(cells)
        return None if row is None else Cell(first_row + row, cells[row].as_py())

    def parse(self, cells: Any, first_row: int, usual_decimal: str, na: Sequence[str]) -> HostArray:
        """The values of the next strings, with NaN where there is none."""
        decimal = self.decimal or (self.guess[1] if self.guess else usual_decimal)
        values, is_text = numbers.parse(cells, decimal, na)
        if len(rows := np.flatnonzero(is_text)):
            # Once it has many different texts, a column need not look at more.
            texts = cells.take(rows if len(self._texts) <= _FEW_TEXTS else rows[:1]).unique()
            self.tally_texts(first_row + rows, texts[: _FEW_TEXTS + 1].to_pylist())
        return values

    def tally_texts(self, rows: HostArray, first_texts: list[str]) -> None:
        self.n_texts += len(rows)
        self.first_text = self.first_text or Cell(int(rows[0]), first_texts[0])
        if len(self._texts) <= _FEW_TEXTS:
            self._texts.update(first_texts)
