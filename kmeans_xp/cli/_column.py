"""One column of a file: its cells turned into numbers, and a tally of those that would not."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from kmeans_xp.cli import _numbers

_FEW_TEXTS = 10
_DATE = re.compile(
    r"\d{1,4}([-/.])\d{1,2}\1\d{1,4}|\d{4}-\d\d$|\d{1,2}:\d\d|\d{1,2}[- ][^\W\d]{3,9}[- ]\d{2,4}"
)


@dataclass(frozen=True)
class Cell:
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
    total: float = 0.0
    first_text: Cell | None = None
    _texts: set[str] = field(default_factory=set)

    @property
    def is_numeric(self) -> bool:
        """Whether any text in it is stray, unlike that in a column of codes such as 113, A/5."""
        few = len(self._texts) <= _FEW_TEXTS or 10 * self.n_texts <= self.n_numbers
        return few and self.n_numbers >= max(self.n_texts, 1)

    @property
    def is_date(self) -> bool:
        return bool(self.first_text and _DATE.match(self.first_text.text.strip()))

    def learn_decimal(self, cells: Any, first_row: int) -> Cell | None:
        """Look for proof of the decimal mark. Without it, give the first cell that needs it."""
        if self.decimal is not None or not pa.types.is_string(cells.type):
            return None
        self.decimal, row = _numbers.decimal_mark(cells)
        return None if row is None else Cell(first_row + row, cells[row].as_py())

    def convert(
        self, cells: Any, first_row: int, usual_decimal: str, na: Sequence[str]
    ) -> NDArray[np.float64]:
        """Tally the next cells, and give their values: NaN where there is none."""
        decimal = self.decimal or (self.guess[1] if self.guess else usual_decimal)
        if pa.types.is_string(cells.type):
            values, is_text = _numbers.parse(cells, decimal, na)
        else:
            values, is_text = _numbers.floats(cells), np.zeros(len(cells), dtype=bool)
        if na:
            words = pa.array(na, pa.string())
            codes = _numbers.parse(words, _numbers.decimal_mark(words)[0] or decimal)[0]
            if pa.types.is_float32(cells.type):
                codes = codes.astype(np.float32)
            values = np.where(np.isin(values, codes), np.nan, values)
        finite = np.isfinite(values)
        self.n_numbers += (n_finite := int(np.count_nonzero(finite)))
        if n_finite < len(values):
            self._tally_texts(cells, np.flatnonzero(is_text | np.isinf(values)), first_row)
            values = np.where(finite, values, np.nan)
        with np.errstate(over="ignore", invalid="ignore"):
            self.total += float(values.sum() if n_finite == len(values) else np.nansum(values))
        return values

    def _tally_texts(self, cells: Any, rows: NDArray[np.intp], first_row: int) -> None:
        self.n_texts += len(rows)
        if len(rows) and self.first_text is None:
            self.first_text = Cell(first_row + int(rows[0]), str(cells[rows[0]].as_py()))
        if len(rows) and len(self._texts) <= _FEW_TEXTS:
            self._texts.update(map(str, cells.take(rows).unique()[: _FEW_TEXTS + 1].to_pylist()))


def numbers_or_text(cells: Any) -> Any:
    """An Arrow column of any type as one of numbers or of strings."""
    if pa.types.is_dictionary(cells.type):
        cells = cells.dictionary_decode()
    kinds = (pa.types.is_string, pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal)
    return cells if any(is_kind(cells.type) for is_kind in kinds) else as_text(cells)


def as_text(cells: Any) -> Any:
    """An Arrow column of any type as strings."""
    try:
        if not isinstance(cells.type, pa.BaseExtensionType):
            return cells.cast(pa.string())
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        pass  # lists, structs and raw bytes have no cast
    return pa.array(
        [None if cell is None else str(cell) for cell in cells.to_pylist()], pa.string()
    )
