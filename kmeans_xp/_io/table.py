"""A user's input, checked for shape and type but not yet read."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from kmeans_xp._runtime.arrays import HOST, Array, ArrayDevice, HostArray


class Table(ABC):
    """Rows of real numbers, which can be read in any order and any number of times."""

    shape: tuple[int, int]
    dtype: str
    """"float32" or "float64": the type of centres and distances."""
    names: tuple[Hashable, ...] | None = None
    home: ArrayDevice = HOST
    name: str = "X"
    """What error messages call it."""
    is_view: bool = False
    """Whether `read` gives `dtype` without copying."""

    @abstractmethod
    def read(self, start: int, stop: int) -> Array:
        """These rows, in any real type and layout."""

    @abstractmethod
    def take(self, indices: HostArray) -> Array:
        """Like `read`, for rows in any order."""

    def read_spans(self, spans: Sequence[tuple[int, int]]) -> Iterator[Array]:
        return (self.read(start, stop) for start, stop in spans)

    def edges(self, most_rows: int) -> list[int]:
        """Where blocks start, and the last one ends. No block is empty."""
        return [*range(0, self.shape[0], most_rows), self.shape[0]]

    def budget_left(self, budget: int) -> int:
        """The bytes of working memory that the table's reader leaves for rows."""
        return budget

    def locate(self, row: int, column: int | None = None) -> str:
        """A row or cell, in words."""
        if column is None:
            return f"row {row}"
        return f"row {row}, column {column if self.names is None else self.names[column]!r}"

    def as_given(self) -> object:
        """What a user's `init` function receives."""
        return self.read(0, self.shape[0])

    def __repr__(self) -> str:
        return f"<scan of {self.name}: {self.shape[0]:,} x {self.shape[1]} {self.dtype}>"


class ArrayTable(Table):
    """A two-dimensional array of real numbers, of any library, or a memory map."""

    def __init__(self, values: Array, name: str = "X") -> None:
        self.values, self.name = values, name
        self.shape, self.home = (values.shape[0], values.shape[1]), ArrayDevice.of(values)
        self.dtype = self.home.float_name(values)
        self.is_view = self.home.is_ready(values, getattr(self.home.xp, self.dtype), by_rows=False)

    def read(self, start: int, stop: int) -> Array:
        whole = stop - start == self.shape[0]
        return self.home.portable(self.values if whole else self.values[start:stop, :], self.dtype)

    def take(self, indices: HostArray) -> Array:
        return self.home.portable(self.home.take_rows(self.values, indices), self.dtype)


def refuse_columns(name: str, types: Mapping[Any, object], advice: str = "") -> None:
    """Raise for the columns in `types`, which do not hold numbers."""
    if types:
        listed = ", ".join(f"{column!r} ({kind})" for column, kind in list(types.items())[:10])
        raise ValueError(
            f"{name} has columns that are not numeric: {listed}. Pass only the numeric columns, "
            "or encode a category as columns of 0 and 1, as pandas.get_dummies does. "
            f"kmeans_xp.explain takes categories as they are. {advice}".strip()
        )


def split_indices(
    edges: Sequence[int], indices: HostArray
) -> tuple[list[tuple[int, HostArray]], HostArray | None]:
    """The number of each block that `indices` hit, with its rows; and what restores their order."""
    rows, restore = indices, None
    if (indices[:-1] > indices[1:]).any():
        order, restore = np.argsort(indices), np.empty(len(indices), np.int64)
        rows, restore[order] = indices[order], np.arange(len(indices))
    cuts = np.searchsorted(rows, edges)
    hit = np.flatnonzero(np.diff(cuts)).tolist()
    return [(block, rows[cuts[block] : cuts[block + 1]] - edges[block]) for block in hit], restore
