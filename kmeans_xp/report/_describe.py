"""The column profile of a table."""

import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from numbers import Number
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from kmeans_xp._io.files import read_file
from kmeans_xp._io.inputs import is_dask
from kmeans_xp._io.sparse import is_scipy_sparse
from kmeans_xp._io.table import Table
from kmeans_xp._runtime.arrays import HOST, is_array, to_host
from kmeans_xp._runtime.memory import floats, how_many
from kmeans_xp._runtime.plan import make_plan
from kmeans_xp._text import format_cell, html_table, text_table

if TYPE_CHECKING:
    from kmeans_xp._io.sheet.column import Column
    from kmeans_xp._io.sheet.sheet import Sheet

T = TypeVar("T")

SAMPLE_SIZE = 3
_SAMPLED_ROWS = 1000
_THREADS_FROM_ROWS = 30_000  # shorter columns would only queue for the interpreter lock
_LABELS = ("column", "type", "distinct", "sample", "missing")
_STATISTICS = ("mean", "std", "min", "25%", "50%", "75%", "max")


class Summary(NamedTuple):
    """One column's line of the profile."""

    name: str
    kind: str
    n_distinct: int
    sample: list[Any]
    n_missing: int
    statistics: Sequence[float] = (np.nan,) * len(_STATISTICS)


class Profile(dict[str, list[Any]]):
    """A heading -> one entry per column. It prints as a table and suits `pandas.DataFrame`."""

    @classmethod
    def of(cls, summarise: Callable[[T], Summary], columns: Sequence[T], n_rows: int) -> "Profile":
        """Summarise each column, several at a time where they are long."""
        with make_plan(HOST, work=0) as plan:
            at_once = (
                how_many(plan.budget, floats(n_rows, copies=3))
                if n_rows >= _THREADS_FROM_ROWS
                else 1
            )
            summaries = plan.workers.map(summarise, columns, at_once)
            rows = [(*labels, *statistics) for *labels, statistics in summaries]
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
    table : data frame, mapping of names to columns, 2-D array, or path
        None, NaN and masked cells count as missing. A file is read as the command reads it.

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
    if isinstance(table, str | os.PathLike):
        return describe_sheet(read_file(table))
    if isinstance(table, Table):
        names = table.names or range(table.shape[1])
        table = dict(zip(names, table.read(0, table.shape[0]).T, strict=True))
    if is_scipy_sparse(table):
        raise TypeError("describe takes no sparse table. Pass some of its columns, made dense.")
    table = table.compute() if is_dask(table) else table
    import narwhals as nw  # slow to import, and the command has no use for it

    frame = nw.from_native(table, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        frame = frame.collect()
    if isinstance(frame, nw.DataFrame):
        return Profile.of(_of_series, list(frame.iter_columns()), len(frame))
    if not isinstance(table, Mapping):
        array = _on_host(table)
        if array.ndim != 2:
            raise ValueError(f"describe needs a table, but got an array of shape {array.shape}.")
        table = dict(enumerate(array.T))
    columns = [(str(name), _on_host(cells)) for name, cells in table.items()]
    n_rows = max((cells.size for _, cells in columns), default=0)
    return Profile.of(lambda column: summarise(*column), columns, n_rows)


def describe_sheet(sheet: "Sheet") -> Profile:
    return Profile.of(partial(_of_sheet_column, sheet), sheet.columns, sheet.n_rows)


def _of_sheet_column(sheet: "Sheet", column: "Column") -> Summary:
    if sheet.holds_vectors(column):
        lengths = summarise(column.name, sheet.numbers(column))
        sample = [f"{length:.0f} values" for length in lengths.sample]
        return Summary(column.name, "vectors", column.n_numbers, sample, lengths.n_missing)
    if sheet.is_kept(column) and (column.n_texts or not column.n_numbers):
        texts = sheet.texts(column)
        distinct = texts.unique().drop_null()
        kind = "date/time" if column.is_date else "text" if len(distinct) else "empty"
        sample = distinct[:SAMPLE_SIZE].to_pylist()
        return Summary(column.name, kind, len(distinct), sample, texts.null_count)
    values = sheet.numbers(column)
    summary = summarise(column.name, values, "float" if column.n_numbers else "empty")
    are_whole = column.n_numbers and all(value.is_integer() for value in summary.sample)
    if not are_whole or np.any((np.floor(values) < values) | (np.abs(values) >= 2**53)):
        return summary
    return summary._replace(kind="integer", sample=list(map(int, summary.sample)))


def summarise(name: str, cells: NDArray[Any], kind: str | None = None) -> Summary:
    """A column's summary. Its `kind` is by default the type of the values that are present."""
    values = _present(cells)
    n_missing = cells.size - len(values)
    kind = kind or ("string" if values.dtype.kind in "UST" else values.dtype.name)
    if values.dtype.kind not in "biufmM" or len(values) == 0:
        distinct = list(dict.fromkeys(values.tolist()))
        return Summary(name, kind, len(distinct), distinct[:SAMPLE_SIZE], n_missing)
    # One sort gives the distinct values, the quartiles and the extremes.
    is_time = values.dtype.kind in "mM"
    ordered = np.sort(values.view(np.int64) if is_time else values)
    n_distinct = 1 + int(np.count_nonzero(ordered[1:] != ordered[:-1]))
    sample = _first_distinct(values[:_SAMPLED_ROWS])
    if is_time:
        return Summary(name, kind, n_distinct, sample.astype(str).tolist(), n_missing)
    return Summary(name, kind, n_distinct, sample.tolist(), n_missing, _statistics(ordered))


def _of_series(series: Any) -> Summary:
    import narwhals as nw

    name, dtype = str(series.name), series.dtype
    kind = type(dtype).__name__.lower()
    if dtype.is_float():
        return summarise(name, series.to_numpy(), kind)
    present = series.drop_nulls() if series.null_count() else series
    n_nulls = len(series) - len(present)
    if dtype != nw.Object and len(present) and isinstance(present.item(0), str):
        # Its own library counts text far faster than Python could.
        texts = present.cast(nw.String)
        sample = texts.head(_SAMPLED_ROWS).unique(maintain_order=True).head(SAMPLE_SIZE)
        return Summary(name, kind, texts.n_unique(), sample.to_list(), n_nulls)
    summary = summarise(name, present.to_numpy(), kind)
    return summary._replace(n_missing=summary.n_missing + n_nulls)


def _on_host(values: Any) -> NDArray[Any]:
    return np.array(values, dtype=object) if isinstance(values, Sequence) else to_host(values)


def _present(cells: NDArray[Any]) -> NDArray[Any]:
    """The cells that are not missing. Objects become numbers if they all are, and else text."""
    cells = np.ma.compressed(cells)
    if cells.dtype != object:
        known = cells == cells  # NaN and NaT differ from themselves
        return cells if known.all() else cells[known]
    kept = [cell for cell in cells.tolist() if cell is not None and _equals_itself(cell)]
    types = set(map(type, kept))
    if not all(issubclass(kind, Number) for kind in types):
        return np.array([str(cell) for cell in kept], dtype=object)
    numbers = np.array(kept)
    return numbers.astype(np.float64) if numbers.dtype == object else numbers


def _equals_itself(cell: Any) -> bool:
    same = cell == cell  # pandas' NA gives no truth value, and an array gives many
    return same is True or (is_array(same) and bool(same.all()))


def _first_distinct(values: NDArray[Any]) -> NDArray[Any]:
    firsts: list[Any] = []
    while len(values) and len(firsts) < SAMPLE_SIZE:
        firsts.append(values[0])
        values = values[values != values[0]]
    return np.array(firsts)


def _statistics(ordered: NDArray[Any]) -> list[float]:
    """Those of a sorted column, which is overwritten."""
    numbers, last = ordered.astype(np.float64, copy=False), len(ordered) - 1
    quantiles = []
    for quarters in range(5):
        below, part = divmod(quarters * last, 4)
        low, high = numbers.item(below), numbers.item(below + (part > 0))
        quantiles.append(low if low == high else low * (1 - part / 4) + high * (part / 4))
    with np.errstate(invalid="ignore", over="ignore"):
        mean = numbers.mean()
        numbers -= mean
        deviation = np.sqrt(np.square(numbers, out=numbers).sum() / last)
    return [float(mean), float(deviation), *quantiles]
