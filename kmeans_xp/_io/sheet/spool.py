"""Storage that moves to a temporary file once it outgrows its share of memory."""

import tempfile
from collections.abc import Iterable
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from kmeans_xp._runtime.arrays import HostArray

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


def stack(blocks: Iterable[HostArray], shape: tuple[int, int], dtype: str) -> HostArray:
    """Join blocks of rows: in memory if they are small, and else in a memory map."""
    if np.dtype(dtype).itemsize * shape[0] * shape[1] <= MEMORY_BYTES:
        return np.concatenate(list(blocks), out=np.empty(shape, dtype))
    with tempfile.TemporaryFile() as file:
        for block in blocks:
            file.write(np.ascontiguousarray(block, dtype).data)
        file.flush()
        return np.memmap(file, dtype, "r", shape=shape)
