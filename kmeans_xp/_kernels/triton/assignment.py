"""The Triton twins of `primitives.assignment`.

One kernel labels every row, a second takes its close calls in float64, and `exact_labels` the ties.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from kmeans_xp._kernels.portable.assignment import Changes, State, Step, exact_labels
from kmeans_xp._kernels.triton.launch import launch, packed, table_arguments
from kmeans_xp._kernels.triton.screens import label_by_differences, label_by_products
from kmeans_xp._kernels.triton.sums import cluster_stats, moved_totals
from kmeans_xp._runtime import cuda
from kmeans_xp._runtime.arrays import Array
from kmeans_xp._runtime.block import Block
from kmeans_xp._runtime.metric import Metric
from kmeans_xp._runtime.plan import Plan

# Below this, differences cost less than padding rows to the tensor cores' width.
_NARROWEST_PRODUCT = 5
_MOST_RECHECK_PROGRAMS = 2048


class _Doubts(NamedTuple):
    """Where a kernel lists rows."""

    rows: Array
    length: Array


def assign_rows(
    plan: Plan, block: Block, metric: Metric, step: Step, state: State | None
) -> tuple[State, Changes]:
    xp = plan.xp
    labels = nearest(plan, block.values, metric, step.centers)
    if state is None:
        totals = cluster_stats(plan, block, metric, step.anchors, labels)
        n_changed, weights = labels.shape[0], block.weights
    else:
        moved = xp.nonzero(state.labels != labels)[0]
        totals = moved_totals(plan, block, metric, step.anchors, moved, state.labels, labels)
        n_changed = moved.shape[0]
        weights = None if block.weights is None else xp.take(block.weights, moved)
    if weights is not None:
        n_changed = int(xp.count_nonzero(weights))
    return State(labels), Changes(totals, n_changed)


def nearest(plan: Plan, values: Array, metric: Metric, centers: Array) -> Array:
    xp, device = plan.xp, plan.device
    points = metric.embed(xp, device.put(centers, device.wide))
    labels = xp.empty(values.shape[0], dtype=xp.int32, device=device.handle)
    doubts = None
    if metric.squared and values.shape[1] >= _NARROWEST_PRODUCT:
        doubts = _by_products(plan, values, metric, points, labels)
    elif values.dtype != device.wide:
        doubts = _by_differences(plan, values, metric, device.put(points, values.dtype), labels)
    doubts = _by_differences(plan, values, metric, points, labels, doubts)
    n_ties = int(doubts.length[0])
    if n_ties == 0:
        return labels
    ties = xp.sort(doubts.rows[:n_ties], stable=False)
    return device.scatter(labels, ties, exact_labels(plan, values, metric, centers, ties))


def _by_products(
    plan: Plan, values: Array, metric: Metric, points: Array, labels: Array
) -> _Doubts:
    xp, device = plan.xp, plan.device
    n_clusters, n_features = points.shape
    limits = np.finfo(cuda.layout_of(values).dtype)
    single = limits.bits == 32
    # Sized to fit the registers, and the shared memory of every card.
    tile = 16 if n_clusters <= 32 else 2048 // limits.bits, 32 if 16 < n_features <= 32 else 16
    origin = device.put(xp.sort(points, axis=0, stable=False)[n_clusters // 2, :], values.dtype)
    shifted = points - origin
    slopes = _padded(plan, -2 * shifted, tile, 0, values.dtype)
    # Veltkamp's split leaves the 11 leading bits.
    heads = (spread := 8193 * slopes) - (spread - slopes) if single else slopes
    # Tensor cores truncate as they add, and add three terms per feature.
    rounding = (4 * n_features + 32) * limits.eps
    floor = 4 * rounding if metric.unit else 16 * n_features * limits.smallest_normal
    return _label(
        plan,
        label_by_products,
        values,
        labels,
        n_warps=8,
        n_clusters=np.int32(n_clusters),
        origin=packed(plan, origin),
        slopes=heads,
        slope_tails=slopes - heads if single else None,
        squares=device.put(xp.vecdot(shifted, shifted), values.dtype),
        rounding=rounding,
        floor=floor,
        UNIT=metric.unit,
        WIDE=n_features > tile[1],
        ROWS=128,
        CLUSTERS=tile[0],
        FEATURES=tile[1],
    )


def _by_differences(
    plan: Plan,
    values: Array,
    metric: Metric,
    points: Array,
    labels: Array,
    listed: _Doubts | None = None,
) -> _Doubts:
    n_clusters, n_features = points.shape
    limits = np.finfo(cuda.layout_of(points).dtype)
    if listed is None:
        rows, clusters = 8192 // limits.bits, 8 if n_clusters <= 16 else 32
    else:  # There are few, so each row is shared among more threads.
        rows, clusters = 32, 64
    rounding = 2 * (n_features + 8) * limits.eps
    underflow = limits.dtype.type(math.sqrt(4 * n_features * float(limits.smallest_normal)))
    return _label(
        plan,
        label_by_differences,
        values,
        labels,
        n_warps=4,
        most_programs=None if listed is None else _MOST_RECHECK_PROGRAMS,
        n_clusters=np.int32(n_clusters),
        listed=listed and listed.rows,
        n_listed=listed and listed.length,
        columns=_padded(plan, points.T, (1, clusters), math.inf, points.dtype),
        rounding=rounding,
        floor=2 * rounding if metric.unit else underflow,
        SQUARED=metric.squared,
        UNIT=metric.unit,
        ROWS=rows,
        CLUSTERS=clusters,
    )


def _label(
    plan: Plan,
    kernel: Any,
    values: Array,
    labels: Array,
    most_programs: int | None = None,
    **arguments: Any,
) -> _Doubts:
    n_rows = values.shape[0]
    doubts = _Doubts(plan.xp.empty_like(labels), plan.device.full(1, 0, labels.dtype))
    n_tiles = -(-n_rows // arguments["ROWS"])
    launch(
        plan,
        kernel,
        (min(n_tiles, most_programs or n_tiles),),
        **table_arguments(values),
        n_rows=np.int32(n_rows),
        labels=labels,
        unsure=doubts.rows,
        n_unsure=doubts.length,
        **arguments,
    )
    return doubts


def _padded(plan: Plan, matrix: Array, tile: tuple[int, int], fill: float, dtype: Any) -> Array:
    """A contiguous copy that is a whole number of tiles."""
    height, width = matrix.shape
    padded = plan.device.full((height + -height % tile[0], width + -width % tile[1]), fill, dtype)
    padded[:height, :width] = plan.device.put(matrix, dtype)
    return padded
