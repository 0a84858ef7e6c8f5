"""The twin of `portable.medians.tally`. Weights are added up as integers, as in `sums`."""

import numpy as np
import triton.language as tl

from kmeans_xp._kernels.portable.medians import Brackets, Collected, Tally
from kmeans_xp._kernels.triton.launch import Launch, Options, empty, jit, n_tiles, table, zeros
from kmeans_xp._kernels.triton.sums import label_sums, n_copies_for
from kmeans_xp._kernels.triton.tiles import feature_tile, load_wide, reserve
from kmeans_xp._runtime import cuda
from kmeans_xp._runtime.arrays import Array
from kmeans_xp._runtime.block import Block
from kmeans_xp._runtime.plan import Plan

# A tile adds to the list's length with one atomic, so tiles are large.
_TILE_CELLS, _WARPS = 2048, 8


def tally(plan: Plan, block: Block, labels: Array, brackets: Brackets) -> Tally:
    xp, values, weights = plan.xp, block.values, block.weights
    (n_rows, n_features), n_clusters = values.shape, brackets.marks.shape[0]
    labels = cuda.contiguous(plan.device.put(labels, xp.int32))
    units = None
    if weights is not None:
        # A power of two, in which a cluster's whole weight is at most 2^61.
        weights, totals = cuda.contiguous(weights), label_sums(plan, weights, labels, n_clusters)
        units = 2.0 ** (xp.ceil(xp.log2(xp.clip(totals, min=1e-280))) - 61)
    room = n_features + min(int(brackets.room * n_rows), n_rows * n_features)
    index = xp.int32 if n_clusters * n_features < 2**31 else xp.int64  # Quicker to sort.
    cells, found = empty(plan, room, index), empty(plan, room, values.dtype)
    found_weights = None if weights is None else empty(plan, room, xp.float64)
    n_copies = n_copies_for(n_rows, n_clusters * n_features)
    zones = zeros(plan, (n_copies, n_clusters, 5, n_features), xp.int64)
    n_found, features = zeros(plan, 1, xp.int64), feature_tile(n_features)
    Launch(
        plan,
        _tally,
        n_tiles(n_rows, _TILE_CELLS // features),
        Options(_WARPS),
        *(*table(values), weights, units, labels, cuda.contiguous(brackets.marks.mT)),
        *(block.start % brackets.stride, brackets.stride, zones, n_copies, n_clusters),
        *(cells, found, found_weights, np.int64(room), n_found),
        ROWS=_TILE_CELLS // features,
        FEATURES=features,
    )()
    ends = xp.astype(xp.cumulative_sum(xp.sum(zones, axis=0), axis=1), xp.float64).mT
    count = int(n_found[0])
    kept = slice(min(count, room))
    collected = Collected(
        cells[kept], found[kept], None if found_weights is None else found_weights[kept]
    )
    complete = brackets.stride == 1 and count <= room
    return Tally(ends if units is None else ends * units[:, None, None], collected, complete)


@jit
def _tally(
    values: tl.tensor,
    row_stride: tl.tensor,
    column_stride: tl.tensor,
    n_rows: tl.tensor,
    n_features: tl.tensor,
    weights: tl.tensor,
    units: tl.tensor,
    labels: tl.tensor,
    marks: tl.tensor,
    phase: tl.tensor,
    stride: tl.tensor,
    zones: tl.tensor,
    n_copies: tl.tensor,
    n_clusters: tl.tensor,
    found_cells: tl.tensor,
    found_values: tl.tensor,
    found_weights: tl.tensor,
    room: tl.tensor,
    n_found: tl.tensor,
    ROWS: tl.constexpr,
    FEATURES: tl.constexpr,
) -> None:
    """The marks cut a cell into five zones, of which the second and fourth are collected."""
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    starts, label = values + rows * row_stride, tl.load(labels + rows, mask=rows < n_rows, other=-1)
    inside, cluster = label >= 0, label.to(tl.int64)
    sampled, share = (rows + phase) % stride == 0, tl.full((ROWS,), 1, tl.int64)
    if weights is not None:
        weight = tl.load(weights + rows, mask=inside, other=0.0)
        share = (weight / tl.load(units + cluster, mask=inside, other=1.0) + 0.5).to(tl.int64)
        sampled &= weight > 0
    own_zones = zones + (tl.program_id(0) % n_copies * n_clusters + cluster) * 5 * n_features
    for first in range(0, n_features, FEATURES):
        features = first + tl.arange(0, FEATURES)
        exists = inside[:, None] & (features < n_features)[None, :]
        cells = cluster[:, None] * n_features + features[None, :]
        tile = load_wide(starts, inside, features, column_stride, n_features)
        tile = tile.to(values.dtype.element_ty)
        lows = marks + cluster[:, None] * 3 * n_features + features[None, :]
        low, pivot = tl.load(lows, exists, 0.0), tl.load(lows + n_features, exists, 0.0)
        high = tl.load(lows + 2 * n_features, exists, 0.0)
        zone = tl.where(tile < pivot, tl.where(tile <= low, 0, 1), tl.where(tile < high, 3, 4))
        zone = tl.where(tile == pivot, 2, zone)
        counters = own_zones[:, None] + features[None, :] + zone * n_features
        # In two dimensions, the compiler would spread scattered accesses down the columns.
        shares = tl.ravel(tl.broadcast_to(share[:, None], (ROWS, FEATURES)))
        tl.atomic_add(tl.ravel(counters), shares, mask=tl.ravel(exists), sem="relaxed")
        wanted = tl.ravel(exists & sampled[:, None] & (zone % 2 == 1))
        places = reserve(n_found, wanted)
        wanted &= places < room
        tl.store(found_cells + places, tl.ravel(cells), mask=wanted)
        tl.store(found_values + places, tl.ravel(tile), mask=wanted)
        if weights is not None:
            own_weights = tl.ravel(tl.broadcast_to(weight[:, None], (ROWS, FEATURES)))
            tl.store(found_weights + places, own_weights, mask=wanted)
