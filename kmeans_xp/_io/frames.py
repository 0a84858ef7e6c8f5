"""Data frames of pandas, Polars, Arrow and whatever else Narwhals knows."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from kmeans_xp._io.table import Table, refuse_columns
from kmeans_xp._runtime.arrays import Array, ArrayDevice, HostArray


def frame_table(data: Any, name: str) -> Table | None:
    """`data` as a table, or None if it is no data frame."""
    if nw.dependencies.is_pandas_dataframe(data):
        return PandasTable(data, name)
    if nw.dependencies.is_cudf_dataframe(data):
        return CudfTable(data, name)
    if (pyarrow := nw.dependencies.get_pyarrow()) and isinstance(data, pyarrow.RecordBatch):
        data = pyarrow.table(data)
    frame = nw.from_native(data, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        raise TypeError(f"{name} is a lazy frame. Collect it first.")
    return FrameTable(frame, name) if isinstance(frame, nw.DataFrame) else None


class FrameTable(Table):
    def __init__(self, frame: Any, name: str) -> None:
        schema = frame.collect_schema()
        kinds = {type(kind) for kind in schema.values()}
        refused = tuple(kind for kind in kinds if not (kind.is_numeric() or kind is nw.Boolean))
        refuse_columns(name, {c: kind for c, kind in schema.items() if type(kind) in refused})
        self.name, self.shape, self.names = name, frame.shape, tuple(schema)
        self.dtype = "float32" if kinds == {nw.Float32} else "float64"
        self._frame = frame
        wanted = nw.Float32 if self.dtype == "float32" else nw.Float64
        self._uncast = [c for c, kind in schema.items() if type(kind) is not wanted]

    def read(self, start: int, stop: int) -> HostArray:
        return self._numbers(
            self._frame if stop - start == self.shape[0] else self._frame[start:stop]
        )

    def take(self, indices: HostArray) -> HostArray:
        return self._numbers(self._frame[indices, :])

    def _numbers(self, frame: Any) -> HostArray:
        if self._uncast:
            frame = frame.with_columns(frame[column].cast(nw.Float64) for column in self._uncast)
        return np.asarray(frame.to_numpy())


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
        single = all(kind.kind == "f" and kind.itemsize == 4 for kind in set(kinds))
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
