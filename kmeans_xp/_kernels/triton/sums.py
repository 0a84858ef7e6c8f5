"""The twins of `portable.sums`. Rows are added up as integers, whose order cannot matter.

One launch finds the largest terms in each cluster, which fix power-of-two units in which no sum
can overflow. The next adds with atomics, and the last turns the integers into floats. So there is
no sort and no wait, and the bits repeat.
"""

from typing import NamedTuple

import numpy as np
import triton.language as tl

from kmeans_xp._kernels.portable.assignment import Changes
from kmeans_xp._kernels.portable.sums import ClusterStats
from kmeans_xp._kernels.triton.launch import (
    Launch,
    Options,
    aligned_in,
    empty,
    jit,
    n_tiles,
    table,
    tile_width,
    zeros,
)
from kmeans_xp._kernels.triton.points import lay_out
from kmeans_xp._kernels.triton.tiles import (
    cost_terms,
    feature_tile,
    load_offsets,
    unit_scales,
    wide_costs,
)
from kmeans_xp._runtime import cuda
from kmeans_xp._runtime.arrays import Array
from kmeans_xp._runtime.block import Block
from kmeans_xp._runtime.metric import EUCLIDEAN, Metric
from kmeans_xp._runtime.plan import Plan


class _Tile(NamedTuple):
    cells: int
    most_features: int
    warps: int
    most_programs: int
    is_hinted: bool
    """An alignment hint would spread each atomic instruction over twice the sectors."""


# With few features side by side, a warp shares out the arithmetic that each row needs.
_REACH_TILE, _ADD_TILE = _Tile(256, 8, 1, 16896, True), _Tile(256, 8, 1, 16896, False)
# Programs add into different copies of the sums, so that they do not queue at one address.
_MOST_COPIES, _COPY_CELLS, _ROWS_PER_COPY = 64, 2**18, 1024

# A cluster's integers start with these. A cost or weight has a second word for its remainder,
# since one far or heavy row would otherwise round all the others away.
_SIZE, _COST, _COST_REST, _WEIGHT, _WEIGHT_REST = map(tl.constexpr, range(5))
_HEAD = tl.constexpr(8)


def cluster_stats(
    plan: Plan, block: Block, metric: Metric, anchors: Array, labels: Array
) -> ClusterStats:
    labels = cuda.contiguous(plan.device.put(labels, plan.xp.int32))
    sums = Sums(plan, block, metric, anchors.shape[0], labels)
    return sums.of_all_rows(cuda.contiguous(anchors), sums.new_table(plan)).stats


def label_sums(plan: Plan, masses: Array, labels: Array, n_clusters: int) -> Array:
    xp, origin = plan.xp, zeros(plan, (n_clusters, 1), plan.xp.float64)
    weighed = Block(xp.broadcast_to(origin[:1, :], (masses.shape[0], 1)), masses)
    return cluster_stats(plan, weighed, EUCLIDEAN, origin, labels).weights


def own_costs(plan: Plan, values: Array, metric: Metric, centers: Array, labels: Array) -> Array:
    costs, features = empty(plan, values.shape[0], plan.xp.float64), feature_tile(values.shape[1])
    if metric.unit:
        points = lay_out(plan, centers, metric, values.dtype).wide
    else:
        points = cuda.contiguous(plan.device.put(centers, plan.xp.float64))
    Launch(
        plan,
        _own_costs,
        n_tiles(values.shape[0], 1024 // features),
        Options(fuses=False, aligned=aligned_in(values)),
        *table(values),
        points,
        cuda.contiguous(plan.device.put(labels, plan.xp.int32)),
        costs,
        SQUARED=metric.squared,
        UNIT=metric.unit,
        ROWS=1024 // features,
        FEATURES=features,
    )()
    return costs


def n_copies_for(n_rows: int, n_cells: int) -> int:
    """How many copies to keep of a table of `n_cells` that `n_rows` rows add to."""
    return max(1, min(_MOST_COPIES, _COPY_CELLS // n_cells, n_rows // _ROWS_PER_COPY))


class Sums:
    """Adds up a block's rows by `labels`: all of them, or those that a list says have moved.

    It allocates and compiles everything when it is made, and never waits for the GPU.
    """

    def __init__(
        self,
        plan: Plan,
        block: Block,
        metric: Metric,
        n_clusters: int,
        labels: Array,
        moved: Array | None = None,
        old_labels: Array | None = None,
    ) -> None:
        """`moved` is for the rows' numbers, and `old_labels` for the clusters that they left."""
        n_rows, n_features = block.values.shape
        stride = _HEAD.value + n_tiles(n_features, 4) * 4
        n_copies, n_reaches = n_copies_for(n_rows, n_clusters * stride), n_tiles(n_clusters, 2) * 4
        self._cleared = empty(plan, 4 + n_reaches + n_copies * n_clusters * stride, plan.xp.int64)
        self.n_moved, self._n_changed = self._cleared[:1], self._cleared[1:2]
        reaches, copies = self._cleared[4 : 4 + n_reaches], self._cleared[4 + n_reaches :]
        self._n_rows, self._shape = np.int32(n_rows), (n_clusters, n_features + 3)

        lists = (labels, labels) if moved is None else (moved, old_labels)
        wide = empty(plan, 1, plan.xp.float64)  # Stands in for what is replaced, or never read.
        weighted = block.weights is not None
        weights = cuda.contiguous(block.weights) if weighted else wide
        shared = weighted, 0, self.n_moved, reaches, copies, n_copies, n_clusters, stride
        rows = *table(block.values), weights, wide, labels, *lists, self._n_changed

        def over_rows(tile: _Tile, adds: bool) -> Launch:
            features = feature_tile(n_features, tile.most_features)
            hints = aligned_in(block.values) if tile.is_hinted else ()
            return Launch(
                plan,
                _add_rows,
                min(n_tiles(n_rows, tile.cells // features), tile.most_programs),
                # Fused, a row that equals its anchor would miss it by the rounding of its scaling.
                Options(tile.warps, aligned=hints, fuses=not metric.unit),
                *rows,
                *shared,
                ADDS=adds,
                SQUARED=metric.squared,
                UNIT=metric.unit,
                ROWS=tile.cells // features,
                FEATURES=features,
            )

        self._passes = over_rows(_REACH_TILE, adds=False), over_rows(_ADD_TILE, adds=True)
        self._convert = Launch(
            plan,
            _convert,
            n_clusters,
            Options(),
            *(wide, n_features, *shared),
            SQUARED=metric.squared,
            COPIES=_MOST_COPIES if n_features <= 128 else 4,
            FEATURES=tile_width(n_features, 32, 32 if n_features <= 128 else 256),
        )

    def new_table(self, plan: Plan) -> Array:
        return empty(plan, self._shape, plan.xp.float64)

    def clear(self) -> None:
        """Call this before the moved rows are listed."""
        cuda.clear(self._cleared)

    def of_all_rows(self, anchors: Array, stats: Array) -> Changes:
        self.clear()
        return self._add(anchors, stats, self._n_rows)

    def of_moved_rows(self, anchors: Array, stats: Array) -> Changes:
        """The count in the result holds until the next `clear`."""
        return self._add(anchors, stats, np.int32(0))

    def _add(self, anchors: Array, stats: Array, n_unlisted: np.int32) -> Changes:
        for launch in self._passes:
            launch(anchors=anchors, n_unlisted=n_unlisted)
        self._convert(stats=stats, n_unlisted=n_unlisted)
        return Changes(ClusterStats(stats), self._n_changed)


@jit
def _exponent(bits: tl.tensor) -> tl.tensor:
    """The biased exponent of a power of two above the float64 with these bits."""
    return (bits >> 52) + 1


@jit
def _power(exponent: tl.tensor) -> tl.tensor:
    return (exponent << 52).to(tl.float64, bitcast=True)


@jit
def _units(
    reaches: tl.tensor,
    count: tl.tensor,
    weighted: tl.tensor,
    SQUARED: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor, tl.tensor]:
    """The biased exponents of the units of sums, costs and weights, and the bits that a term has.

    `reaches` points to the bits of a cluster's largest weighted cost, and of its largest weight.
    """
    n_bits = 62 - (_exponent(tl.maximum(count, 1).to(tl.float64).to(tl.int64, bitcast=True)) - 1023)
    cost = _exponent(tl.load(reaches))
    weight = _exponent(tl.load(reaches + 1, mask=weighted > 0, other=1023 << 52))
    offset = (cost + weight + 1) // 2 if SQUARED else cost
    return (
        tl.maximum(offset - n_bits, 1),
        tl.maximum(cost - n_bits, 1),
        tl.maximum(weight - n_bits, 1),
        n_bits,
    )


@jit
def _two_words(
    values: tl.tensor, unit: tl.tensor, n_bits: tl.tensor
) -> tuple[tl.tensor, tl.tensor]:
    scaled = values * _power(2046 - unit)
    whole = scaled.to(tl.int64)
    return whole[:, None], ((scaled - whole) * _power(1023 + n_bits)).to(tl.int64)[:, None]


@jit
def _add_rows(
    values: tl.tensor,
    row_stride: tl.tensor,
    column_stride: tl.tensor,
    n_rows: tl.tensor,
    n_features: tl.tensor,
    weights: tl.tensor,
    anchors: tl.tensor,
    labels: tl.tensor,
    moved: tl.tensor,
    old_labels: tl.tensor,
    n_changed: tl.tensor,
    weighted: tl.tensor,
    n_unlisted: tl.tensor,
    n_moved: tl.tensor,
    reaches: tl.tensor,
    copies: tl.tensor,
    n_copies: tl.tensor,
    n_clusters: tl.tensor,
    stride: tl.tensor,
    ADDS: tl.constexpr,
    SQUARED: tl.constexpr,
    UNIT: tl.constexpr,
    ROWS: tl.constexpr,
    FEATURES: tl.constexpr,
) -> None:
    """Visit the `moved` rows, in both their clusters; or else the first `n_unlisted` rows."""
    is_listed, count = n_unlisted == 0, n_unlisted + tl.load(n_moved).to(tl.int32)
    own_copy = copies + (tl.program_id(0) % n_copies).to(tl.int64) * n_clusters * stride
    changed = tl.zeros((ROWS,), tl.int32)
    for start in range(tl.program_id(0) * ROWS, count, tl.num_programs(0) * ROWS):
        places = start + tl.arange(0, ROWS)
        exists = places < count
        rows = tl.load(moved + places, mask=exists & is_listed, other=places)
        new = tl.load(labels + rows, mask=exists, other=-1)
        old = tl.load(old_labels + places, mask=exists & is_listed, other=-1)
        weight = tl.load(weights + rows, mask=exists & (weighted > 0), other=1.0)
        changed += (exists & (weight > 0)).to(tl.int32)
        starts = values + rows * row_stride
        scales = unit_scales(starts, exists, column_stride, n_features, UNIT, FEATURES)
        for side in range(1 + is_listed.to(tl.int32)):
            label, sign = tl.where(side == 0, new, old), 1 - 2 * side
            inside, cluster = label >= 0, tl.maximum(label, 0).to(tl.int64)
            own, reach = anchors + cluster * n_features, reaches + 2 * cluster
            if ADDS:
                sum_unit, cost_unit, weight_unit, n_bits = _units(reach, count, weighted, SQUARED)
                cells = (own_copy + cluster * stride)[:, None]
                per_unit = (_power(2046 - sum_unit) * sign)[:, None]
                costs = tl.zeros((ROWS, FEATURES), tl.float64)
                for first in range(0, n_features, FEATURES):
                    features = first + tl.arange(0, FEATURES)
                    offsets = load_offsets(
                        starts, scales, own, inside, features, column_stride, n_features
                    )
                    costs += cost_terms(offsets, SQUARED)
                    terms = (offsets * weight[:, None] * per_unit).to(tl.int64)
                    wanted = inside[:, None] & (features < n_features)[None, :]
                    tl.atomic_add(cells + _HEAD + features[None, :], terms, wanted, sem="relaxed")
                slots = tl.arange(0, _HEAD)[None, :]
                whole, rest = _two_words(tl.sum(costs, axis=1) * weight, cost_unit, n_bits)
                head = tl.where(slots == _COST, whole, tl.where(slots == _COST_REST, rest, 0))
                if weighted > 0:
                    whole, rest = _two_words(tl.where(inside, weight, 0), weight_unit, n_bits)
                    head = tl.where(slots == _WEIGHT, whole, head)
                    head = tl.where(slots == _WEIGHT_REST, rest, head)
                head = tl.where(slots == _SIZE, 1, head) * sign
                tl.atomic_add(cells + slots, head, inside[:, None] & (head != 0), sem="relaxed")
            else:
                cost = wide_costs(
                    starts, scales, own, inside, column_stride, n_features, SQUARED, FEATURES
                )
                # A cost that has underflowed would understate its offsets.
                _raise_to(reach, tl.maximum(cost, 1e-300) * weight, inside)
                if weighted > 0:
                    _raise_to(reach + 1, weight, inside)
    if not ADDS:
        total = tl.sum(changed, axis=0).to(tl.int64)
        tl.atomic_add(n_changed, total, mask=total > 0, sem="relaxed")


@jit
def _raise_to(reach: tl.tensor, values: tl.tensor, inside: tl.tensor) -> None:
    """Only exponents matter, so nearly every row finds the maximum high enough already."""
    bits = tl.abs(values).to(tl.int64, bitcast=True) & 0x7FF0000000000000
    tl.atomic_max(reach, bits, mask=inside & (bits > tl.load(reach)), sem="relaxed")


@jit
def _convert(
    stats: tl.tensor,
    n_features: tl.tensor,
    weighted: tl.tensor,
    n_unlisted: tl.tensor,
    n_moved: tl.tensor,
    reaches: tl.tensor,
    copies: tl.tensor,
    n_copies: tl.tensor,
    n_clusters: tl.tensor,
    stride: tl.tensor,
    SQUARED: tl.constexpr,
    COPIES: tl.constexpr,
    FEATURES: tl.constexpr,
) -> None:
    """One program a cluster adds up its copies, and writes its row of a `ClusterStats`."""
    cluster = tl.program_id(0).to(tl.int64)
    count = n_unlisted + tl.load(n_moved).to(tl.int32)
    sum_unit, cost_unit, weight_unit, n_bits = _units(
        reaches + 2 * cluster, count, weighted, SQUARED
    )
    own, row = copies + cluster * stride, stats + cluster * (n_features + 3)
    copy_stride = n_clusters.to(tl.int64) * stride
    for first in range(0, n_features, FEATURES):
        features = first + tl.arange(0, FEATURES)
        exists = features < n_features
        sums = _over_copies(own + _HEAD + features, exists, copy_stride, n_copies, COPIES)
        tl.store(row + features, sums * _power(sum_unit), mask=exists)
    slots = tl.arange(0, _HEAD)
    head = _over_copies(own + slots, slots >= 0, copy_stride, n_copies, COPIES)
    head *= tl.where((slots == _COST_REST) | (slots == _WEIGHT_REST), _power(1023 - n_bits), 1)
    size = tl.sum(tl.where(slots == _SIZE, head, 0))
    cost = tl.sum(tl.where((slots == _COST) | (slots == _COST_REST), head, 0))
    weight = tl.sum(tl.where((slots == _WEIGHT) | (slots == _WEIGHT_REST), head, 0))
    tl.store(row + n_features, size)
    tl.store(row + n_features + 1, tl.where(weighted > 0, weight * _power(weight_unit), size))
    tl.store(row + n_features + 2, cost * _power(cost_unit))


@jit
def _over_copies(
    cells: tl.tensor,
    exists: tl.tensor,
    copy_stride: tl.tensor,
    n_copies: tl.tensor,
    COPIES: tl.constexpr,
) -> tl.tensor:
    totals = tl.zeros((COPIES, cells.shape[0]), tl.int64)
    for first in range(0, n_copies, COPIES):
        copy = (first + tl.arange(0, COPIES))[:, None]
        wanted = (copy < n_copies) & exists[None, :]
        totals += tl.load(cells[None, :] + copy * copy_stride, mask=wanted, other=0)
    return tl.sum(totals, axis=0).to(tl.float64)


@jit
def _own_costs(
    values: tl.tensor,
    row_stride: tl.tensor,
    column_stride: tl.tensor,
    n_rows: tl.tensor,
    n_features: tl.tensor,
    points: tl.tensor,
    labels: tl.tensor,
    costs: tl.tensor,
    SQUARED: tl.constexpr,
    UNIT: tl.constexpr,
    ROWS: tl.constexpr,
    FEATURES: tl.constexpr,
) -> None:
    rows = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    starts, label = values + rows * row_stride, tl.load(labels + rows, mask=rows < n_rows, other=-1)
    own, inside = points + label.to(tl.int64) * n_features, label >= 0
    scales = unit_scales(starts, inside, column_stride, n_features, UNIT, FEATURES)
    cost = wide_costs(starts, scales, own, inside, column_stride, n_features, SQUARED, FEATURES)
    tl.store(costs + rows, cost, mask=rows < n_rows)
