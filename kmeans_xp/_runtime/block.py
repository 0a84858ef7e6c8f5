"""The unit of data that primitives take."""

from typing import NamedTuple

from kmeans_xp._runtime.arrays import Array, ArrayDevice


class Block(NamedTuple):
    values: Array
    """Float rows in any memory layout, finite but for `Metric.missing`. Never written to."""
    weights: Array | None = None
    """One per row, in the device's widest type."""
    start: int = 0
    """The number of its first row in the whole table."""
    table_rows: int = 0
    """The length of the whole table, over which per-row state has to fit the budget."""

    def cut(self, rows: slice) -> "Block":
        weights = None if self.weights is None else self.weights[rows]
        return Block(self.values[rows, :], weights, self.start + rows.start, self.table_rows)

    def take(self, device: ArrayDevice, indices: Array) -> "Block":
        weights = None if self.weights is None else device.take_rows(self.weights, indices)
        return Block(device.take_rows(self.values, indices), weights)
