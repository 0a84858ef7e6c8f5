"""Dask arrays and data frames as tables."""

import warnings
from collections.abc import Hashable
from functools import partial
from itertools import accumulate
from typing import Any
from uuid import uuid4

import numpy as np
from dask.base import get_scheduler
from dask.optimization import cull
from dask.task_spec import DataNode, Task, TaskRef

from kmeans_xp._extras import require
from kmeans_xp._io.table import Table
from kmeans_xp._runtime.arrays import Array, HostArray
from kmeans_xp._runtime.plan import working_bytes

da = require("dask.array", "dask")

# Kernels number the rows of a block in 32 bits.
_MOST_CHUNK_ROWS = 2**31 - 1
_SAMPLE_ROWS = 100


class Outline(Table):
    """What error messages need to know about a table: small enough to send with every task."""

    def __init__(self, table: Table) -> None:
        self.name, self.shape, self.names = table.name, table.shape, table.names
        self.dtype = table.dtype

    def read(self, start: int, stop: int) -> Array:
        raise TypeError("An outline has no rows.")

    def take(self, indices: HostArray) -> Array:
        raise TypeError("An outline has no rows.")


class DaskTable(Table):
    values: Any
    """A Dask array whose chunks are whole rows, in known numbers."""

    def __init__(self, data: Any, name: str, empty: Table | None) -> None:
        """`empty` is the table of an array's chunk with no rows, or None for a frame."""
        self.name, self._given = name, data
        if empty is None:
            data, empty = _frame_as_array(data, name)
        self.names, self.dtype, self.home = empty.names, empty.dtype, empty.home
        self.is_view = empty.is_view and isinstance(self._given, da.Array)
        self.values = with_known_chunks(data)
        if self.values.numblocks[1] > 1:
            self.values = self.values.rechunk({1: -1}, method="tasks")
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


def _frame_as_array(frame: Any, name: str) -> tuple[Any, Table]:
    """The array of a frame's numbers, and the table of a few of its rows."""
    from kmeans_xp._io.frames import vector_widths

    sample, widths = frame._meta, {}
    if any(kind.kind == "O" for kind in sample.dtypes):  # Only rows show what objects are.
        heads = (part.dropna().head(_SAMPLE_ROWS) for part in frame.partitions)
        with warnings.catch_warnings(action="ignore"):  # About partitions with fewer rows.
            sample = next(filter(len, heads), sample)
        widths = vector_widths(sample, name)
    try:
        table = _frame_table(sample, name, widths)
    except ValueError as error:
        if not any(
            isinstance(cell, str) and cell[:1] == "[" for cell in sample[:1].to_numpy().flat
        ):
            raise
        setting = 'dask.config.set({"dataframe.convert-string": False})'
        raise ValueError(f"{error} Dask turns lists into text unless {setting}.") from None
    frame, prefix = frame.optimize(), f"kmeans_xp_numbers-{uuid4().hex}"
    graph, keys = dict(frame.dask), [(prefix, number, 0) for number in range(frame.npartitions)]
    for key, partition in zip(keys, frame.__dask_keys__(), strict=True):
        convert = partial(
            _numbers, f"partition {key[1]} of {name}", widths, table.shape[1], table.dtype
        )
        graph[key] = Task(key, convert, TaskRef(partition))
    compute = get_scheduler(collections=[frame])
    is_cluster = hasattr(getattr(compute, "__self__", None), "gather")
    lengths: Any = (np.nan,) * len(keys) if is_cluster else _count_rows(graph, keys, compute)
    chunks = (lengths, table.shape[1:])
    return da.Array(cull(graph, keys)[0], prefix, chunks, meta=np.empty((0, 0), table.dtype)), table


def _count_rows(graph: dict[Any, Any], keys: list[Any], compute: Any) -> tuple[int, ...]:
    """Counting computes every chunk, so those that fit stay in `graph` as values."""
    count = partial(_length_and_chunk, working_bytes() / 2 / len(keys))
    tasks = [Task((f"count-{key[0]}", key[1]), count, TaskRef(key)) for key in keys]
    found = compute(graph | {task.key: task for task in tasks}, [task.key for task in tasks])
    for key, (_, chunk) in zip(keys, found, strict=True):
        if chunk is not None:
            graph[key] = DataNode(key, chunk)
    return tuple(length for length, _ in found)


def _length_and_chunk(most_bytes: float, chunk: Array) -> tuple[int, Array | None]:
    return len(chunk), chunk if chunk.nbytes < most_bytes else None


def _frame_table(frame: Any, name: str, widths: dict[Hashable, int]) -> Table:
    from kmeans_xp._io.frames import frame_table

    table = frame_table(frame, name, widths)
    if table is None:
        raise TypeError(f"{name} has partitions of the unsupported type {type(frame).__name__}.")
    return table


def _numbers(
    name: str, widths: dict[Hashable, int], n_columns: int, dtype: str, partition: Any
) -> Array:
    if widths and len(partition) == 0:
        return np.empty((0, n_columns), dtype)
    table = _frame_table(partition, name, widths)
    if table.shape[1] != n_columns:
        raise ValueError(f"The vectors in {name} do not have the length of the first ones.")
    return table.read(0, table.shape[0]).astype(dtype, copy=False)
