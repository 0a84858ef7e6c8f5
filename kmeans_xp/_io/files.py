"""Opens files as tables."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from kmeans_xp._arguments import check_choice, check_integer
from kmeans_xp._extras import require
from kmeans_xp._io.source import ReadOptions, find_format
from kmeans_xp._io.table import Table

if TYPE_CHECKING:
    from kmeans_xp._io.sheet.sheet import Sheet


def scan(
    path: str | os.PathLike[str],
    columns: Sequence[str] | Sequence[int] | None = None,
    dtype: Any = None,
    *,
    na: Sequence[str | float] = (),
    header: int | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
) -> Any:
    """Open a table on disk, for whatever takes `X`. A bare path is short for `scan(path)`.

    Parquet and `.npy` files are read later, in blocks. Text is parsed now, as the `kmeans-xp`
    command parses it, and its numbers move to a temporary file if they pass 256 MiB.

    Parameters
    ----------
    path : str or path
        A CSV or other delimited text file, a `.npy` file, a Parquet file, or a folder of Parquet
        files. A folder's files follow in natural order of name, `part.2` before `part.10`.
    columns : list of str or of int, default=None
        Names, or positions where the file has none. None means all of a `.npy` file, all of
        Parquet but a pandas index, and all of a text file but its identifiers, dates and text.
    dtype : {"float32", "float64"}, default=None
        None means float32 if every column is float32 or float16, and otherwise float64.
    na : list of str or of float, default=()
        Words and numbers that mean "missing" in a text file, beside blanks and the usual words.
    header : int, default=None
        The line of a text file, counted from 1, that holds the column names; or 0 for none.
    delimiter, decimal, encoding : str, default=None
        A text file's mark between cells, its decimal mark ("." or ",") and its encoding. As with
        `header`, None leaves each to be worked out.

    Returns
    -------
    table
        It has the attributes `shape`, `names`, `dtype` and `files`. For text, `left_out` gives
        the reason for each column that is not used.

    Examples
    --------
    >>> import numpy, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     numpy.save(f"{folder}/rows.npy", numpy.ones((100, 5)))
    ...     scan(f"{folder}/rows.npy", columns=[0, 3], dtype="float32").shape
    (100, 2)
    """
    location = _existing(path)
    if dtype is not None and (dtype := np.dtype(dtype).name) not in ("float32", "float64"):
        raise ValueError(f"dtype must be float32 or float64; got {dtype}.")
    chosen = None if columns is None else _check_columns(columns)
    kind = find_format(location)
    options = _check_options(na, header, delimiter, decimal, encoding)
    if kind == "text":
        return _scan_text(location, chosen, dtype, options)
    if options != ReadOptions():
        raise ValueError(
            f"na, header, delimiter, decimal and encoding are for text, unlike {path}."
        )
    if kind == "npy":
        from kmeans_xp._io.npy import NpyTable

        return NpyTable(location, chosen, dtype)
    require("pyarrow.parquet", "parquet")
    from kmeans_xp._io.parquet_table import ParquetTable

    return ParquetTable(location, chosen, dtype)


def read_file(path: str | os.PathLike[str], na: Sequence[str] = ()) -> "Sheet":
    """All the columns of a file, of whatever type."""
    require("pyarrow", "cli")
    from kmeans_xp._io.sheet.opening import naming, open_sheet
    from kmeans_xp._io.sheet.roles import read_sheet

    with naming(location := _existing(path)):
        sheet = open_sheet(location, ReadOptions(tuple(na)))
        read_sheet(sheet, None, [], keeps_text=True)
    return sheet


def read_frame(path: str | os.PathLike[str], na: Sequence[str] = ()) -> Any:
    """As `read_file`, as an Arrow table of floats and strings."""
    sheet = read_file(path, na)
    return sheet.as_frame(sheet.columns)


def _scan_text(
    path: Path, columns: list[Any] | None, dtype: str | None, options: ReadOptions
) -> Table:
    require("pyarrow", "cli")
    from kmeans_xp._io.sheet.features import Features
    from kmeans_xp._io.sheet.opening import naming, open_sheet
    from kmeans_xp._io.sheet.roles import Request, read_with_roles

    with naming(path):
        sheet = open_sheet(path, options)
        names = [str(name) for name in columns or ()]
        roles = read_with_roles(sheet, Request(columns=names, columns_from="the call"))
    table = Features(sheet, roles.features, dtype)
    table.files, table.left_out = [path.absolute()], roles.left_out
    return table


def _existing(path: str | os.PathLike[str]) -> Path:
    location = Path(path).expanduser()
    if not path or not location.exists():
        raise FileNotFoundError(f"There is no file or folder {os.fspath(path)!r}.")
    return location


def _check_options(
    na: Any, header: int | None, delimiter: Any, decimal: str | None, encoding: str | None
) -> ReadOptions:
    check_choice("decimal", decimal, (None, ".", ","))
    if delimiter is not None and not re.fullmatch(r"[\t !#-~]", str(delimiter)):
        raise ValueError(f"delimiter must be one ASCII character; got {delimiter!r}.")
    codes = na if np.iterable(na) and not isinstance(na, str) else [na]
    line = None if header is None else check_integer("header", header, 0)
    return ReadOptions(tuple(map(str, codes)), encoding, delimiter, decimal, line)


def _check_columns(columns: Any) -> list[Any]:
    chosen = list(columns) if np.iterable(columns) and not isinstance(columns, str) else []
    if not chosen or len(set(chosen)) < len(chosen):
        raise ValueError(f"columns must list at least one column, each once; got {columns!r}.")
    return chosen
