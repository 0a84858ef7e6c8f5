"""Rows whose blocks are the chunks of a Dask array, and stay on its workers."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from functools import partial, reduce
from operator import itemgetter
from typing import Any, TypeVar
from uuid import uuid4

import numpy as np
from dask.task_spec import Alias, DataNode

from kmeans_xp._blocks.checks import Findings, check_block
from kmeans_xp._blocks.dask_graph import Scheduler, Shares, each
from kmeans_xp._blocks.options import BlockOptions
from kmeans_xp._blocks.rows import Rows
from kmeans_xp._io.dask_table import DaskTable, Outline, da
from kmeans_xp._io.inputs import as_real_array
from kmeans_xp._io.table import Table, split_indices
from kmeans_xp._runtime.arrays import Array, HostArray, to_host
from kmeans_xp._runtime.block import Block
from kmeans_xp._runtime.plan import Plan

R = TypeVar("R")


class DaskRows(Rows):
    """Tasks are pure, so Dask may run one twice, or again after it has lost a worker.

    For many passes a cluster holds the blocks, and spills them as it sees fit. A local scheduler
    holds them if they fit the budget, and otherwise computes them afresh for each pass.
    """

    def __init__(
        self, plan: Plan, table: DaskTable, options: BlockOptions, weights: Array | None = None
    ) -> None:
        self.plan, self._table, self._options = plan, table, options
        self.n_rows, self.n_features = table.shape
        self.dtype, self.weighted = getattr(plan.xp, options.dtype), weights is not None
        self.edges = table.edges()
        self._scheduler = Scheduler(table.values, plan.n_threads)
        # Dask already runs a task on each core, unless there are too few blocks.
        n_threads = 1 if self._scheduler.is_cluster else plan.n_threads // (len(self.edges) - 1)
        self._task_plan = replace(plan, n_threads=max(1, n_threads))
        self._spans = Shares.constants(map(range, self.edges, self.edges[1:]))
        self._chunks = Shares.of_chunks(table.values)
        self._prepare = partial(_prepare, options, table.name)
        self._values = self._each(self._prepare, self._chunks, self._spans)
        self._weights = None if weights is None else self.derive(_widen, self.split(weights))
        self._findings: Findings | None = None

    def _each(self, task: Callable[..., Any], *shares: Shares) -> Shares:
        return each(partial(_with_plan, self._task_plan, task), *shares)

    def _blocks(self) -> Shares:
        if self._options.many_passes:
            self.check()
        values = self._values
        if self._findings is None:
            values = each(itemgetter(0), self._checked(values))
        weights = () if self._weights is None else (self._weights,)
        return each(partial(_block, self.n_rows), values, self._spans, *weights)

    def _checked(self, values: Shares) -> Shares:
        return self._each(partial(_check, self._options, Outline(self._table)), values, self._spans)

    def check(self) -> Findings:
        if self._findings is None:
            if self._options.many_passes:
                self._hold_blocks()
            checks = each(itemgetter(1), self._checked(self._values))
            self._findings = reduce(Findings.join, self._fetch(checks, "check"))
        return self._findings

    def _hold_blocks(self) -> None:
        table, options = self._table, self._options
        size = self.n_rows * self.n_features * np.dtype(options.dtype).itemsize
        if not self._scheduler.is_cluster and size > self.plan.budget // 2:
            return
        unchanged = table.dtype == options.dtype and options.scaling is None
        if table.is_view and unchanged and table.home == self.plan.device:
            # A second key for the same memory would count double towards spilling.
            self._values = self._each(
                self._prepare, self._scheduler.hold(self._chunks), self._spans
            )
        else:
            converted = self._each(partial(self._prepare, by_rows=True), self._chunks, self._spans)
            self._values = self._scheduler.hold(converted.named("block"))
        if self._weights is not None:
            self._weights = self._scheduler.hold(self._weights.named("weights"))

    def _fetch(self, shares: Shares, name: str) -> list[Any]:
        return self._scheduler.run(shares.named(name))[1]

    def _pairs(self, task: Callable[..., tuple[Any, R]], kept: tuple[Any, ...]) -> Shares:
        """For each block, what it keeps, and its result with the twins that ran."""
        copies = (each(deepcopy, shares) for shares in kept)
        return self._each(partial(_noting_twins, task), self._blocks(), *copies).named("update")

    def update(self, task: Callable[..., tuple[Any, R]], *kept: Any) -> tuple[Shares, list[R]]:
        pairs = self._pairs(task, kept)
        held, results = self._scheduler.run(each(itemgetter(1), pairs).named("result"), pairs)
        self.plan.twins_run.update(*(twins for _, twins in results))
        return each(itemgetter(0), held), [result for result, _ in results]

    def fold(
        self, task: Callable[..., tuple[Any, R]], join: Callable[[R, R], R], *kept: Any
    ) -> tuple[Shares, R]:
        if self._scheduler.is_cluster:  # A task that joined pairs would move what they keep.
            held, results = self.update(task, *kept)
            return held, reduce(join, results)
        pairs = self._pairs(task, kept)
        joined = each(itemgetter(1), pairs).folded(partial(_join_noted, join))
        shares = each(itemgetter(0), pairs).named("kept")
        held, ((result, twins),) = self._scheduler.run(joined, shares)
        self.plan.twins_run.update(twins)
        return held, result

    def map(self, task: Callable[..., R], *kept: Any) -> list[R]:
        return self._fetch(self._each(task, self._blocks(), *kept), "map")

    def derive(self, task: Callable[..., Any], *kept: Any) -> Shares:
        return self._each(task, *kept)

    def collect(self, task: Callable[..., Array], *kept: Any) -> Array:
        """The result is lazy. Only the first block is computed now, to learn its type."""
        results = self._each(_send_home, self._each(task, self._blocks(), *kept))
        return self._as_array(results.named("rows"))

    def join(self, kept: Any) -> Array:
        return self._as_array(self._scheduler.hold(self._each(_send_home, kept).named("rows")))

    def _as_array(self, shares: Shares) -> Array:
        """A Dask array with the table's own chunks of rows, empty ones included."""
        (empty,) = self._fetch(each(_no_rows, shares.only([0])), "type")
        name, graph, keys = f"kmeans_xp-{uuid4().hex}", dict(shares.graph), iter(shares.keys)
        for number, length in enumerate(self._table.chunks):
            key = (name, number) + (0,) * (empty.ndim - 1)
            graph[key] = Alias(key, next(keys)) if length else DataNode(key, empty)
        chunks = self._table.chunks, *((length,) for length in empty.shape[1:])
        return da.Array(graph, name, chunks, meta=empty)

    def split(self, per_row: Array) -> Shares:
        chunks = (self._table.chunks, *per_row.shape[1:])
        if isinstance(per_row, da.Array):
            array = per_row.rechunk(chunks, method="tasks")
        else:
            array = da.from_array(to_host(per_row), chunks, name=False)
        return self.derive(_put, Shares.of_chunks(array))

    def take(self, indices: HostArray) -> Block:
        return Block(*self._gather(indices, self._values, *filter(None, [self._weights])))

    def pick(self, kept: Any, indices: HostArray) -> Array:
        return self._gather(indices, kept)[0]

    def _gather(self, indices: HostArray, *kept: Shares) -> list[Array]:
        hits, restore = split_indices(self.edges, indices)
        blocks, rows = zip(*(hits or [(0, indices)]), strict=True)
        shares = (each_kept.only(blocks) for each_kept in kept)
        pieces = self._fetch(self._each(_take, Shares.constants(rows), *shares), "take")
        device = self.plan.device
        joined = [device.xp.concat(parts) for parts in zip(*pieces, strict=True)]
        return joined if restore is None else [device.take_rows(each, restore) for each in joined]


def _with_plan(plan: Plan, task: Callable[..., R], *arguments: Any) -> R:
    # A plan owns its threads, so tasks that run at once must not share one.
    with replace(plan) as own:
        return task(own, *arguments)


def _noting_twins(
    task: Callable[..., tuple[Any, R]], plan: Plan, *arguments: Any
) -> tuple[Any, tuple[R, set[str]]]:
    """A worker has a plan of its own, so it reports which twins it ran."""
    kept, result = task(plan, *arguments)
    return kept, (result, plan.twins_run)


def _join_noted(
    join: Callable[[R, R], R], first: tuple[R, set[str]], second: tuple[R, set[str]]
) -> tuple[R, set[str]]:
    return join(first[0], second[0]), first[1] | second[1]


def _prepare(
    options: BlockOptions, name: str, plan: Plan, chunk: Array, span: range, by_rows: bool = False
) -> Array:
    if chunk.shape[0] != len(span):
        raise ValueError(
            f"The chunk of {name} at row {span.start} has {chunk.shape[0]} rows, where Dask "
            f"expected {len(span)}. If {name} comes out differently each time, persist it first."
        )
    values = as_real_array(chunk, f"The chunk of {name} at row {span.start}")
    return options.prepare(plan, values, by_rows)


def _check(
    options: BlockOptions, table: Table, plan: Plan, values: Array, span: range
) -> tuple[Array, Findings]:
    return values, check_block(plan, table, values, span.start, options)


def _block(n_rows: int, values: Array, span: range, weights: Array | None = None) -> Block:
    return Block(values, weights, span.start, n_rows)


def _take(plan: Plan, rows: HostArray, *arrays: Array) -> list[Array]:
    return [plan.device.take_rows(array, rows) for array in arrays]


def _put(plan: Plan, array: Array) -> Array:
    return plan.device.put(array)


def _widen(plan: Plan, weights: Array) -> Array:
    return plan.device.put(weights, plan.device.wide)


def _send_home(plan: Plan, array: Array) -> Array:
    return plan.home.put(array)


def _no_rows(array: Array) -> Array:
    return deepcopy(array[:0, ...])
