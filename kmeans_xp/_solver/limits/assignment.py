"""The cheapest assignment within size limits.

Each cluster has a price, and a row goes where its cost plus the price is least. The prices carry
over from step to step, so that sizes are nearly right at once and only rows near a boundary are
contested. A flow among those settles the rest exactly.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np

from kmeans_xp._blocks.local import LocalRows
from kmeans_xp._blocks.rows import PerBlock, Rows
from kmeans_xp._kernels.limits.flow import cheapest_flow, quotas_at
from kmeans_xp._kernels.limits.options import Options, list_options, weighted_costs
from kmeans_xp._kernels.portable.assignment import Assignment, Centers, Changes, nearest, relabelled
from kmeans_xp._kernels.portable.distances import distances
from kmeans_xp._kernels.portable.magnitude import blank_rows
from kmeans_xp._kernels.portable.sums import own_costs
from kmeans_xp._runtime.arrays import HOST, Array, HostArray, to_host
from kmeans_xp._runtime.block import Block
from kmeans_xp._runtime.memory import batches, floats, how_many
from kmeans_xp._runtime.metric import Metric
from kmeans_xp._runtime.plan import Plan
from kmeans_xp._solver.limits.sizes import SizeLimits
from kmeans_xp._solver.sampling import stratified

R = TypeVar("R")

# Options listed for each row that is expected to move. Paths have several steps, and prices move
# further at some boundaries than at others; too few options cost another pass.
_OPTIONS_PER_PATH = 16
# Up to one option for this many rows costs little beside the pass that lists them.
_ROWS_PER_OPTION = 8
_OPTION_BYTES = 128
# A chunk takes an eighth of the budget at most. Floors of more pairs would outweigh its distances.
_CHUNKS_AT_ONCE, _MOST_OWN_FLOORS = 6, 2**16
# Rough prices come from one row in this many.
_THINNING = 8
# A row of weight 0 still takes a place. At this share of the least weight it yields to every other
# row, and goes to a near cluster rather than to any.
_TOKEN_WEIGHT, _LEAST_TOKEN = 2.0**-40, 1e-150


class _Chunk(NamedTuple):
    start: int
    distances: HostArray
    weights: HostArray
    """Positive, except for blank rows."""


class _Listing(NamedTuple):
    labels: HostArray
    options: Options
    floors: HostArray


class LimitedAssigner:
    """An `Assigner` for one fit. Given a sample of the rows, it scales the limits to suit."""

    def __init__(self, limits: SizeLimits, n_clusters: int) -> None:
        self.limits = limits
        self.prices = np.zeros(n_clusters)
        """Those of the last assignment. They speed up the next, and decide nothing but ties."""
        self._n_paths = 0

    def __call__(
        self,
        rows: Rows,
        metric: Metric,
        centers: Centers,
        anchors: Array,
        before: PerBlock[Assignment] | None,
    ) -> tuple[PerBlock[Assignment], Changes]:
        if before is None:
            self._n_paths = rows.n_rows
        points = rows.plan.device.put(centers.values, rows.plan.device.wide)
        earlier = () if before is None else ([each.labels for each in before],)
        labels = self._nearest_if_unpriced(rows, metric, centers.values)
        if labels is None:
            labels = rows.split(self._cheapest(rows, metric, points))
            if (unbound := self._nearest_if_unpriced(rows, metric, centers.values)) is not None:
                labels = unbound
            elif earlier and not _gains(rows, metric, points, *earlier, labels):
                labels = earlier[0]  # Or else tied rows could change places for ever.
        return rows.fold(partial(_relabel, metric, anchors), Changes.join, labels, *earlier)

    def _nearest_if_unpriced(
        self, rows: Rows, metric: Metric, centers: Array
    ) -> PerBlock[Array] | None:
        """Where the limits do not bind, ties go as they do in `predict`. Otherwise None."""
        labels = None if self.prices.any() else self.nearest_if_allowed(rows, metric, centers)
        return None if labels is None else rows.split(labels)

    def nearest_if_allowed(self, rows: Rows, metric: Metric, centers: Array) -> HostArray | None:
        """The nearest centres, if their clusters keep to the limits."""

        def of_block(plan: Plan, block: Block) -> tuple[HostArray, HostArray]:
            labels = to_host(nearest(plan, block.values, metric, centers))
            return labels, labels[_weights(plan, block, metric) > 0]

        labels, counted = (np.concatenate(part) for part in zip(*rows.map(of_block), strict=True))
        sizes = np.bincount(counted, minlength=len(self.prices))
        least, most = self.limits.scaled_to(len(counted))
        return labels if least <= sizes.min() and sizes.max() <= most else None

    def _cheapest(self, rows: Rows, metric: Metric, points: Array) -> HostArray:
        n_rows, n_clusters = rows.n_rows, len(self.prices)
        # The prices of a sample leave about this many rows to move.
        sampling_error = math.isqrt(_THINNING * n_rows * n_clusters) // 2
        affordable = max(rows.plan.budget // _OPTION_BYTES, 8 * n_clusters)
        n_paths = min(self._n_paths, sampling_error) + n_clusters
        wanted = min(max(n_rows // _ROWS_PER_OPTION, _OPTIONS_PER_PATH * n_paths), affordable)
        probe = _thinned(rows, max(1, min(64, n_rows // 256)))
        probed = [each for part in probe.map(partial(_measure, metric, points)) for each in part]
        self._n_paths, may_thin = 0, n_rows > 256 * n_clusters
        while True:
            reach = self._reach(probed, metric, wanted / n_rows)
            labels, options, floors = self._listing(rows, metric, points, reach)
            sizes = np.bincount(labels + 1, minlength=n_clusters + 1)[1:]
            limits = self.limits.scaled_to(int(sizes.sum()))
            excess = np.abs(sizes - quotas_at(self.prices, sizes, *limits)).sum() // 2
            if may_thin and excess > 3 * sampling_error:
                self._cheapest(_thinned(rows, _THINNING), metric, points)
                may_thin = False
                continue
            flow = cheapest_flow(rows.plan, labels, options, floors, self.prices, limits)
            self.prices, self._n_paths = flow.prices, max(self._n_paths, flow.n_paths)
            if flow.is_exact:
                labels[flow.rows] = flow.labels
                return np.maximum(labels, 0)
            # Growing slowly even past the budget makes sure of an end.
            more = max(3 * wanted, _OPTIONS_PER_PATH * flow.n_paths)
            wanted, may_thin = max(min(more, affordable), wanted + wanted // 8), False

    def _reach(self, probed: list[_Chunk], metric: Metric, per_row: float) -> float:
        """The extra cost within which a row has `per_row` other options, on average."""
        if per_row >= len(self.prices) - 1:
            return math.inf
        extras, n_rows = [], 0
        for _, found, weights in probed:
            priced = weighted_costs(found, _squares(metric), weights) + self.prices
            extras.append((priced - priced.min(axis=1, keepdims=True))[weights > 0].ravel())
            n_rows += int(np.count_nonzero(weights))
        rank = int(n_rows * (1 + per_row))
        return float(np.partition(np.concatenate(extras), rank)[rank]) if n_rows else math.inf

    def _listing(self, rows: Rows, metric: Metric, points: Array, reach: float) -> _Listing:
        shape, squares = (len(self.prices),) * 2, _squares(metric)
        floors = np.full(shape, np.inf)
        # Threads take whole chunks, each with floors of its own, unless those would be large.
        is_shared = rows.plan.device is not HOST or floors.size > _MOST_OWN_FLOORS

        def of_chunk(plan: Plan, chunk: _Chunk) -> _Listing:
            own = floors if is_shared else np.full(shape, np.inf)
            labels, options = list_options(
                plan, chunk.distances, squares, chunk.weights, self.prices, reach, own
            )
            return _Listing(labels, options._replace(rows=options.rows + chunk.start), own)

        def of_block(plan: Plan, block: Block) -> list[tuple[HostArray, ...]]:
            parts: list[tuple[HostArray, ...]] = []
            for part in _map_chunks(plan, block, metric, points, of_chunk, not is_shared):
                parts.append((part.labels, *part.options))
                if not is_shared:
                    np.minimum(floors, part.floors, out=floors)
            return parts

        parts = [part for found in rows.map(of_block) for part in found]
        labels, *options = (np.concatenate(each) for each in zip(*parts, strict=True))
        return _Listing(labels, Options(*options), floors)


def _squares(metric: Metric) -> bool:
    """Whether costs are the squares of distances, rather than in proportion to them."""
    return metric.squared and not metric.unit


def _thinned(rows: Rows, stride: int) -> Rows:
    """One row of every `stride`; the same ones at each call."""
    return uniform_sample(rows, rows.n_rows // stride, np.random.default_rng(0))


def uniform_sample(rows: Rows, count: int, random: np.random.Generator) -> Rows:
    """`count` rows, or fewer to fit the budget, with their own weights.

    Each stands for as many rows as any other, as sizes need.
    """
    count = min(count, max(256, how_many(rows.plan.budget, floats(rows.values_per_row, copies=4))))
    if count >= rows.n_rows:
        return rows
    numbers = (stratified(count, random) * rows.n_rows).astype(np.int64)
    return LocalRows.of_block(rows.plan, rows.take(numbers.clip(0, rows.n_rows - 1)))


def _map_chunks(
    plan: Plan,
    block: Block,
    metric: Metric,
    points: Array,
    task: Callable[[Plan, _Chunk], R],
    on_threads: bool = False,
) -> Iterator[R]:
    """Run `task` on the block's wide distances to the points, which it gets on the host."""
    weights, row_bytes = _weights(plan, block, metric), floats(points.shape[0] + _width(block), 4)
    slices = batches(len(weights), how_many(plan.block_bytes, row_bytes))
    on_threads = on_threads and len(slices) > 1
    inner = replace(plan, n_threads=1) if on_threads else plan

    def of_rows(some: slice) -> R:
        values = plan.device.put(block.cut(some).values, plan.device.wide)
        found = np.ascontiguousarray(to_host(distances(inner, values, metric, points)), np.float64)
        return task(plan, _Chunk(block.start + some.start, found, weights[some]))

    return plan.workers.map(of_rows, slices, _CHUNKS_AT_ONCE if on_threads else 1)


def _width(block: Block) -> int:
    return int(getattr(block.values, "values_per_row", block.values.shape[1]))


def _measure(metric: Metric, points: Array, plan: Plan, block: Block) -> list[_Chunk]:
    return list(_map_chunks(plan, block, metric, points, lambda _, chunk: chunk))


def _weights(plan: Plan, block: Block, metric: Metric) -> HostArray:
    if block.weights is None:
        return np.ones(block.values.shape[0])
    weights = to_host(block.weights).astype(np.float64)
    if not weights.all():
        least = weights.min(where=weights > 0, initial=weights.max())
        weights[weights == 0] = max(_TOKEN_WEIGHT * least, _LEAST_TOKEN)
        if metric.unit or metric.missing:
            weights[to_host(blank_rows(plan, block.values, metric))] = 0
    return weights


def _gains(
    rows: Rows, metric: Metric, points: Array, before: PerBlock[Array], after: PerBlock[Array]
) -> bool:
    """Whether the labels `after` cost less than those `before`, beyond rounding."""

    def of_block(plan: Plan, block: Block, old: Array, new: Array) -> HostArray:
        totals, moved = np.zeros(2), plan.xp.nonzero(old != new)[0]
        for batch in batches(moved.shape[0], how_many(plan.block_bytes, floats(_width(block)))):
            some = moved[batch]
            part = block.take(plan.device, some)
            for side, labels in enumerate((old, new)):
                costs = own_costs(plan, part.values, metric, points, plan.xp.take(labels, some))
                totals[side] += to_host(costs) @ _weights(plan, part, metric)
        return totals

    old_cost, new_cost = np.sum(rows.map(of_block, before, after), axis=0)
    return bool(new_cost < old_cost * (1 - 16 * np.finfo(rows.plan.device.wide_name).eps))


def _relabel(
    metric: Metric,
    anchors: Array,
    plan: Plan,
    block: Block,
    after: Array,
    before: Array | None = None,
) -> tuple[Assignment, Changes]:
    return Assignment(after), relabelled(plan, block, metric, anchors, before, after)
