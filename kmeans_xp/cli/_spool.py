"""Storage that moves to a temporary file once it outgrows its share of memory."""

import tempfile
from collections.abc import Iterable
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

MEMORY_BYTES = 256 << 20


def spool(batches: Iterable[Any]) -> list[Any]:
    """Keep Arrow record batches for reading again. Those past the limit are mapped from disk."""
    kept: list[Any] = []
    size = 0
    batches = iter(batches)
    for batch in batches:
        size += batch.nbytes
        if size > MEMORY_BYTES:
            with tempfile.TemporaryFile() as file:
                with pa.ipc.new_stream(file, batch.schema) as writer:
                    for later in chain([batch], batches):
                        writer.write_batch(later)
                file.flush()
                return kept + list(pa.ipc.open_stream(pa.py_buffer(np.memmap(file, mode="r"))))
        kept.append(batch)
    return kept


def stack(blocks: Iterable[NDArray[np.float64]], shape: tuple[int, int]) -> NDArray[np.float64]:
    """Join blocks of at most `shape` in all: in memory if that is small, else in a memory map."""
    if 8 * shape[0] * shape[1] <= MEMORY_BYTES:
        rows, filled = np.empty(shape), 0
        for block in blocks:
            rows[filled : filled + len(block)] = block
            filled += len(block)
        return rows[:filled]
    with tempfile.TemporaryFile() as file:
        size = sum(file.write(np.ascontiguousarray(block).data) for block in blocks if len(block))
        file.flush()
        if size == 0:
            return np.empty((0, shape[1]))
        return np.memmap(file, np.float64, "r").reshape(-1, shape[1])
