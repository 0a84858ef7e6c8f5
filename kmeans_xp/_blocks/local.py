"""Rows that this process reads itself."""

from collections.abc import Callable, Iterator
from functools import reduce
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np

from kmeans_xp._blocks.checks import Findings, check_block
from kmeans_xp._blocks.options import BlockOptions
from kmeans_xp._blocks.rows import PerBlock, Rows
from kmeans_xp._io.table import ArrayTable, Table, split_indices
from kmeans_xp._runtime.arrays import Array, ArrayDevice, HostArray
from kmeans_xp._runtime.block import Block
from kmeans_xp._runtime.plan import Plan
from kmeans_xp._runtime.sparse import SparseValues

R = TypeVar("R")

# Keeps row numbers within 32 bits, and per-block temporaries small.
MOST_BLOCK_ROWS = 2**22


class LocalRows(Rows):
    """Blocks are views of the table where possible, and otherwise converted as they are needed."""

    def __init__(
        self, plan: Plan, table: Table, options: BlockOptions, weights: Array | None = None
    ) -> None:
        self.plan, self._table, self._options = plan, table, options
        self.n_rows, self.n_features = table.shape
        self.dtype, self.weighted = getattr(plan.xp, options.dtype), weights is not None
        self._weights = weights
        if isinstance(table, ArrayTable) and isinstance(table.values, SparseValues):
            self.sparse = table.values
        self._row_bytes = self.values_per_row * np.dtype(options.dtype).itemsize
        self._fits = options.many_passes and self.n_rows * self._row_bytes <= plan.budget // 2
        same_memory = table.home == plan.device or (table.home.on_host and plan.device.on_host)
        unchanged = table.dtype == options.dtype and options.scaling is None
        self._views = table.is_view and same_memory and unchanged
        self.edges = table.edges(self._block_rows())
        self._held: dict[int, Block] = {}
        self._n_checked, self._findings = 0, Findings()

    @staticmethod
    def of_block(plan: Plan, block: Block) -> "LocalRows":
        """Rows that were taken from other rows, and so need no checks."""
        table = ArrayTable(block.values)
        rows = LocalRows(plan, table, BlockOptions(table.dtype), block.weights)
        rows._n_checked = rows.n_rows
        return rows

    def _block_rows(self) -> int:
        if self._views:
            return MOST_BLOCK_ROWS
        # A block that is converted may exist twice over, before and after.
        block_bytes = self.plan.budget // 4 if self._fits else self.plan.block_bytes
        return min(max(1, block_bytes // self._row_bytes), MOST_BLOCK_ROWS)

    def _stays(self, stop: int) -> bool:
        """Whether to hold on to the block that ends at this row."""
        return self._fits or self._views

    def _read(self, spans: list[tuple[int, int]]) -> Iterator[Array]:
        return self._table.read_spans(spans)

    @property
    def _all_held(self) -> bool:
        return len(self._held) == len(self.edges) - 1

    def _blocks(self, edges: list[int]) -> Iterator[Block]:
        spans = list(pairwise(edges))
        unread = self._read([span for span in spans if span[0] not in self._held])
        for start, stop in spans:
            yield self._held.get(start) or self._load(next(unread), start, stop)

    def _load(self, raw: Array, start: int, stop: int) -> Block:
        options, device = self._options, self.plan.device
        values = options.prepare(self.plan, raw, by_rows=self._fits)
        if stop > self._n_checked and not options.tasks_check:
            found = check_block(self.plan, self._table, values, start, options)
            self._n_checked, self._findings = stop, self._findings.join(found)
        weights = self._weights
        if weights is not None:
            weights = device.put(weights[start:stop], device.wide)
        block = Block(values, weights, start, self.n_rows)
        if self._stays(stop):
            self._held[start] = block
        return block

    def _run(self, task: Callable[..., R], kept: tuple[PerBlock[Any], ...]) -> Iterator[R]:
        blocks = self._held.values() if self._all_held else self._blocks(self.edges)
        return (task(self.plan, *each) for each in zip(blocks, *kept, strict=True))

    def update(
        self, task: Callable[..., tuple[Any, R]], *kept: PerBlock[Any]
    ) -> tuple[PerBlock[Any], list[R]]:
        shares: list[Any] = []
        return shares, list(self._results(task, kept, shares))

    def fold(
        self, task: Callable[..., tuple[Any, R]], join: Callable[[R, R], R], *kept: PerBlock[Any]
    ) -> tuple[PerBlock[Any], R]:
        shares: list[Any] = []
        return shares, reduce(join, self._results(task, kept, shares))

    def _results(
        self, task: Callable[..., tuple[Any, R]], kept: tuple[PerBlock[Any], ...], shares: list[Any]
    ) -> Iterator[R]:
        """Each block's result. What it keeps is added to `shares`."""
        for share, result in self._run(task, kept):
            shares.append(share)
            yield result

    def derive(self, task: Callable[..., Any], *kept: PerBlock[Any]) -> PerBlock[Any]:
        return [task(self.plan, *shares) for shares in zip(*kept, strict=True)]

    def collect(self, task: Callable[..., Array], *kept: PerBlock[Any]) -> Array:
        return self.join(self._run(task, kept))

    def join(self, kept: PerBlock[Any]) -> Array:
        return self.plan.home.join(map(self.plan.home.put, kept), self.n_rows)

    def split(self, per_row: Array) -> PerBlock[Any]:
        return [self.plan.device.put(per_row[start:stop]) for start, stop in pairwise(self.edges)]

    def take(self, indices: HostArray) -> Block:
        device = self.plan.device
        if self._is_whole_view(indices):
            return self._held[0]
        if self._all_held:
            values = self.pick([self._held[start].values for start in self.edges[:-1]], indices)
        else:
            with self._table.home.active():
                raw = self._table.take(indices)
            values = self._options.prepare(self.plan, raw, by_rows=True)
        weights = self._weights
        if weights is not None:
            weights = device.put(ArrayDevice.of(weights).take_rows(weights, indices), device.wide)
        return Block(values, weights)

    def whole(self) -> Block:
        if len(self.edges) > 2:
            return super().whole()
        blocks: list[Block] = self.map(lambda plan, block: block)
        return blocks[0]

    def _is_whole_view(self, indices: HostArray) -> bool:
        """Whether `indices` ask for all of a table that is one block, and too large to copy."""
        is_one_view = len(self.edges) == 2 and self._all_held and not self._fits
        return is_one_view and len(indices) == self.n_rows and bool(np.all(np.diff(indices) == 1))

    def _pick_from(self, share: Array, indices: HostArray) -> Array:
        return self.plan.device.take_rows(share, indices)

    def pick(self, kept: PerBlock[Any], indices: HostArray) -> Array:
        if len(kept) == 1:
            return self._pick_from(kept[0], indices)
        hits, restore = split_indices(self.edges, indices)
        picked = self.plan.xp.concat([self._pick_from(kept[block], rows) for block, rows in hits])
        return picked if restore is None else self.plan.device.take_rows(picked, restore)

    def check(self) -> Findings:
        if self._n_checked < self.n_rows:
            list(self._run(lambda plan, block: None, ()))
        return self._findings
