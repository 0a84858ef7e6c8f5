"""The Triton twin of `primitives.sums.cluster_stats`.

Rows are sorted by cluster, and each program adds up a fixed stretch of one cluster's rows. With
no atomic adds, the order of every sum is the same in every run.
"""

import numpy as np
import triton.language as tl

from kmeans_xp._kernels.triton.launch import jit, launch, packed, table_arguments, tile_width
from kmeans_xp._kernels.triton.tiles import load_tile, unit_scales
from kmeans_xp._runtime.arrays import Array
from kmeans_xp._runtime.block import Block
from kmeans_xp._runtime.metric import Metric
from kmeans_xp._runtime.plan import Plan

_TILE_CELLS = 1024
_LEAST_PART_ROWS = 1024
_PROGRAMS = 16384


def cluster_stats(plan: Plan, block: Block, metric: Metric, anchors: Array, labels: Array) -> Array:
    return _totals(plan, block, metric, anchors, labels, None)


def moved_totals(
    plan: Plan,
    block: Block,
    metric: Metric,
    anchors: Array,
    moved: Array,
    before: Array,
    after: Array,
) -> Array:
    """What the rows numbered `moved` add to their new clusters and take from their old ones."""
    xp = plan.xp
    clusters = xp.concat([xp.take(after, moved), xp.take(before, moved)])
    return _totals(plan, block, metric, anchors, clusters, packed(plan, moved))


def _totals(
    plan: Plan, block: Block, metric: Metric, anchors: Array, clusters: Array, moved: Array | None
) -> Array:
    xp, device = plan.xp, plan.device
    (n_clusters, n_features), n_entries = anchors.shape, clusters.shape[0]
    if n_entries == 0:
        return device.full((n_clusters, n_features + 3), 0, device.wide)
    # A radix sort takes half as long on short keys.
    keys = device.put(clusters, xp.int16 if n_clusters < 2**15 - 1 else xp.int32)
    order = xp.argsort(keys, stable=True)
    edges = xp.searchsorted(xp.take(keys, order), device.arange(n_clusters + 1, keys.dtype))
    n_parts = min(-(-n_entries // _LEAST_PART_ROWS), -(-_PROGRAMS // n_clusters))
    parts = xp.empty((n_parts, n_clusters, n_features + 3), dtype=device.wide, device=device.handle)
    width = tile_width(n_features, 4, 128)
    launch(
        plan,
        _sum_clusters,
        (n_clusters, n_parts),
        n_warps=4,
        **table_arguments(block.values),
        weights=None if block.weights is None else packed(plan, block.weights),
        anchors=packed(plan, anchors),
        order=order,
        edges=edges,
        moved=moved,
        n_moved=np.int32(n_entries // 2),
        parts=parts,
        SQUARED=metric.squared,
        UNIT=metric.unit,
        ROWS=_TILE_CELLS // width,
        FEATURES=width,
    )
    return xp.sum(parts, axis=0)


@jit
def _sum_clusters(
    values: tl.tensor,
    row_stride: tl.tensor,
    column_stride: tl.tensor,
    n_features: tl.tensor,
    weights: tl.tensor,
    anchors: tl.tensor,
    order: tl.tensor,
    edges: tl.tensor,
    moved: tl.tensor,
    n_moved: tl.tensor,
    parts: tl.tensor,
    SQUARED: tl.constexpr,
    UNIT: tl.constexpr,
    ROWS: tl.constexpr,
    FEATURES: tl.constexpr,
) -> None:
    """Program (cluster, part) writes that row of `parts`.

    `order` sorts the entries by cluster, and `edges` says where each cluster's start. An entry is
    a row; or with `moved`, one of those rows arriving, and past `n_moved`, one of them leaving.
    """
    cluster = tl.program_id(0).to(tl.int64)
    first_entry = tl.load(edges + cluster).to(tl.int32)
    last_entry = tl.load(edges + cluster + 1).to(tl.int32)
    stretch = tl.cdiv(last_entry - first_entry, tl.num_programs(1) * ROWS) * ROWS
    start = first_entry + tl.program_id(1) * stretch
    stop = tl.minimum(start + stretch, last_entry)
    totals = parts + (tl.program_id(1) * tl.num_programs(0) + cluster) * (n_features + 3)

    sizes = tl.zeros((ROWS,), tl.float64)
    masses = sizes
    costs = tl.zeros((ROWS, FEATURES), tl.float64)
    for first_feature in range(0, n_features, FEATURES):
        features = first_feature + tl.arange(0, FEATURES)
        exists = features < n_features
        anchor = tl.load(anchors + cluster * n_features + features, mask=exists, other=0.0)
        sums = tl.zeros((ROWS, FEATURES), tl.float64)
        for first in range(start, stop, ROWS):
            positions = first + tl.arange(0, ROWS)
            inside = positions < stop
            rows = tl.load(order + positions, mask=inside, other=0)
            signs = inside.to(tl.float64)
            if moved is not None:
                leaves = rows >= n_moved
                signs = tl.where(leaves, -signs, signs)
                rows = tl.load(moved + tl.where(leaves, rows - n_moved, rows))
            mass = signs if weights is None else signs * tl.load(weights + rows)
            starts = values + rows * row_stride
            tile = load_tile(starts, inside, features, column_stride, n_features).to(tl.float64)
            if UNIT:
                scales = unit_scales(
                    starts, inside, column_stride, n_features, tl.float64, FEATURES
                )
                tile *= scales[:, None]
            offsets = tile - anchor[None, :]
            sums += offsets * mass[:, None]
            costs += (offsets * offsets if SQUARED else tl.abs(offsets)) * mass[:, None]
            if first_feature == 0:
                sizes += signs
                masses += mass
        tl.store(totals + features, tl.sum(sums, axis=0), mask=exists)
    tl.store(totals + n_features, tl.sum(sizes, axis=0))
    tl.store(totals + n_features + 1, tl.sum(masses, axis=0))
    tl.store(totals + n_features + 2, tl.sum(tl.sum(costs, axis=1), axis=0))
