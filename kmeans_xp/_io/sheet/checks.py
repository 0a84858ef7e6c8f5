"""Refuses cells that are no numbers, could be two numbers, or stand in the wrong column."""

import numpy as np
import pyarrow.compute as pc

from kmeans_xp._io.sheet.column import Cell, Column
from kmeans_xp._io.sheet.sheet import Sheet
from kmeans_xp._io.text.file import TextFile
from kmeans_xp._runtime.arrays import HostArray
from kmeans_xp._text import count

_FEWEST_ROWS_TO_BE_BLANK = 3  # One or two rows may well have the same gap.


def check_numbers(sheet: Sheet, columns: list[Column]) -> None:
    usual_decimal = sheet.usual_decimal()
    for column in columns:
        if cell := column.first_text:
            others = f" (one of {column.n_texts:,} such cells)" if column.n_texts > 1 else ""
            on_top = isinstance(sheet.source, TextFile) and cell.row == 0
            raise ValueError(
                f"{_name(sheet, column, cell)} is not a finite number{others}. Correct it, mark it "
                "as missing with --na, or leave the column out with --ignore."
                + (" If that line holds the column names, pass --header." if on_top else "")
            )
        if column.guess is None:
            continue
        cell, assumed = column.guess
        proven = column.decimal or usual_decimal
        if proven is None and _implies_point(sheet, cell):
            if "," in cell.text:
                sheet.notes.append(
                    f"In {column.name}, {cell.text.strip()!r} is read with a thousands comma "
                    "(see --decimal)."
                )
        elif proven != assumed or _looks_grouped(sheet, column, cell, assumed):
            raise ValueError(
                f"{_name(sheet, column, cell)} could hold a decimal mark or a thousands separator. "
                "Name the decimal mark with --decimal point or --decimal comma."
            )


def check_filled(sheet: Sheet, columns: list[Column]) -> None:
    """Refuse a column that was asked for and is wholly blank, as after a failed export."""
    blank = [column.name for column in columns if column.n_filled == 0]
    if blank and sheet.n_rows >= _FEWEST_ROWS_TO_BE_BLANK:
        listed = ", ".join(map(repr, blank[:10]))
        raise ValueError(
            f"every cell of {listed} is blank or missing. Check how the file was made."
        )


def check_short_rows(sheet: Sheet) -> None:
    """Spreadsheets leave out a row's last empty cells. Refuse a row that lost an earlier one.

    Its last cell then looks like those of the last column, and not like those above it.
    """
    if not isinstance(sheet.source, TextFile):
        return
    width = sheet.source.layout.n_used_columns
    n_cells = np.maximum(sheet.source.n_cells - (sheet.source.width - width), 1)
    if len(short := np.flatnonzero(n_cells < width)) == 0:
        return
    last = sheet.numbers(sheet.columns[width - 1])
    for length in np.unique(n_cells[short]).tolist():
        rows, column = short[n_cells[short] == length], sheet.columns[length - 1]
        values = sheet.numbers(column)
        shifted = _is_like(values[rows], last) & ~_is_like(values[rows], values[n_cells > length])
        if shifted.any():
            raise ValueError(
                f"{sheet.source.place(rows[shifted][0])} has {length} cells, but the table has "
                f"{width} columns, and its last cell does not suit {column.name!r}. "
                "Add a delimiter for each missing cell."
            )
    sheet.notes.append(
        f"The last cells are read as missing in {count(len(short), 'short row')}, "
        f"from {sheet.source.place(short[0])}."
    )


def check_encoding(sheet: Sheet, columns: list[Column]) -> None:
    """Refuse the names and kept cells of `columns` if a guess at the code page may garble them."""
    if isinstance(sheet.source, TextFile) and sheet.source.is_code_page_unsure:
        sheet.source.check_letters(column.name for column in columns)
        for cells in map(sheet.cells, filter(sheet.is_kept, columns)):
            accented = cells.filter(pc.invert(pc.string_is_ascii(cells)))
            sheet.source.check_letters(accented.unique().to_pylist())


def _is_like(values: HostArray, others: HostArray) -> HostArray:
    """Whether values lie within the range of `others`, widened by its own length on both sides."""
    low, high = np.fmin.reduce(others, initial=np.nan), np.fmax.reduce(others, initial=np.nan)
    with np.errstate(over="ignore", invalid="ignore"):
        return np.asarray((values >= 2 * low - high) & (values <= 2 * high - low))


def _name(sheet: Sheet, column: Column, cell: Cell) -> str:
    return f"{sheet.source.place(cell.row)}, column {column.name!r}: {cell.text[:60]!r}"


def _implies_point(sheet: Sheet, cell: Cell) -> bool:
    """Programs that write decimal commas do not also put commas or spaces between cells."""
    if isinstance(sheet.source, TextFile) and sheet.source.width > 1:
        return sheet.source.layout.dialect.delimiter in ", "
    return "," not in cell.text


def _looks_grouped(sheet: Sheet, column: Column, cell: Cell, decimal: str) -> bool:
    """Whether cells such as 1,360 stand beside 955, whatever the other columns prove."""
    if column.decimal or decimal not in cell.text or _implies_point(sheet, cell):
        return False
    values = np.abs(sheet.numbers(column))
    whole = values == np.round(values)
    return bool(np.any(values[whole] >= 100) and not np.any(values[~whole] >= 100))
