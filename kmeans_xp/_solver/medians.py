"""Exact weighted medians of each cluster's columns, in passes over blocks.

A pass weighs each column's values around a bracket and collects the few inside. If the median lies
among them it is selected. If not, the bracket moves. If too many lie inside to collect, a sample
of them narrows it. Between Lloyd steps the medians hardly move, so one pass mostly does.
"""

import math
from functools import partial
from typing import NamedTuple

from kmeans_xp._blocks.rows import PerBlock, Rows
from kmeans_xp._kernels.portable.medians import (
    Brackets,
    Collected,
    Tally,
    cell_quantiles,
    join_collected,
    tally,
)
from kmeans_xp._runtime.arrays import Array
from kmeans_xp._runtime.block import Block
from kmeans_xp._runtime.memory import batches, floats, how_many
from kmeans_xp._runtime.plan import Plan
from kmeans_xp._solver.partition import Partition

# Up to this many values, selecting among them all beats a second pass.
_FEW_VALUES = 2**15
# A pass may always collect this many values for each cell, which is enough to narrow its bracket.
_VALUES_PER_CELL = 64
# A value is collected with its cell and weight, in room for twice as many, then joined and sorted.
_VALUE_BYTES = floats(1, copies=16)
# The tallies, marks and bracket of a cell, with their temporaries.
_CELL_BYTES = floats(1, copies=80)
# Passes whose sample may fail to narrow the brackets, before more is collected.
_FREE_TRIES = 3


class _Clusters(NamedTuple):
    labels: PerBlock[Array]
    sizes: Array
    missing: bool
    """Whether their rows may hold NaN."""


class Medians:
    """The update of one k-medians run. It brackets each median around the one before."""

    def __init__(self) -> None:
        self._reach: Array | None = None
        self._latest: tuple[Array, Array] | None = None

    def __call__(self, partition: Partition, without: tuple[Block, Array] | None) -> Array:
        if self._latest is not None and self._latest[0] is partition.centers:
            return self._latest[1]
        rows, centers = partition.rows, partition.centers
        xp = rows.plan.xp
        clusters = _Clusters(partition.labels, partition.sizes, partition.metric.missing)
        lower, upper = _middle_values(rows, clusters, centers, self._reach)
        if rows.n_rows * rows.n_features > _FEW_VALUES:
            moved = xp.maximum(xp.abs(lower - centers), xp.abs(upper - centers))
            # A median that happened to stay put is as likely to move as its column's others.
            moved = xp.maximum(moved, xp.mean(moved, axis=0))
            reach = self._reach
            self._reach = 0.4 * moved if reach is None else xp.maximum(1.3 * moved, 0.4 * reach)
        self._latest = centers, _midpoints(rows, lower, upper)
        return self._latest[1]


def cluster_medians(
    rows: Rows, labels: PerBlock[Array], guesses: Array, sizes: Array, missing: bool = False
) -> Array:
    """The wide medians of clusters of these `sizes`. A cell without weight keeps its guess.

    With `missing`, the rows may hold NaN, which is left out.
    """
    return _midpoints(rows, *_middle_values(rows, _Clusters(labels, sizes, missing), guesses, None))


def _middle_values(
    rows: Rows, clusters: _Clusters, guesses: Array, reach: Array | None
) -> tuple[Array, Array]:
    """Columns are independent, so a table with too many cells is taken in strips of them."""
    n_clusters, n_features = guesses.shape
    n_collected = min(_VALUES_PER_CELL * n_clusters, rows.n_rows)
    column_bytes = n_clusters * _CELL_BYTES + n_collected * _VALUE_BYTES // 2
    # Under a tiny budget, passes over ever thinner strips would save next to nothing.
    width = max(how_many(rows.plan.budget // 4, column_bytes), 32)
    found = [
        _MedianSearch(
            rows, clusters, strip, guesses[:, strip], None if reach is None else reach[:, strip]
        ).run()
        for strip in batches(n_features, width)
    ]
    middles = found[0] if len(found) == 1 else rows.plan.xp.concat(found, axis=1)
    return middles[..., 0], middles[..., 1]


def _midpoints(rows: Rows, lower: Array, upper: Array) -> Array:
    device = rows.plan.device
    return (device.put(lower, device.wide) + device.put(upper, device.wide)) / 2


class _MedianSearch:
    """Finds both middle values of every cell. They differ only where its weight splits evenly."""

    def __init__(
        self, rows: Rows, clusters: _Clusters, strip: slice, centers: Array, reach: Array | None
    ) -> None:
        self._rows, self._clusters, self._strip, self._plan = rows, clusters, strip, rows.plan
        self._sizes = sizes = rows.plan.device.put(clusters.sizes, rows.plan.device.wide)
        self._xp = xp = rows.plan.xp
        self._found = xp.stack([centers, centers], axis=-1)
        self._open = xp.broadcast_to((sizes > 0)[:, None, None], self._found.shape)
        # Both middle values are known to lie between these.
        self._floor, self._ceiling = (xp.full_like(centers, end) for end in (-math.inf, math.inf))
        n_values = rows.n_rows * centers.shape[1]
        self._most = max(_FEW_VALUES, _VALUES_PER_CELL * math.prod(centers.shape))
        self._most = max(self._most, min(n_values // 4, self._plan.budget // _VALUE_BYTES))
        self._n_sampled = 0
        if reach is None:
            self._bracket = self._floor, centers, self._ceiling
            self._stride = self._stride_for(n_values)
        else:
            self._bracket, self._stride = (centers - reach, centers, centers + reach), 1

    def run(self) -> Array:
        """(clusters, the strip's columns, 2)."""
        xp = self._xp
        while True:
            marks = self._marks()
            wanted = xp.any(self._open, axis=(1, 2))
            room = 2 * self._most / self._rows.n_rows
            brackets = Brackets(marks, wanted, self._stride, room, self._clusters.missing)
            task = partial(_tally_strip, self._strip, brackets)
            ends, parts, complete = self._rows.total(task, _Tallies.join, self._clusters.labels)
            if self._examine(Tally(ends, join_collected(self._plan, parts), complete), marks):
                return self._found

    def _stride_for(self, n_inside: float) -> int:
        return 1 if n_inside <= self._most else 1 + 2 * math.ceil(8 * n_inside / self._most)

    def _marks(self) -> Array:
        """The brackets, strictly rising, and closed up where a cell is done."""
        xp, (low, pivot, high) = self._xp, self._bracket
        limits = xp.finfo(pivot.dtype)
        hair = xp.abs(pivot) * float(limits.eps) + float(limits.smallest_normal)
        is_open = xp.any(self._open, axis=-1)
        low = xp.minimum(xp.where(is_open, low, pivot), pivot - hair)
        high = xp.maximum(xp.where(is_open, high, pivot), pivot + hair)
        return xp.stack([low, pivot, high], axis=-1)

    def _examine(self, found: Tally, marks: Array) -> bool:
        """Take what the pass decided. Returns True if that was all, or else moves the brackets."""
        xp, ends = self._xp, found.ends
        to_low, to_pivot, past_pivot, to_high, total = (ends[..., i : i + 1] for i in range(5))
        # Just under and just over half the weight: more than rounding, and less than any row.
        slip = total * float(xp.finfo(total.dtype).eps) ** 0.7 if self._rows.weighted else 0.25
        targets = xp.concat([total / 2 - slip, total / 2 + slip], axis=-1)
        inside = (to_pivot - to_low) + (to_high - past_pivot)
        ranks = xp.where(targets > past_pivot, targets - (past_pivot - to_pivot), targets) - to_low
        fractions = ranks / xp.where(inside > 0, inside, 1.0)
        self._open = self._open & (total > 0)
        on_pivot = (targets > to_pivot) & (targets <= past_pivot)
        self._take(on_pivot, marks[..., 1:2])
        if found.complete:
            within = (targets > to_low) & (targets <= to_high)
            self._take(within, self._quantiles(found, xp.where(on_pivot, 0.0, fractions)))
        if not xp.any(self._open):
            return True

        def first_open(pair: Array) -> Array:
            return xp.where(self._open[..., 0], pair[..., 0], pair[..., 1])

        low, high, target = marks[..., 0], marks[..., 2], first_open(targets)
        below, above = target <= to_low[..., 0], target > to_high[..., 0]
        self._floor = xp.where(below, self._floor, xp.where(above, high, low))
        self._ceiling = xp.where(targets[..., 1] <= to_high[..., 0], high, self._ceiling)
        rows_per_weight = self._sizes[:, None] / xp.where(total > 0, total, 1.0)[..., 0]
        counts = inside[..., 0] * rows_per_weight
        narrowed, counts = self._narrow(found, marks, first_open(fractions), counts)
        outside = (self._floor, low, low), (high, high, self._ceiling)
        new_low, pivot, new_high = (
            xp.where(below, under, xp.where(above, over, within))
            for under, over, within in zip(*outside, narrowed, strict=True)
        )
        # An open end is no pivot, and is reached only where rounding hides a target.
        self._bracket = new_low, xp.where(xp.isfinite(pivot), pivot, marks[..., 1]), new_high
        missed = xp.where(below, to_low[..., 0], (total - to_high)[..., 0]) * rows_per_weight
        expected = xp.where(below | above, missed, counts)
        stride = self._stride_for(
            float(xp.sum(xp.where(xp.any(self._open, axis=-1), expected, 0.0)))
        )
        # Under very uneven weights a sample may narrow nothing. So after a few tries the sample,
        # and then the room for it, doubles with each pass, and the search is sure to end.
        self._n_sampled += not found.complete
        if self._n_sampled > _FREE_TRIES:
            self._most *= 2 if self._stride == 1 else 1
            stride = min(stride, max(1, self._stride // 2))
        self._stride = stride
        return False

    def _narrow(
        self, found: Tally, marks: Array, fraction: Array, counts: Array
    ) -> tuple[list[Array], Array]:
        """Brackets three standard errors about the sample's quantile, and their expected counts."""
        xp = self._xp
        if found.complete:
            return list(xp.unstack(marks, axis=-1)), counts
        share = found.collected.values.shape[0] / (xp.sum(counts) + 1)
        error = 1.5 / xp.sqrt(counts * share + 1)
        fractions = xp.stack([fraction - error, fraction, fraction + error], axis=-1)
        quantiles = self._quantiles(found, fractions)
        usable = (fractions > 0) & (fractions <= 1) & ~xp.isnan(quantiles)
        return list(xp.unstack(xp.where(usable, quantiles, marks), axis=-1)), counts * 2 * error

    def _quantiles(self, found: Tally, fractions: Array) -> Array:
        by_cell = self._xp.reshape(fractions, (-1, fractions.shape[-1]))
        quantiles = cell_quantiles(self._plan, found.collected, by_cell)
        return self._xp.reshape(quantiles, fractions.shape)

    def _take(self, is_known: Array, values: Array) -> None:
        self._found = self._xp.where(self._open & is_known, values, self._found)
        self._open = self._open & ~is_known


class _Tallies(NamedTuple):
    """The `Tally` of some blocks, whose collected values have yet to be joined."""

    ends: Array
    parts: list[Collected]
    complete: bool

    def join(self, other: "_Tallies") -> "_Tallies":
        complete = self.complete and other.complete
        return _Tallies(self.ends + other.ends, self.parts + other.parts, complete)


def _tally_strip(
    strip: slice, brackets: Brackets, plan: Plan, block: Block, labels: Array
) -> _Tallies:
    found = tally(plan, block._replace(values=block.values[:, strip]), labels, brackets)
    return _Tallies(found.ends, [found.collected], found.complete)
