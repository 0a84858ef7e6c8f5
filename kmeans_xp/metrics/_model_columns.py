"""Picks a model's columns out of a table that may hold others too."""

from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from kmeans_xp._estimators.file_columns import source_columns
from kmeans_xp._estimators.model import Model
from kmeans_xp._io.inputs import as_table
from kmeans_xp._io.sparse import SparseTable
from kmeans_xp._io.table import Table
from kmeans_xp._runtime.arrays import Array, ArrayDevice, HostArray


def model_columns(model: Model, X: Any) -> Table:
    """By name. Where either has no names, all of `X`."""
    X, names = model._read(X), model.column_names_
    held = column_names(X)
    if names is None and len(held or ()) > model.n_features_in_:
        raise ValueError(
            f"The model was fitted on {model.n_features_in_} columns with no names, so they cannot "
            "be picked out of X. Pass only those columns, or fit the model on a data frame."
        )
    if names is None or held is None or tuple(held) == names:
        return as_table(X)
    wanted, known = source_columns(names, held), set(held)
    if lacking := [name for name in wanted if name not in known]:
        listed = ", ".join(map(repr, lacking[:10]))
        raise ValueError(f"X lacks columns that the model was fitted on: {listed}.")
    if isinstance(X, Table):
        return SomeColumns(X, wanted)
    return as_table(X.select(wanted) if hasattr(type(X), "select") else X[wanted])


def refuse_sparse(table: Table, call: str) -> None:
    if isinstance(table, SparseTable):
        raise TypeError(
            f"{call} not take sparse input. Pass X.toarray(), or that of a sample of the rows."
        )


def other_columns(model: Model, held: Sequence[Any]) -> list[Any]:
    """Those of `held` that the model does not use."""
    used = set(held if model.column_names_ is None else source_columns(model.column_names_, held))
    return [name for name in held if name not in used]


def column_names(X: Any) -> list[Any] | None:
    if isinstance(X, Table):
        return None if X.names is None else list(X.names)
    # An Arrow table's `columns` are the cells themselves.
    found = (name for name in ("column_names", "columns") if hasattr(type(X), name))
    return next((list(getattr(X, name)) for name in found), None)


class SomeColumns(Table):
    """Named columns of a table that is already open."""

    def __init__(self, table: Table, names: Sequence[Hashable]) -> None:
        positions = {name: position for position, name in enumerate(table.names or ())}
        self._table, self._positions = table, [positions[name] for name in names]
        self.name, self.home, self.dtype = table.name, table.home, table.dtype
        self.names, self.shape = tuple(names), (table.shape[0], len(names))

    def read(self, start: int, stop: int) -> Array:
        return self._narrowed(self._table.read(start, stop))

    def take(self, indices: HostArray) -> Array:
        return self._narrowed(self._table.take(indices))

    def read_spans(self, spans: Sequence[tuple[int, int]]) -> Iterator[Array]:
        return map(self._narrowed, self._table.read_spans(spans))

    def edges(self, most_rows: int) -> list[int]:
        return self._table.edges(max(1, most_rows * self.shape[1] // self._table.shape[1]))

    def _narrowed(self, values: Array) -> Array:
        device = ArrayDevice.of(values)
        return device.xp.take(values, device.put(np.array(self._positions)), axis=1)
