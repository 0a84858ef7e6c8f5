"""Data frames of pandas, Polars, Arrow and whatever else Narwhals knows."""

from collections.abc import Callable, Hashable, Mapping
from itertools import groupby
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from kmeans_xp._io import vectors
from kmeans_xp._io.table import ArrayTable, Table, refuse_columns
from kmeans_xp._runtime.arrays import Array, ArrayDevice, HostArray

_SINGLE = (nw.Float32, getattr(nw, "Float16", nw.Float32))


def frame_table(data: Any, name: str, widths: Mapping[Hashable, int] | None = None) -> Table | None:
    """`data` as a table, or None if it is neither a data frame nor a series of vectors.

    `widths` are those of the columns of vectors, where other parts of the frame have shown them.
    """
    libraries, arrow = nw.dependencies, nw.dependencies.get_pyarrow()
    if libraries.is_pandas_dataframe(data):
        found = {j: _pandas_vectors(data.iloc[:, j], name, widths) for j in _object_columns(data)}
        return _joined(
            data.shape[1],
            found,
            lambda run: PandasTable(data.iloc[:, run] if found else data, name),
            name,
        )
    if libraries.is_cudf_dataframe(data):
        return CudfTable(data, name)
    if arrow and isinstance(data, arrow.Table | arrow.RecordBatch):
        from kmeans_xp._io.arrow_table import arrow_table

        return arrow_table(arrow.table(data), name)
    if (series := _series_of_vectors(data, name)) is not None:
        series.names = None
        return series
    frame = nw.from_native(data, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        raise TypeError(f"{name} is a lazy frame. Collect it first.")
    if not isinstance(frame, nw.DataFrame):
        return None
    schema = frame.collect_schema()
    nested = [j for j, kind in enumerate(schema.values()) if kind.is_nested()]
    if not nested:
        return FrameTable(frame, name, schema)
    found = {j: _series_of_vectors(frame[:, j].to_native(), name) for j in nested}
    return _joined(frame.shape[1], found, lambda run: FrameTable(frame[:, run], name), name)


def vector_widths(frame: Any, name: str) -> dict[Hashable, int]:
    """The width of each column of vectors in a pandas frame."""
    found = {
        frame.columns[j]: _pandas_vectors(frame.iloc[:, j], name) for j in _object_columns(frame)
    }
    return {column: table.shape[1] for column, table in found.items() if table}


def _joined(
    n_columns: int, found: Mapping[int, Table | None], plain: Callable[[slice], Table], name: str
) -> Table:
    """The tables `found` at some positions, with `plain(columns)` between them."""
    if not any(found.values()):
        return plain(slice(None))
    parts = []
    for table, run in groupby(range(n_columns), found.get):
        positions = list(run)
        parts.append(table or plain(slice(positions[0], positions[-1] + 1)))
    return parts[0] if len(parts) == 1 else vectors.SideBySide(parts, name)


def _object_columns(frame: Any) -> list[int]:
    return [j for j, kind in enumerate(frame.dtypes.tolist()) if kind.kind == "O"]


def _series_of_vectors(series: Any, name: str) -> Table | None:
    if nw.dependencies.is_pandas_series(series):
        return _pandas_vectors(series, name) if series.dtype.kind == "O" else None
    if nw.dependencies.is_polars_series(series):
        return _polars_vectors(series, name)
    arrow = nw.dependencies.get_pyarrow()
    if arrow and isinstance(series, arrow.Array | arrow.ChunkedArray):
        return _arrow_vectors(series, name, "vectors")
    return None


def _arrow_vectors(cells: Any, name: str, column: Hashable) -> Table | None:
    from kmeans_xp._io.arrow import holds_vectors
    from kmeans_xp._io.arrow_table import arrow_table

    frame = nw.dependencies.get_pyarrow().table({str(column): cells})
    return arrow_table(frame, name) if holds_vectors(cells.type) else None


def _pandas_vectors(
    series: Any, name: str, widths: Mapping[Hashable, int] | None = None
) -> Table | None:
    if hasattr(series.dtype, "pyarrow_dtype"):
        return _arrow_vectors(series.array.__arrow_array__(), name, series.name)
    if series.dtype != object:
        return None
    cells, width = series.to_numpy(), (widths or {}).get(series.name)
    if not (width or any(map(vectors.is_vector, series.dropna().iloc[:1]))):
        return None
    table = vectors.ObjectVectors(cells, name, series.name, width)
    table.names = tuple(vectors.feature_names(series.name, table.shape[1]))
    return table


def _polars_vectors(series: Any, name: str) -> Table | None:
    inner = getattr(series.dtype, "inner", None)
    if inner is None or not inner.is_numeric():
        return None
    polars = nw.dependencies.get_polars()
    if series.dtype == polars.List:
        lengths = series.list.len()
        width = vectors.usual_length(lengths.drop_nulls().head(vectors.SAMPLE_VECTORS))
        for row in (lengths != width).arg_true().head(1):
            raise vectors.ragged(name, series.name, f"row {row}", lengths[row], width)
    else:
        width = series.dtype.size
    present = series.drop_nulls() if series.null_count() else series
    values = present.explode() if width and len(present) else polars.Series([], dtype=inner)
    values = values if inner.is_float() else values.cast(polars.Float64)
    matrix = vectors.with_null_rows(values.to_numpy(), series.is_not_null().to_numpy(), width)
    table = ArrayTable(matrix, name)
    table.names = tuple(vectors.feature_names(series.name, width))
    return table


class FrameTable(Table):
    def __init__(self, frame: Any, name: str, schema: Any = None) -> None:
        """Collecting the `schema` takes longer than labelling a row."""
        schema = schema or frame.collect_schema()
        kinds = {type(kind) for kind in schema.values()}
        refused = tuple(kind for kind in kinds if not (kind.is_numeric() or kind is nw.Boolean))
        refuse_columns(name, {c: kind for c, kind in schema.items() if type(kind) in refused})
        self.name, self.shape, self.names = name, frame.shape, tuple(schema)
        self.dtype = "float32" if kinds <= set(_SINGLE) else "float64"
        self._frame = frame
        wanted = nw.Float32 if self.dtype == "float32" else nw.Float64
        self._cast = None if kinds == {wanted} else nw.all().cast(wanted)

    def read(self, start: int, stop: int) -> HostArray:
        return self._numbers(
            self._frame if stop - start == self.shape[0] else self._frame[start:stop]
        )

    def take(self, indices: HostArray) -> HostArray:
        return self._numbers(self._frame[indices, :])

    def _numbers(self, frame: Any) -> HostArray:
        return np.asarray((frame if self._cast is None else frame.select(self._cast)).to_numpy())


class PandasTable(Table):
    """Read without Narwhals, since only pandas can hand over its own block with no copy."""

    def __init__(self, frame: Any, name: str) -> None:
        self.name, self.shape, self.names = name, frame.shape, tuple(frame.columns.tolist())
        kinds = frame.dtypes.tolist()
        others = {
            column: kind
            for position, (column, kind) in enumerate(zip(self.names, kinds, strict=True))
            if kind.kind not in "biuf" and not self._holds_numbers(frame.iloc[:, position])
        }
        refuse_columns(name, others)
        self._has_objects = any(kind.kind == "O" for kind in set(kinds))
        dense = (getattr(kind, "subtype", kind) for kind in set(kinds))
        single = all(kind.kind == "f" and kind.itemsize <= 4 for kind in dense)
        self.dtype = "float32" if single else "float64"
        self._frame = frame

    def read(self, start: int, stop: int) -> Array:
        whole = stop - start == self.shape[0]
        return self._numbers(self._frame if whole else self._frame.iloc[start:stop])

    def take(self, indices: HostArray) -> Array:
        return self._numbers(self._frame.take(indices))

    def _numbers(self, frame: Any) -> Array:
        if self._has_objects:  # `to_numpy` would trip over their missing values.
            frame = frame.where(frame.notna(), np.nan)
        return np.asarray(frame.to_numpy(dtype=self.dtype, na_value=np.nan))

    def _holds_numbers(self, column: Any) -> bool:
        """Whether a column of objects holds only numbers, such as a database's decimals."""
        infer = nw.dependencies.get_pandas().api.types.infer_dtype
        return infer(column) in ("integer", "floating", "mixed-integer-float", "decimal", "boolean")


class CudfTable(PandasTable):
    """Goes to CuPy block by block, and never through the host."""

    def __init__(self, frame: Any, name: str) -> None:
        super().__init__(frame, name)
        self.home = ArrayDevice.of(self.read(0, 0))

    def _numbers(self, frame: Any) -> Array:
        # Cast first, since a column of integers cannot take NaN for its nulls.
        return frame.astype(self.dtype).to_cupy(dtype=self.dtype, na_value=np.nan)

    def _holds_numbers(self, column: Any) -> bool:
        return bool(column.dtype.name.startswith("decimal"))
