"""The columns of a table that a model does not use: numbers, categories, and an identifier."""

import os
from collections.abc import Hashable
from pathlib import Path
from typing import Any, NamedTuple, cast

import narwhals.stable.v2 as nw
import numpy as np

from kmeans_xp._estimators.model import Model
from kmeans_xp._extras import require
from kmeans_xp._io.files import read_frame
from kmeans_xp._io.inputs import is_dask
from kmeans_xp._io.labels import encode
from kmeans_xp._io.source import find_format
from kmeans_xp._io.stored import StoredTable
from kmeans_xp._io.table import Table
from kmeans_xp._runtime.arrays import HostArray, to_host
from kmeans_xp.metrics._model_columns import SomeColumns, column_names, model_columns, other_columns

MISSING = "(missing)"
# Text names rows, rather than sorting them, if this share of its first cells are distinct.
_FIRST_CELLS, _DISTINCT_SHARE = 1000, 0.9
# Larger numbers, and infinities, cannot be squared in float32, and count as missing.
_LARGEST = 1e15


class Categories(NamedTuple):
    distinct: list[Hashable]
    codes: HostArray


class OtherColumns(NamedTuple):
    numbers: dict[Hashable, HostArray]
    categories: dict[Hashable, Categories]
    ids: Any = None
    """A Narwhals series, or None."""


def read_columns(model: Model, X: Any, id_name: Hashable | None) -> tuple[Table, OtherColumns]:
    """The model's columns, and the others. Only those are read into memory."""
    is_named_file = isinstance(X, str | os.PathLike) and model.column_names_ is not None
    kind = find_format(Path(X).expanduser()) if is_named_file else None
    X = read_frame(X, model._missing_codes()) if kind == "text" else X
    table = model_columns(model, X)
    if kind == "parquet":
        parquet, files = require("pyarrow.parquet", "parquet"), cast(StoredTable, table).files
        held = parquet.read_schema(files[0]).names
        unused = set(other_columns(model, held))
        # Those that start so are a pandas index that had no name.
        names = [n for n in held if n == id_name or (n in unused and not n.startswith("__index"))]
        X = parquet.read_table(files, columns=names, partitioning=None)
    return table, _read_others(model, X, id_name)


def _read_others(model: Model, X: Any, id_name: Hashable | None) -> OtherColumns:
    """Dates, lists and free text are left out."""
    found = OtherColumns({}, {})
    held = column_names(X) or []
    if id_name is not None and id_name not in held:
        raise ValueError(f"id must name a column of X, which has no {id_name!r}.")
    names = list(dict.fromkeys([*other_columns(model, held), *[id_name] * (id_name is not None)]))
    if isinstance(X, Table):
        columns: Any = to_host(SomeColumns(X, names).read(0, X.shape[0])).T if names else []
        return found._replace(numbers=dict(zip(names, map(_finite, columns), strict=True)))
    ids = None
    for name, series in zip(names, _as_series(X, names), strict=True):
        if name == id_name or _is_identifier(series):
            ids = series if ids is None or name == id_name else ids
        elif series.dtype.is_numeric():
            found.numbers[name] = _finite(series.cast(nw.Float64).to_numpy())
        elif (categories := _categories(series)) is not None:
            found.categories[name] = categories
    if id_name is None and nw.dependencies.is_pandas_dataframe(X):
        index = X.index.to_flat_index()
        if index.name is not None or (ids is None and type(index).__name__ != "RangeIndex"):
            ids = nw.from_native(index.to_series(name=index.name or "index"), series_only=True)
    return found._replace(ids=ids)


def _as_series(X: Any, names: list[Any]) -> list[Any]:
    if is_dask(X) and names:
        X = X[names].compute()
    # In pandas, a name that stands for several columns gives a frame, of which the first will do.
    columns = (X[name] for name in names)
    firsts = (each.iloc[:, 0] if getattr(each, "ndim", 1) == 2 else each for each in columns)
    series = (nw.from_native(each, series_only=True) for each in firsts)
    return [each.alias(str(name)) for each, name in zip(series, names, strict=True)]


def _finite(values: HostArray) -> HostArray:
    return np.where(np.abs(values) < _LARGEST, values, np.nan)


def _is_identifier(series: Any) -> bool:
    """Distinct text, or whole numbers that count upwards."""
    first = series.head(_FIRST_CELLS).drop_nulls()
    if len(first) < 3:
        return False
    if series.dtype.is_numeric():
        steps = np.diff(_finite(first.cast(nw.Float64).to_numpy()))
        return bool(np.all(steps >= 1) and np.median(steps) == 1)
    is_text = isinstance(first.item(0), str)
    return is_text and len(set(map(str, first.to_list()))) > _DISTINCT_SHARE * len(first)


def _categories(series: Any) -> Categories | None:
    if series.dtype not in (nw.String, nw.Categorical, nw.Enum, nw.Boolean, nw.Object):
        return None
    is_null = series.is_null().to_numpy()
    if is_null.all():
        return None
    try:
        coded = encode((series.drop_nulls() if is_null.any() else series).to_native())
    except (TypeError, ValueError):  # Its cells are lists or the like.
        return None
    codes = np.full(len(is_null), len(coded.distinct), np.int32)
    codes[~is_null] = to_host(coded.codes)
    return Categories([*coded.distinct.tolist(), MISSING], codes)
