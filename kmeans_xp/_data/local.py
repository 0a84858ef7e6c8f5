"""Rows that this process reads itself."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np

from kmeans_xp._backend.arrays import Array, HostArray
from kmeans_xp._backend.block import Block
from kmeans_xp._backend.plan import Plan
from kmeans_xp._data.checks import check_values
from kmeans_xp._data.rows import Kept, Rows, Scaling
from kmeans_xp._data.table import ArrayTable, Table

R = TypeVar("R")

# Keeps row numbers within 32 bits, and per-block temporaries small.
_MOST_BLOCK_ROWS = 2**22


@dataclass(frozen=True)
class Reading:
    """How a table's rows become blocks."""

    dtype: str
    scaling: Scaling | None = None
    directions: bool = False
    """Whether every row must have a direction, as the cosine metric needs."""
    many_passes: bool = False
    """Whether it pays to hold on to converted blocks."""

    def prepare(self, plan: Plan, raw: Array, by_rows: bool = False) -> Array:
        """Convert raw rows. With `by_rows`, lay them out row after row if that is quicker."""
        place = plan.place
        dtype, raw = getattr(plan.xp, self.dtype), place.put(raw)
        if self.scaling is None and place.is_ready(raw, dtype, by_rows):
            return raw
        scaling = self.scaling

        def convert(rows: Array) -> Array:
            return rows if scaling is None else scaling.apply(plan, rows)

        return plan.rewrite(raw, dtype, convert)


class LocalRows(Rows):
    """Blocks are views of the table where possible, and otherwise converted as they are needed."""

    def __init__(
        self, plan: Plan, table: Table, reading: Reading, weights: Array | None = None
    ) -> None:
        self.plan, self._table, self._reading = plan, table, reading
        self.n_rows, self.n_features = table.shape
        self.dtype, self.weighted = getattr(plan.xp, reading.dtype), weights is not None
        self._weights = None if weights is None else plan.place.put(weights, plan.place.wide)
        row_bytes = self.n_features * np.dtype(reading.dtype).itemsize
        self._fits = reading.many_passes and self.n_rows * row_bytes <= plan.budget // 2
        same_memory = table.home == plan.place or (table.home.on_host and plan.place.on_host)
        unchanged = table.dtype == reading.dtype and reading.scaling is None
        self._views = table.is_view and same_memory and unchanged
        # A block that is converted may exist twice over, before and after.
        block_bytes = plan.budget // 4 if self._fits else plan.block_bytes
        most_rows = _MOST_BLOCK_ROWS if self._views else max(1, block_bytes // row_bytes)
        self.edges = table.edges(min(most_rows, _MOST_BLOCK_ROWS))
        self._held: dict[int, Block] = {}
        self._largest: dict[int, float] = {}

    @staticmethod
    def of_block(plan: Plan, block: Block) -> "LocalRows":
        """Rows that were taken from other rows, and so need no checks."""
        table = ArrayTable(block.values)
        rows = LocalRows(plan, table, Reading(table.dtype), block.weights)
        rows._largest = dict.fromkeys(rows.edges[:-1], 1.0)
        return rows

    def _blocks(self) -> Iterator[Block]:
        spans = list(pairwise(self.edges))
        unread = self._table.read_spans([span for span in spans if span[0] not in self._held])
        for start, stop in spans:
            yield self._held.get(start) or self._load(next(unread), start, stop)

    def _load(self, raw: Array, start: int, stop: int) -> Block:
        reading = self._reading
        values = reading.prepare(self.plan, raw, by_rows=self._fits)
        if start not in self._largest:
            self._largest[start] = check_values(
                self.plan, self._table, values, start, reading.dtype, reading.directions
            )
        weights = None if self._weights is None else self._weights[start:stop]
        block = Block(values, weights, start, self.n_rows)
        if self._fits or self._views:
            self._held[start] = block
        return block

    def _run(self, task: Callable[..., R], kept: tuple[Kept, ...]) -> Iterator[R]:
        return (task(self.plan, *each) for each in zip(self._blocks(), *kept, strict=True))

    def update(self, task: Callable[..., tuple[Any, R]], *kept: Kept) -> tuple[Kept, list[R]]:
        results = list(self._run(task, kept))
        return [result[0] for result in results], [result[1] for result in results]

    def derive(self, task: Callable[..., Any], *kept: Kept) -> Kept:
        return [task(self.plan, *shares) for shares in zip(*kept, strict=True)]

    def collect(self, task: Callable[..., Array], *kept: Kept) -> Array:
        return self.join(self._run(task, kept))

    def join(self, kept: Kept) -> Array:
        return self.plan.home.join(map(self.plan.home.put, kept), self.n_rows)

    def split(self, per_row: Array) -> Kept:
        return [self.plan.place.put(per_row[start:stop]) for start, stop in pairwise(self.edges)]

    def take(self, indices: HostArray) -> Block:
        place = self.plan.place
        if len(self._held) == len(self.edges) - 1:
            values = self.pick([self._held[start].values for start in self.edges[:-1]], indices)
        else:
            values = self._reading.prepare(self.plan, self._table.take(indices), by_rows=True)
        weights = None if self._weights is None else place.take_rows(self._weights, indices)
        return Block(values, weights)

    def pick(self, kept: Kept, indices: HostArray) -> Array:
        place = self.plan.place
        if len(kept) == 1:
            return place.take_rows(kept[0], indices)
        owners = np.searchsorted(self.edges, indices, side="right") - 1
        pieces = [
            place.take_rows(kept[owner], indices[owners == owner] - self.edges[owner])
            for owner in np.unique(owners)
        ]
        positions = np.argsort(np.argsort(owners, stable=True))
        return place.take_rows(self.plan.xp.concat(pieces), positions)

    def largest_magnitude(self) -> float:
        if len(self._largest) < len(self.edges) - 1:
            self.map(lambda plan, block: None)
        return max(self._largest.values())
