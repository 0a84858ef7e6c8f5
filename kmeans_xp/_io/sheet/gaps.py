"""Rows with missing cells, for a model that cannot measure them as they are."""

from collections.abc import Iterator

import numpy as np

from kmeans_xp._io.sheet.features import Features
from kmeans_xp._io.sheet.spool import stack
from kmeans_xp._io.source import BATCH_CELLS
from kmeans_xp._runtime.arrays import HostArray
from kmeans_xp._runtime.memory import batches, how_many


def count_gaps(table: Features) -> HostArray:
    """The number of missing cells in each row."""
    counts = (np.count_nonzero(np.isnan(block), axis=1) for _, block in _blocks(table))
    return np.concatenate(list(counts), dtype=np.int32)


def without_gaps(table: Features, chosen: HostArray, fill: HostArray | float = 0.0) -> Features:
    """The rows that the mask `chosen` marks, with `fill` in their missing cells."""
    filled = (
        np.where(np.isnan(block), fill, block)[chosen[rows]] for rows, block in _blocks(table)
    )
    shape = (int(chosen.sum()), table.shape[1])
    return table.part(stack(filled, shape, table.dtype), np.flatnonzero(chosen))


def _blocks(table: Features) -> Iterator[tuple[slice, HostArray]]:
    spans = batches(table.shape[0], how_many(BATCH_CELLS, table.shape[1]))
    return ((rows, table.values[rows]) for rows in spans)
