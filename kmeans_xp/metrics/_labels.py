"""Numbers the distinct values among labels of any type."""

from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from kmeans_xp._backend.arrays import Array, HostArray, Place, is_array, to_host, without_gradient


class Coded(NamedTuple):
    codes: Array
    """Each label's position in `distinct`, as int32, where the labels were."""
    distinct: HostArray
    """In sorted order, if they have one."""
    counts: HostArray


def encode(labels: Any, name: str = "labels") -> Coded:
    values = _as_vector(labels, name)
    if isinstance(values, np.ndarray) and values.dtype.kind not in "biuf":
        return _encode_objects(values, name)
    with Place.of(values).active():
        return _encode_numbers(values, name)


def _encode_numbers(values: Array, name: str) -> Coded:
    place = Place.of(values)
    xp = place.xp
    distinct, counts = map(to_host, xp.unique_counts(values))
    if np.any(distinct != distinct):
        raise _missing(name, int(xp.argmax(xp.astype(xp.isnan(values), xp.int8))))
    order = np.argsort(distinct)
    distinct, counts = distinct[order], counts[order].astype(np.int64)
    if not np.array_equal(distinct, np.arange(len(distinct))):
        if distinct.dtype.kind == "b":
            values = ~values
        else:
            values = xp.searchsorted(place.put(distinct), values)
    return Coded(place.put(values, xp.int32), distinct, counts)


def _as_vector(labels: Any, name: str) -> Array:
    if isinstance(labels, np.ma.MaskedArray) and np.ma.is_masked(labels):
        raise _missing(name, int(np.argmax(labels.mask)))
    if is_array(labels) and not isinstance(labels, np.ndarray):
        values = without_gradient(labels)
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


def _encode_objects(values: HostArray, name: str) -> Coded:
    cells = values.tolist()
    found = list(dict.fromkeys(cells))
    for label in found:
        # NaN differs from itself, and pandas' NA does not even give a truth value.
        if label is None or (label == label) not in {True}:
            raise _missing(name, next(row for row, cell in enumerate(cells) if cell is label))
    with suppress(TypeError):
        found = sorted(found)
    numbers = {label: number for number, label in enumerate(found)}
    codes = np.fromiter(map(numbers.__getitem__, cells), np.int32, len(cells))
    example = np.empty(len(found), np.intp)
    example[codes] = np.arange(len(codes))
    return Coded(codes, values[example], np.bincount(codes))


def _missing(name: str, row: int) -> ValueError:
    return ValueError(f"{name} has a missing value at row {row}. Fill it or drop the row.")
