"""Numbers the distinct values among labels of any type."""

from collections import defaultdict
from contextlib import suppress
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from kmeans_xp._io.inputs import is_dask
from kmeans_xp._runtime.arrays import (
    Array,
    ArrayDevice,
    HostArray,
    is_array,
    to_host,
    without_gradient,
)


class Coded(NamedTuple):
    codes: Array
    """Each label's position in `distinct`, as int32, where the labels were."""
    distinct: HostArray
    """In sorted order, if they have one."""
    counts: HostArray


def encode(labels: Any, name: str = "labels") -> Coded:
    if is_dask(labels):
        from kmeans_xp._io.dask_table import with_known_chunks

        labels = with_known_chunks(labels) if is_array(labels) else labels.compute()
    if (numbered := _number_series(labels)) is not None:
        return _in_order(*numbered, name)
    values = _as_vector(labels, name)
    # A library whose types have no kind holds nothing but numbers.
    kind = getattr(values.dtype, "kind", "f")
    if kind in "biuf":
        with ArrayDevice.of(values).active():
            return _encode_numbers(values, name)
    cells = to_host(values)
    codes = _number_text(cells) if kind in "US" else _number_objects(cells)
    return _in_order(codes, _one_of_each(cells, codes), name)


def _number_series(labels: Any) -> tuple[HostArray, HostArray] | None:
    """A frame's column is numbered by its own library, which makes no object of each cell."""
    if is_array(labels) or isinstance(labels, list | tuple):
        return None
    if hasattr(type(labels), "factorize") and len(labels):
        codes, distinct = labels.factorize(use_na_sentinel=False)
        return codes, np.asarray(distinct)
    import narwhals.stable.v2 as nw

    series = nw.from_native(labels, series_only=True, pass_through=True)
    is_text = isinstance(series, nw.Series) and series.dtype in (nw.String, nw.Categorical, nw.Enum)
    if not is_text or series.is_empty() or series.null_count():
        return None
    distinct = series.unique().to_list()
    codes = series.replace_strict(distinct, range(len(distinct)), return_dtype=nw.Int32)
    return codes.to_numpy(), np.array(distinct, dtype=object)


def _as_vector(labels: Any, name: str) -> Array:
    if np.ma.is_masked(labels):
        raise _missing(name, int(np.argmax(np.ma.getmask(labels))))
    if is_array(labels):
        device = ArrayDevice.of(labels)
        values = device.xp.asarray(without_gradient(labels), device=device.handle)
    else:
        values = np.asarray(labels)
        # NumPy would make 1 and "1" alike, and round large integers beside a float.
        if isinstance(labels, list | tuple) and values.dtype.kind not in "biu":
            values = np.array(labels, dtype=object)
    if values.ndim == 2 and values.shape[1] == 1:
        values = values[:, 0]
    if values.ndim != 1 or values.shape[0] == 0:
        raise ValueError(f"{name} must hold one label per row; got shape {tuple(values.shape)}.")
    return values


def _encode_numbers(values: Array, name: str) -> Coded:
    device = ArrayDevice.of(values)
    xp = device.xp
    distinct, counts = map(to_host, xp.unique_counts(values))
    if np.any(distinct != distinct):
        raise _missing(name, int(xp.argmax(xp.astype(xp.isnan(values), xp.int8))))
    order = np.argsort(distinct)
    distinct, counts = distinct[order], counts[order].astype(np.int64)
    if not np.array_equal(distinct, np.arange(len(distinct))):
        if distinct.dtype.kind == "b":
            values = ~values
        else:
            values = xp.searchsorted(device.put(distinct), values)
    return Coded(device.put(values, xp.int32), distinct, counts)


def _number_objects(cells: HostArray) -> HostArray:
    numbers: dict[Any, int] = defaultdict(count().__next__)
    return np.fromiter(map(numbers.__getitem__, cells.tolist()), np.int32, len(cells))


def _number_text(cells: HostArray) -> HostArray:
    """By a hash of fixed-width strings, which spares making an object of each."""
    letters = np.ascontiguousarray(cells)[:, None].view("u4" if cells.dtype.kind == "U" else "u1")
    multipliers = np.cumprod(np.full(letters.shape[1], 0x9E3779B97F4A7C15, np.uint64))
    hashes = np.einsum("ij,j->i", letters, multipliers)
    codes = np.searchsorted(np.unique(hashes), hashes)
    collides = not np.array_equal(_one_of_each(letters, codes).take(codes, axis=0), letters)
    return _number_objects(cells) if collides else codes


def _one_of_each(cells: HostArray, codes: HostArray) -> HostArray:
    rows = np.empty(codes.max() + 1, np.intp)
    rows[codes] = np.arange(len(codes))
    return cells[rows]


def _in_order(codes: HostArray, distinct: HostArray, name: str) -> Coded:
    """Renumber the labels `distinct[codes]` in sorted order."""
    found = distinct.tolist()
    for code, label in enumerate(found):
        # NaN differs from itself, and pandas' NA does not even give a truth value.
        if label is None or (label == label) not in {True}:
            raise _missing(name, int(np.argmax(codes == code)))
    order = np.arange(len(found))
    with suppress(TypeError):
        order = np.array(sorted(range(len(found)), key=found.__getitem__))
    codes = np.argsort(order).astype(np.int32).take(codes)
    return Coded(codes, distinct[order], np.bincount(codes))


def _missing(name: str, row: int) -> ValueError:
    return ValueError(f"{name} has a missing value at row {row}. Fill it or drop the row.")
