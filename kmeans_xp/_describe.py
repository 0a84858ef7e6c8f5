"""The column profile of a table."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kmeans_xp._backend.arrays import to_host
from kmeans_xp._text import format_cell, html_table, text_table

_LABELS = ("column", "type", "distinct", "sample", "missing")
_STATISTICS = ("mean", "std", "min", "25%", "50%", "75%", "max")
_SAMPLE_SIZE = 3


class Profile(dict[str, list[Any]]):
    """A heading -> one entry per column. It prints as a table and suits `pandas.DataFrame`."""

    @classmethod
    def of(cls, columns: Iterable[tuple[str, str, NDArray[Any], int]]) -> "Profile":
        """Profile each (name, type, values that are present, number of rows)."""
        rows = [_profile_column(*column) for column in columns]
        headings = _LABELS + _STATISTICS
        return cls({heading: [row[i] for row in rows] for i, heading in enumerate(headings)})

    def __repr__(self) -> str:
        return text_table([list(self), *self._cells()])

    def _repr_html_(self) -> str:
        return html_table([list(self), *self._cells()])

    def _cells(self) -> list[list[str]]:
        return [[format_cell(value) for value in row] for row in zip(*self.values(), strict=True)]


def describe(table: Any) -> Profile:
    """Profile each column of a table.

    Parameters
    ----------
    table : data frame, mapping of names to columns, or 2-D array
        None, NaN and masked cells count as missing.

    Returns
    -------
    Profile
        A dict with the keys ``column``, ``type``, ``distinct``, ``sample``, ``missing``,
        ``mean``, ``std``, ``min``, ``25%``, ``50%``, ``75%`` and ``max``. ``std`` divides by
        n - 1. The statistics are NaN for a column that does not hold numbers.

    Examples
    --------
    >>> describe({"age": [30, 40, None]})["mean"]
    [35.0]
    """
    return Profile.of(_columns(table))


def _columns(table: Any) -> Iterator[tuple[str, str, NDArray[Any], int]]:
    import narwhals as nw  # slow to import, and the command has no use for it

    frame = nw.from_native(table, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        frame = frame.collect()
    if isinstance(frame, nw.DataFrame):
        for series in frame.iter_columns():
            values = _present(series.drop_nulls().to_numpy())
            if series.dtype.is_numeric() and values.dtype == object:
                values = values.astype(np.float64)
            yield str(series.name), type(series.dtype).__name__.lower(), values, len(series)
        return
    if not isinstance(table, Mapping):
        array = _on_host(table)
        if array.ndim != 2:
            raise ValueError(f"describe needs a table, but got an array of shape {array.shape}.")
        table = dict(enumerate(array.T))
    for name, column in table.items():
        cells = _on_host(column)
        values = _present(cells)
        kind = "string" if values.dtype.kind in "US" else values.dtype.name
        yield str(name), kind, values, len(cells)


def _on_host(values: Any) -> NDArray[Any]:
    if isinstance(values, Sequence):
        return np.array(values, dtype=object)
    return values if isinstance(values, np.ndarray) else to_host(values)


def _present(cells: NDArray[Any]) -> NDArray[Any]:
    if isinstance(cells, np.ma.MaskedArray):
        cells = cells.compressed()
    if cells.dtype != object:
        return np.asarray(cells[cells == cells])  # NaN and NaT differ from themselves
    kept = [cell for cell in cells if cell is not None and np.all(cell == cell)]
    if all(isinstance(cell, int | float | np.number) for cell in kept):
        return np.array(kept)
    return np.array([str(cell) for cell in kept], dtype=object)


def _profile_column(name: str, kind: str, values: NDArray[Any], n_rows: int) -> list[Any]:
    statistics = [np.nan] * len(_STATISTICS)
    if values.dtype.kind in "biuf" and len(values):
        numbers = values.astype(np.float64)
        with np.errstate(invalid="ignore", over="ignore"):
            deviation = numbers.std(ddof=1) if len(numbers) > 1 else np.nan
            quartiles = np.quantile(numbers, [0.25, 0.5, 0.75])
            statistics = [numbers.mean(), deviation, numbers.min(), *quartiles, numbers.max()]
    distinct = set(values) if values.dtype == object else np.unique(values)
    first = values[:1000].astype(str) if values.dtype.kind in "mM" else values[:1000]
    sample = list(dict.fromkeys(first.tolist()))[:_SAMPLE_SIZE]
    return [name, kind, len(distinct), sample, n_rows - len(values), *map(float, statistics)]
