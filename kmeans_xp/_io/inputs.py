"""Recognises what the user passed as a table."""

import os
import sys
from typing import Any

import numpy as np

from kmeans_xp._io.sparse import SparseTable, is_scipy_sparse
from kmeans_xp._io.table import ArrayTable, Table
from kmeans_xp._runtime.arrays import Array, ArrayDevice, HostArray, is_array, without_gradient


def as_table(data: Any, name: str = "X") -> Table:
    """Check the type and shape of `data`. Its values are checked as they are read."""
    if isinstance(data, str | os.PathLike):
        from kmeans_xp._io.files import scan

        data = scan(data)
    table = _recognise(data, name)
    for length, noun in zip(table.shape, ("sample", "feature"), strict=True):
        if length == 0:
            raise ValueError(
                f"{table.name} has 0 {noun}(s) (shape={table.shape}) while a minimum of 1 is "
                "required."
            )
    return table


def _recognise(data: Any, name: str) -> Table:
    if isinstance(data, Table):
        return data
    if isinstance(data, np.memmap) and data.filename:
        name = f"{name} (mapped from {data.filename})"
    if is_dask(data):
        from kmeans_xp._io.dask_table import DaskTable

        if data.ndim == 1 and not is_array(data) and data.dtype.kind == "O":  # Perhaps vectors.
            series = DaskTable(data.to_frame(), name, None)
            series.names = None
            return series
        check_two_dimensions(data, name)
        if is_scipy_sparse(data._meta):
            raise TypeError(f"{name} has sparse chunks. Compute it, or make its chunks dense.")
        return DaskTable(data, name, _recognise(data._meta, name) if is_array(data) else None)
    _refuse_lookalikes(data, name)
    if is_scipy_sparse(data):
        check_two_dimensions(data, name)
        return SparseTable(data, name)
    refuse_sparse(data, name)
    if not isinstance(data, list | tuple) and not is_array(data):
        from kmeans_xp._io.frames import frame_table

        if (table := frame_table(data, name)) is not None:
            return table
    values = as_real_array(data, name)
    check_two_dimensions(values, name)
    return ArrayTable(values, name)


def _refuse_lookalikes(data: Any, name: str) -> None:
    """Things that are easily passed where a table belongs."""
    if hasattr(data, "get_params") and hasattr(type(data), "fit"):
        rows = "pipeline[:-1].transform(X)" if hasattr(data, "steps") else "the rows themselves"
        raise TypeError(f"{name} is a {type(data).__name__}, not a table. Pass {rows}.")
    if isinstance(data, dict) and not is_scipy_sparse(data):  # SciPy's DOK format is a dict.
        raise TypeError(f"{name} is a dict, not a table. Pass pandas.DataFrame({name}).")
    kind = getattr(type(data), "dtype", None) and data.dtype
    if not is_array(data) and str(kind).lower().startswith(("categ", "enum")):
        raise ValueError(
            f"{name} is a category, not a table of numbers. To cluster on it, encode it as columns "
            "of 0 and 1, as pandas.get_dummies does. kmeans_xp.explain takes it as it is."
        )


def check_two_dimensions(values: Any, name: str) -> None:
    if values.ndim != 2:
        raise ValueError(
            f"Expected a 2D array for {name}, got a {values.ndim}D array of shape "
            f"{tuple(values.shape)}. Reshape your data: reshape(-1, 1) makes it one feature, "
            "and reshape(1, -1) one sample."
        )


def is_dask(data: Any) -> bool:
    """Whether `data` is a Dask array, data frame or series."""
    return "dask" in sys.modules and hasattr(type(data), "__dask_keys__") and hasattr(data, "_meta")


def refuse_sparse(data: Any, name: str) -> None:
    library = type(data).__module__
    if getattr(data, "is_sparse", False) is True or library.startswith("cupyx.scipy.sparse"):
        raise TypeError(
            f"{name} is a sparse array of {library.partition('.')[0]}. Sparse input must be one of "
            "SciPy's matrices or arrays, so convert it to one, or make it dense."
        )


def as_real_array(data: Any, name: str) -> Array:
    """`data` as an array of real numbers of any shape, in its own library if it has one."""
    if is_dask(data):
        from kmeans_xp._io.dask_table import with_known_chunks

        data = with_known_chunks(data)
    if is_array(data) and not isinstance(data, np.ndarray | np.generic):
        if ArrayDevice.of(data).xp.isdtype(data.dtype, "complex floating"):
            raise ValueError(f"Complex data not supported in {name}.")
        return without_gradient(data)
    if isinstance(data, list | tuple) and data and type(data[0]).__name__ == "MaskedArray":
        data = np.ma.stack(data)
    if type(data) is not np.ndarray and np.ma.is_masked(data):
        cell = np.unravel_index(np.argmax(data.mask), data.shape)
        raise ValueError(f"{name} has a masked cell at {_position(cell)}. Fill it or drop its row.")
    try:
        values = np.asarray(data)
    except ValueError as error:
        raise ValueError(f"The rows of {name} must all have the same length: {error}") from None
    if values.dtype.kind == "c":
        raise ValueError(f"Complex data not supported in {name}.")
    if values.dtype.kind in "biuf":
        return values
    if values.dtype.name == "bfloat16":
        return values.astype(np.float32)
    if values.dtype.kind not in "OUST":
        raise ValueError(f"{name} must hold real numbers, not {values.dtype}.")
    return _from_objects(np.asarray(data, dtype=object), name)


def _from_objects(cells: HostArray, name: str) -> HostArray:
    if any(issubclass(kind, str | bytes) for kind in set(map(type, cells.flat))):
        index, text = next(c for c in np.ndenumerate(cells) if isinstance(c[1], str | bytes))
        where = f" at {_position(index)}" if index else ""
        raise ValueError(f"{name} must hold numbers, but has the text {text!r}{where}.")
    try:
        return cells.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise type(error)(f"{name} must hold numbers: {error}") from None


def _position(index: tuple[Any, ...]) -> str:
    return ", ".join(f"{axis} {i}" for axis, i in zip(("row", "column"), index, strict=False))
