"""Cuts UTF-8 lines into cells with Arrow's CSV parser, whatever the lengths of the rows."""

import re
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from kmeans_xp._io.arrow import has_any_byte
from kmeans_xp._io.source import MAX_COLUMNS, TooWideError
from kmeans_xp._runtime.arrays import HostArray

_LINE_BREAK = r"\r\n|\r|\n"
_NULLS = ["", "NA", "N/A", "NaN", "nan", "NULL", "null"]
# Each piece that a thread parses has a fixed cost for every column.
_LEAST_PIECE_BYTES = 2**22


class Dialect(NamedTuple):
    delimiter: str
    padded: bool
    """Whether spaces after a delimiter belong to the delimiter."""


class ParsedRows(NamedTuple):
    """Every row of some lines, blank ones too, but for a last one whose quotation is left open."""

    columns: list[Any]
    """Arrow arrays. The cells that a short row lacks are blank."""
    n_cells: HostArray
    surplus: dict[int, list[str]]
    """For each long row, its cells beyond the columns."""
    lines: HostArray
    """The line on which each row starts, and then the first line that was not used."""


def parse_rows(
    text: bytes, first_line: int, dialect: Dialect, width: int, numeric: Collection[int] = ()
) -> ParsedRows:
    """Parse whole lines. The columns at `numeric` come as floats, unless any cell objects."""
    if dialect.padded:
        text = _unpadded(text, dialect.delimiter.encode())
    if quoted := b'"' in text:
        text += b"\n"  # A last row, which an open quotation swallows. Either way it is dropped.
    surplus: dict[int, list[str]] = {}
    try:
        columns = _read(text, dialect.delimiter, width, numeric)
        n_cells = np.full(len(columns[0]), width)
    except pa.ArrowInvalid:
        columns, n_cells, surplus = _read_uneven(text, dialect.delimiter, width)
    heights: HostArray = np.ones(len(n_cells), np.int64)
    if quoted:
        for cells in _with_line_breaks(columns):
            heights += np.from_dlpack(pc.count_substring_regex(cells, _LINE_BREAK))
        for row, spare in surplus.items():
            heights[row] += len(re.findall(_LINE_BREAK, " ".join(spare)))
        columns, n_cells, heights = [cells[:-1] for cells in columns], n_cells[:-1], heights[:-1]
        surplus.pop(len(n_cells), None)
    return ParsedRows(columns, n_cells, surplus, np.cumsum(np.append(first_line, heights)))


def check_quotations(text: bytes, rows: ParsedRows) -> None:
    """Refuse a quotation mark that was never closed, and swallowed the lines up to the next."""
    if len(tall := np.flatnonzero(np.diff(rows.lines) > 1)) == 0:
        return
    lines, starts = text.splitlines(keepends=True), (rows.lines - rows.lines[0]).tolist()
    for cells in _with_line_breaks(rows.columns):
        for row, cell in zip(tall.tolist(), cells.take(tall).to_pylist(), strict=True):
            written = '"' + cell.replace('"', '""') + '"'
            is_tall = "\n" in cell or "\r" in cell
            if is_tall and written.encode() not in b"".join(lines[starts[row] : starts[row + 1]]):
                raise open_quotation(rows.lines[row])


def open_quotation(line: int) -> ValueError:
    return ValueError(f"line {line} has a quotation mark that is not closed.")


def _with_line_breaks(columns: list[Any]) -> list[Any]:
    return [cells for cells in columns if cells.type == "string" and has_any_byte(cells, b"\r\n")]


def _unpadded(text: bytes, delimiter: bytes) -> bytes:
    def squeeze(unquoted: bytes) -> bytes:
        while b"  " in unquoted and delimiter == b" ":
            unquoted = unquoted.replace(b"  ", b" ")
        paddings = [
            b"\n ",
            b"\r ",
            *([b" \n", b" \r"] if delimiter == b" " else [delimiter + b" "]),
        ]
        for padding in paddings:
            while padding in unquoted:
                unquoted = unquoted.replace(padding, padding.strip(b" "))
        return unquoted

    parts = text.lstrip(b" ").split(b'"')
    parts[::2] = map(squeeze, parts[::2])
    return b'"'.join(parts)


def _read(
    text: bytes, delimiter: str, width: int, numeric: Collection[int] = (), on_uneven: Any = None
) -> list[Any]:
    types = {str(j): pa.float64() if j in numeric else pa.string() for j in range(width)}
    # Only on one thread does Arrow know the number of an uneven row.
    piece_bytes = 1 + len(text)
    if on_uneven is None:
        piece_bytes = max(_LEAST_PIECE_BYTES, min(piece_bytes // pa.cpu_count(), 2**12 * width))
    table = pyarrow.csv.read_csv(
        pa.py_buffer(text),
        pyarrow.csv.ReadOptions(
            column_names=list(types), block_size=piece_bytes, use_threads=piece_bytes < len(text)
        ),
        pyarrow.csv.ParseOptions(
            delimiter=delimiter,
            newlines_in_values=b'"' in text,
            ignore_empty_lines=False,
            invalid_row_handler=on_uneven,
        ),
        pyarrow.csv.ConvertOptions(column_types=types, null_values=_NULLS),
    )
    return [column.chunk(0) for column in table.combine_chunks().columns]


def _read_uneven(
    text: bytes, delimiter: str, width: int
) -> tuple[list[Any], HostArray, dict[int, list[str]]]:
    """Arrow sets aside the rows of another length. They are cut separately, and put back."""
    uneven: list[Any] = []

    def set_aside(row: Any) -> str:
        uneven.append(row)
        return "skip"

    columns = _read(text, delimiter, width, on_uneven=set_aside)
    n_even = len(columns[0])
    n_cells = np.full(n_even + len(uneven), width)
    if not uneven:
        return columns, n_cells, {}
    rows, lengths = np.array([(row.number - 1, row.actual_columns) for row in uneven]).T
    if lengths.max() > MAX_COLUMNS:
        raise TooWideError("a line", lengths.max())
    n_cells[rows] = lengths
    cells = _all_cells(delimiter.join(row.text for row in uneven), delimiter)
    starts, blank = np.cumsum(lengths) - lengths, len(cells) - 1
    order = np.argsort(np.argsort(n_cells != width, kind="stable"))
    for j, even in enumerate(columns):
        picked = cells.take(np.where(j < lengths, starts + j, blank))
        columns[j] = pa.concat_arrays([even, picked]).take(order)
    long = lengths > width
    spans = zip(rows[long].tolist(), starts[long] + width, (starts + lengths)[long], strict=True)
    return columns, n_cells, {row: cells[start:stop].to_pylist() for row, start, stop in spans}


def _all_cells(line: str, delimiter: str) -> Any:
    """The cells of one long line, as a column that ends with a blank.

    With its delimiters and line breaks exchanged, the line is a file of one column.
    """
    exchange = bytes.maketrans(delimiter.encode() + b"\n", b"\n" + delimiter.encode())
    # Arrow would take a byte order mark off the first cell, and refuses an empty file.
    (cells,) = _read(b"\n" + line.encode().translate(exchange) + b"\n", delimiter, 1)
    _, offsets, data = cells.buffers()
    restored = pa.py_buffer(data.to_pybytes().translate(exchange))
    cells = pa.StringArray.from_buffers(len(cells), offsets, restored)
    return pa.concat_arrays([cells[1:], cells[:1]])
