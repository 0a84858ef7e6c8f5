"""Dask arrays and data frames as tables."""

from itertools import accumulate
from typing import Any

import numpy as np

from kmeans_xp._extras import require
from kmeans_xp._io.table import Table
from kmeans_xp._runtime.arrays import Array, HostArray

da = require("dask.array", "dask")

# Kernels number the rows of a block in 32 bits.
_MOST_CHUNK_ROWS = 2**31 - 1


class Outline(Table):
    """What error messages need to know about a table: small enough to send with every task."""

    def __init__(self, table: Table) -> None:
        self.name, self.shape, self.names = table.name, table.shape, table.names

    def read(self, start: int, stop: int) -> Array:
        raise TypeError("An outline has no rows.")

    def take(self, indices: HostArray) -> Array:
        raise TypeError("An outline has no rows.")


class DaskTable(Table):
    values: Any
    """A Dask array whose chunks are whole rows, in known numbers."""

    def __init__(self, data: Any, name: str, empty: Table) -> None:
        """`empty` is the table of a chunk with no rows."""
        self.name, self._given = name, data
        if not isinstance(data, da.Array):
            data = data.map_partitions(_numbers, name, meta=np.empty((0, 0), empty.dtype))
            data = da.Array(
                data.dask, data.name, (data.chunks[0], empty.shape[1:]), meta=data._meta
            )
        self.names, self.dtype, self.home = empty.names, empty.dtype, empty.home
        self.is_view = empty.is_view
        self.values = with_known_chunks(data).rechunk({1: -1}, method="tasks")
        self.shape = (int(self.values.shape[0]), int(self.values.shape[1]))
        self.chunks: tuple[int, ...] = tuple(map(int, self.values.chunks[0]))
        if max(self.chunks) > _MOST_CHUNK_ROWS:
            raise ValueError(f"{name} has a chunk of over {_MOST_CHUNK_ROWS:,} rows. Rechunk it.")

    def read(self, start: int, stop: int) -> Array:
        return self.values[start:stop].compute()

    def take(self, indices: HostArray) -> Array:
        return self.values[indices].compute()

    def edges(self, most_rows: int = 0) -> list[int]:
        """A block is a chunk, of whatever size the user chose."""
        return [0, *accumulate(filter(None, self.chunks))]

    def as_given(self) -> object:
        return self._given


def with_known_chunks(data: Any) -> Any:
    """A Dask array or series as an array, after a pass to count its chunks if need be."""
    if not isinstance(data, da.Array):
        data = data.astype("float64").to_dask_array()
    # Counting changes the array that it is called on.
    return data.copy().compute_chunk_sizes() if np.isnan(data.shape).any() else data


def _frame_table(frame: Any, name: str) -> Table:
    from kmeans_xp._io.frames import frame_table

    table = frame_table(frame, name)
    if table is None:
        raise TypeError(f"{name} has partitions of the unsupported type {type(frame).__name__}.")
    return table


def _numbers(partition: Any, name: str) -> Array:
    table = _frame_table(partition, name)
    return table.read(0, table.shape[0])
