"""Storage that moves to a temporary file once it outgrows its share of memory."""

import tempfile
from collections.abc import Iterable
from contextlib import closing
from itertools import accumulate, chain
from typing import Any

import numpy as np
import pyarrow as pa

from kmeans_xp._runtime.arrays import HostArray
from kmeans_xp._runtime.memory import batches
from kmeans_xp._runtime.threads import Workers, default_thread_count

MEMORY_BYTES = 256 << 20
_CACHED_CELLS = 2**14  # Columns become rows soonest in pieces that stay in the cache.


def spool(arriving: Iterable[Any]) -> list[Any]:
    """Keep Arrow record batches for reading again. Those past the limit are mapped from disk."""
    kept: list[Any] = []
    size = 0
    arriving = iter(arriving)
    for batch in arriving:
        size += batch.nbytes
        if size > MEMORY_BYTES:
            with tempfile.TemporaryFile() as file:
                with pa.ipc.new_stream(file, batch.schema) as writer:
                    for later in chain([batch], arriving):
                        writer.write_batch(later)
                file.flush()
                return kept + list(pa.ipc.open_stream(pa.py_buffer(np.memmap(file, mode="r"))))
        kept.append(batch)
    return kept


def stack(blocks: Iterable[HostArray], shape: tuple[int, int], dtype: str) -> HostArray:
    """Join blocks of rows: in memory if they are small, and else in a memory map."""
    if np.dtype(dtype).itemsize * shape[0] * shape[1] <= MEMORY_BYTES:
        rows, held = np.empty(shape, dtype), list(blocks)
        starts = [0, *accumulate(map(len, held))]

        def copy(number: int) -> None:
            block, target = held[number], rows[starts[number] :]
            for some in batches(len(block), max(64, _CACHED_CELLS // shape[1])):
                target[some] = block[some]

        with closing(Workers(default_thread_count())) as workers:
            list(workers.map(copy, range(len(held)), len(held)))
        return rows
    with tempfile.TemporaryFile() as file:
        for block in blocks:
            file.write(np.ascontiguousarray(block, dtype).data)
        file.flush()
        return np.memmap(file, dtype, "r", shape=shape)
