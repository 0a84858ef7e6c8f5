"""Opens `.npy` and Parquet files as tables."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from kmeans_xp._extras import require
from kmeans_xp._io.stored import StoredTable


def scan(
    path: str | os.PathLike[str],
    columns: Sequence[str] | Sequence[int] | None = None,
    dtype: Any = None,
) -> StoredTable:
    """Open a table on disk, to be read in blocks by whatever takes `X`.

    Only the headers are read now. A bare path, given as `X`, is short for `scan(path)`.

    Parameters
    ----------
    path : str or path
        A `.npy` file, a Parquet file, or a folder of Parquet files. A folder's files follow each
        other in natural order of name, so `part.2` comes before `part.10`.
    columns : list of str or of int, optional
        Names for Parquet, and positions for `.npy`. The default is all but a pandas index.
    dtype : {"float32", "float64"}, optional
        The default is float32 if every column has that type, and otherwise float64.

    Returns
    -------
    table
        It has the attributes `shape`, `names`, `dtype` and `files`, and holds no file open.

    Examples
    --------
    >>> import numpy, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     numpy.save(f"{folder}/rows.npy", numpy.ones((100, 5)))
    ...     scan(f"{folder}/rows.npy", columns=[0, 3], dtype="float32").shape
    (100, 2)
    """
    location = Path(path).expanduser()
    if dtype is not None and (dtype := np.dtype(dtype).name) not in ("float32", "float64"):
        raise ValueError(f"dtype must be float32 or float64; got {dtype}.")
    chosen = None if columns is None else _check_columns(columns)
    if not path or not location.exists():
        raise FileNotFoundError(f"There is no file or folder {os.fspath(path)!r}.")
    if location.is_file() and _is_npy(location):
        from kmeans_xp._io.npy import NpyTable

        return NpyTable(location, chosen, dtype)
    require("pyarrow.parquet", "parquet")
    from kmeans_xp._io.parquet import ParquetTable

    return ParquetTable(location, chosen, dtype)


def _check_columns(columns: Any) -> list[Any]:
    chosen = list(columns) if np.iterable(columns) and not isinstance(columns, str) else []
    if not chosen or len(set(chosen)) < len(chosen):
        raise ValueError(f"columns must list at least one column, each once; got {columns!r}.")
    return chosen


def _is_npy(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(len(np.lib.format.MAGIC_PREFIX))
    if start == np.lib.format.MAGIC_PREFIX or path.suffix.lower() == ".npy":
        return True
    if not start.startswith(b"PAR") and path.suffix.lower() != ".parquet":
        raise ValueError(
            f"{path} is neither a .npy nor a Parquet file. Read it into an array or a data frame."
        )
    return False
