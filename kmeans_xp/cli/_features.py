"""A file's numbers as the library takes them."""

from collections.abc import Callable, Hashable

import numpy as np
from numpy.typing import NDArray

from kmeans_xp._io.table import ArrayTable
from kmeans_xp.cli._roles import Roles
from kmeans_xp.cli._spool import stack
from kmeans_xp.cli._table import Table

Names = tuple[Hashable, ...] | None


class Features(ArrayTable):
    """Some rows of a file. They carry their names, and the library's errors name their lines."""

    def __init__(
        self,
        values: NDArray[np.float64],
        names: Names,
        table: Table,
        file_row: Callable[[int], int],
    ) -> None:
        super().__init__(values, table.name)
        self.names = names
        self._source, self._file_row = table.source, file_row

    def locate(self, row: int, column: int | None = None) -> str:
        in_row = super().locate(row, column).removeprefix(super().locate(row))
        return self._source.place(self._file_row(row)) + in_row


def complete_rows(table: Table, roles: Roles, names: Names) -> Features:
    """The rows with no missing cell. Only they shape the centres."""

    def is_complete(block: NDArray[np.float64]) -> NDArray[np.bool_]:
        return np.asarray(~np.isnan(block).any(axis=1))

    def file_row(row: int) -> int:
        complete = np.concatenate([*map(is_complete, table.blocks(roles.features))])
        return int(np.flatnonzero(complete)[row])

    blocks = table.blocks(roles.features)
    gappiest = min(roles.features, key=lambda column: column.n_numbers)
    if gappiest.n_numbers < table.n_rows:
        blocks = (block[is_complete(block)] for block in blocks)
    values = stack(blocks, (table.n_rows, len(roles.features)))
    if len(values) == 0:
        raise ValueError(
            f"every row has a missing cell, most often in {gappiest.name!r}. "
            "Leave columns out with --ignore."
        )
    return Features(values, names, table, file_row)
