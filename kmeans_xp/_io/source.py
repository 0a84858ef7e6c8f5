"""What every file format offers: its columns, of any type, in batches of rows."""

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

from kmeans_xp._runtime.arrays import HostArray

# Above the widest tables that people keep in named columns, such as one for each human gene.
MAX_COLUMNS = 2**16
BATCH_CELLS = 2**22
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


@dataclass(frozen=True)
class ReadOptions:
    """What the user said about a file. None leaves it to be worked out."""

    na: tuple[str, ...] = ()
    encoding: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    header_line: int | None = None
    """Counted from 1, or 0 for no header."""


class SheetBatch(NamedTuple):
    n_rows: int
    cells: dict[int, Any]
    """An Arrow array for each column's position."""
    numbers: HostArray | None = None
    """All the columns, where they are stored as one matrix. `cells` may then leave them out."""


class SheetSource(ABC):
    header: list[str] | None
    width: int
    index_names: Sequence[str] = ()
    """Columns that the file itself marks as an index."""
    numeric: Collection[int] = ()
    """The positions of the columns that are known to hold numbers before they are read."""
    vectors: Collection[int] = ()
    """The positions of the columns whose cells are lists of numbers."""
    single_precision: Collection[int] = ()
    """The positions of the columns that float32 holds exactly."""
    typed_decimal: str | None = None
    """The decimal mark that a column proves by arriving as numbers."""
    may_end_in_totals = False
    notes: Sequence[str] = ()
    """Guesses that the user should hear of."""

    @abstractmethod
    def batches(self, verbatim: Collection[int]) -> Iterator[SheetBatch]:
        """The rows in order. The columns at `verbatim` come as the file has them."""

    def place(self, row: int) -> str:
        """Where a user finds this row."""
        return f"row {row} (counted from 0)"


def first_bytes(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(8)


def find_format(path: Path) -> Literal["parquet", "npy", "text"]:
    """By what a file holds. Its extension only matters if its start has been cut off."""
    if path.is_dir():
        return "parquet"
    if path.exists() and not path.is_file():
        raise ValueError(f"{path} is a pipe or a device, not a file.")
    start = first_bytes(path)
    if start.startswith(_WORKBOOKS):
        raise ValueError(
            f"{path} is a workbook or a zip archive. Save the table as CSV or Parquet."
        )
    suffix = "" if start else path.suffix.lower()
    if re.match(rb"PAR1(?![\t -~])", start) or suffix == ".parquet":
        return "parquet"
    return "npy" if start.startswith(b"\x93NUMPY") or suffix == ".npy" else "text"


class TooWideError(ValueError):
    def __init__(self, where: str, n_columns: int) -> None:
        super().__init__(
            f"{where} has {n_columns:,} columns, and the limit is {MAX_COLUMNS:,}. "
            "Save a wider table as a .npy file."
        )
