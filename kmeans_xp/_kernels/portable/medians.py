"""The two halves of finding medians: count around a bracket, and select among what lies inside.

A *cell* is one column of one cluster, numbered cluster * n_features + column.
"""

import math
from typing import NamedTuple

from kmeans_xp._runtime.arrays import Array
from kmeans_xp._runtime.block import Block
from kmeans_xp._runtime.dispatch import primitive
from kmeans_xp._runtime.memory import floats, one_hot
from kmeans_xp._runtime.plan import Plan


class Brackets(NamedTuple):
    marks: Array
    """(clusters, features, 3): low < pivot < high, in the block's type."""
    wanted: Array
    """Per cluster, whether anything is needed. A kernel may skip the others."""
    stride: int
    """Collect from one row in this many."""
    room: float
    """Collect at most about this many values per row."""
    missing: bool = False
    """Whether rows hold NaN cells, which count nowhere."""


class Collected(NamedTuple):
    """Values of positive weight that lie strictly inside their bracket, and off its pivot."""

    cells: Array
    values: Array
    weights: Array | None


class Tally(NamedTuple):
    ends: Array
    """(clusters, features, 5): the weight of x <= low, x < pivot, x <= pivot, x < high, and all."""
    collected: Collected
    complete: bool
    """Whether every value inside was collected."""


def join_collected(plan: Plan, parts: list[Collected]) -> Collected:
    if len(parts) == 1:
        return parts[0]
    cells, values, weights = zip(*parts, strict=True)
    concat = plan.xp.concat
    return Collected(concat(cells), concat(values), None if weights[0] is None else concat(weights))


@primitive
def tally(plan: Plan, block: Block, labels: Array, brackets: Brackets) -> Tally:
    """Weigh each cell's values up to each mark, and collect those inside its bracket."""
    xp, device = plan.xp, plan.device
    n_clusters, n_features, _ = brackets.marks.shape
    clusters = device.arange(n_clusters, labels.dtype)[:, None]
    marks = [xp.asarray(brackets.marks[..., i], copy=True) for i in range(3)]

    def of_chunk(rows: slice) -> Tally:
        values, weights, start, _ = block.cut(rows)
        low, pivot, high = (xp.take(mark, labels[rows], axis=0) for mark in marks)
        left, right = (values > low) & (values < pivot), (values > pivot) & (values < high)
        members = xp.astype(labels[rows] == clusters, device.wide)
        members = members if weights is None else members * weights
        masks = values <= low, values < pivot, values <= pivot, values < high, xp.isfinite(values)
        ends = xp.stack([members @ xp.astype(mask, device.wide) for mask in masks], axis=-1)
        sampled = (device.arange(values.shape[0]) + start % brackets.stride) % brackets.stride == 0
        sampled = sampled if weights is None else sampled & (weights > 0)
        found = xp.nonzero(xp.reshape((left | right) & sampled[:, None], (-1,)))[0]
        kept = found[: min(found.shape[0], n_features + int(brackets.room * values.shape[0]))]
        owners = kept // n_features
        collected = Collected(
            xp.astype(xp.take(labels[rows], owners), kept.dtype) * n_features + kept % n_features,
            xp.take(xp.reshape(values, (-1,)), kept),
            None if weights is None else xp.take(weights, owners),
        )
        return Tally(ends, collected, brackets.stride == 1 and kept.shape == found.shape)

    ends, parts, complete = 0, [], True
    row_bytes = one_hot(n_clusters) + floats(n_clusters) + floats(n_features, copies=8)
    for part in plan.chunks(of_chunk, labels.shape[0], row_bytes):
        ends, complete = ends + part.ends, complete and part.complete
        parts.append(part.collected)
    return Tally(ends, join_collected(plan, parts), complete)


@primitive
def cell_quantiles(plan: Plan, collected: Collected, fractions: Array) -> Array:
    """Per cell, the least values up to which lie `fractions` of its collected weight.

    `fractions` is (cells, any), rising along each row. A cell with no values gets NaN.
    """
    xp, device = plan.xp, plan.device
    count = collected.values.shape[0]
    if count == 0:
        return device.full(fractions.shape, math.nan, collected.values.dtype)
    order = xp.argsort(collected.values, stable=False)
    order = xp.take(order, xp.argsort(xp.take(collected.cells, order), stable=True))
    cells, values = xp.take(collected.cells, order), xp.take(collected.values, order)
    edges = xp.searchsorted(cells, device.arange(fractions.shape[0] + 1, cells.dtype))
    first, last = edges[:-1][:, None], edges[1:][:, None] - 1

    def at(array: Array, positions: Array) -> Array:
        flat = xp.reshape(xp.where(positions < 0, 0, positions % count), (-1,))
        return xp.reshape(xp.take(array, flat), positions.shape)

    if collected.weights is None:
        ranks = xp.ceil(fractions * xp.astype(last + 1 - first, fractions.dtype))
        found = xp.maximum(first, xp.minimum(first + xp.astype(ranks, first.dtype) - 1, last))
    else:
        # Running sums by doubling stay within a cell, so a heavy cell costs a light one no digits.
        running, steps = xp.take(collected.weights, order), int(xp.max(last - first)).bit_length()
        for shift in (2**power for power in range(steps)):
            carried = xp.where(cells[shift:] == cells[:-shift], running[:-shift], 0.0)
            running = xp.concat([running[:shift], running[shift:] + carried])
        targets = fractions * at(running, last)
        found = xp.broadcast_to(last, fractions.shape)
        for shift in (2**power for power in reversed(range(steps))):
            earlier = xp.maximum(found - shift, first)
            found = xp.where(at(running, earlier) >= targets, earlier, found)
    return xp.where(last >= first, at(values, found), math.nan)
