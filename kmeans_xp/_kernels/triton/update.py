"""The twin of `portable.update.update_centers`: one program a cluster, and one for the status."""

import numpy as np
import triton.language as tl

from kmeans_xp._kernels.portable.assignment import Centers, Changes
from kmeans_xp._kernels.portable.sums import ClusterStats
from kmeans_xp._kernels.portable.update import NO_DIRECTION, Momentum, RunningStats, Status, Update
from kmeans_xp._kernels.triton.launch import Launch, Options, empty, jit
from kmeans_xp._kernels.triton.tiles import cost_terms
from kmeans_xp._runtime import cuda
from kmeans_xp._runtime.arrays import to_host
from kmeans_xp._runtime.metric import Metric
from kmeans_xp._runtime.plan import Plan

_EPSILON, _NO_DIRECTION = tl.constexpr(2.0**-52), tl.constexpr(NO_DIRECTION)
# The rows of a matrix with a column per cluster. The first five add up to the status.
_EMPTY, _MOVING, _INACCURATE, _COST, _SPREAD, _MOVEMENT, _PEAK_WEIGHT, _PEAK_COST = map(
    tl.constexpr, range(8)
)
_NO_MOMENTUM = Momentum(0.0, 0.0)


def update_centers(
    plan: Plan,
    metric: Metric,
    centers: Centers,
    running: RunningStats,
    changes: Changes,
    weighted: bool,
    momentum: Momentum | None,
) -> Update:
    wide, (n_clusters, n_features) = plan.xp.float64, centers.values.shape
    stats = empty(plan, (n_clusters, n_features + 3), wide)
    means, points = empty(plan, centers.values.shape, wide), empty(plan, centers.values.shape, wide)
    targets = empty(plan, centers.values.shape, wide) if metric.unit else means
    values = empty(plan, centers.values.shape, centers.values.dtype)
    found, status = empty(plan, (8, n_clusters), wide), empty(plan, len(Status._fields), wide)
    given = (
        *(centers.values, centers.points, running.anchors, running.targets),
        *(running.stats.table, changes.stats.table, running.peak_weights, running.peak_costs),
    )
    Launch(
        plan,
        _update,
        n_clusters,
        Options(warps=1, fuses=False),
        *map(cuda.contiguous, given),
        *(n_features, weighted, *map(np.float64, momentum or _NO_MOMENTUM)),
        *(stats, means, targets, values, points, found),
        SQUARED=metric.squared,
        UNIT=metric.unit,
        FEATURES=128,
    )()
    Launch(plan, _summarize, 1, Options(), found, n_clusters, changes.n_changed, status)()
    peaks = found[_PEAK_WEIGHT.value, :], found[_PEAK_COST.value, :]
    running = RunningStats(running.anchors, ClusterStats(stats), *peaks, targets)
    following, costs = Centers(values, points, found[_MOVEMENT.value, :]), found[_COST.value, :]
    return Update(running, means, costs, following, Status(*to_host(status).tolist()))


@jit
def _update(
    old_values: tl.tensor,
    old_points: tl.tensor,
    anchors: tl.tensor,
    old_targets: tl.tensor,
    old_stats: tl.tensor,
    changes: tl.tensor,
    peak_weights: tl.tensor,
    peak_costs: tl.tensor,
    n_features: tl.tensor,
    weighted: tl.tensor,
    carried: tl.tensor,
    overshoot: tl.tensor,
    stats: tl.tensor,
    means: tl.tensor,
    targets: tl.tensor,
    values: tl.tensor,
    points: tl.tensor,
    found: tl.tensor,
    SQUARED: tl.constexpr,
    UNIT: tl.constexpr,
    FEATURES: tl.constexpr,
) -> None:
    cluster, n_clusters = tl.program_id(0).to(tl.int64), tl.num_programs(0)
    row, stats_row = cluster * n_features, cluster * (n_features + 3)
    _added(old_stats, changes, stats, stats_row + n_features, True)
    weight = _added(old_stats, changes, stats, stats_row + n_features + 1, True)
    anchor_cost = _added(old_stats, changes, stats, stats_row + n_features + 2, True)
    is_empty = weight == 0

    explained = tl.zeros((FEATURES,), tl.float64)
    to_mean, anchor_square, mean_square = explained, explained, explained
    for first in range(0, n_features, FEATURES):
        features = first + tl.arange(0, FEATURES)
        cells, exists = row + features, features < n_features
        sums = _added(old_stats, changes, stats, stats_row + features, exists)
        anchor = tl.load(anchors + cells, mask=exists, other=0.0)
        shift = sums / tl.where(is_empty, 1, weight)
        step, mean = anchor - tl.load(old_points + cells, exists, 0.0) + shift, anchor + shift
        tl.store(means + cells, mean, mask=exists)
        explained += shift * sums
        to_mean += step * step
        anchor_square += anchor * anchor
        mean_square += mean * mean
    spread = anchor_cost - tl.sum(explained)
    tl.debug_barrier()  # The next loop reads what this one wrote.

    value_square = tl.zeros((FEATURES,), tl.float64)
    for first in range(0, n_features, FEATURES):
        features = first + tl.arange(0, FEATURES)
        cells, exists = row + features, features < n_features
        target, point = (
            tl.load(means + cells, exists, 0.0),
            tl.load(old_points + cells, exists, 0.0),
        )
        if UNIT:
            cancelled = tl.sum(mean_square) < _NO_DIRECTION
            length = tl.sqrt(tl.where(cancelled, 1, tl.sum(mean_square)))
            target = tl.where(cancelled, point, target / length)
            tl.store(targets + cells, target, mask=exists)
        trend = carried * (target - tl.load(old_targets + cells, exists, 0.0))
        value = (target + trend + overshoot * (target - point)).to(values.dtype.element_ty)
        value = tl.where(is_empty, tl.load(old_values + cells, exists, 0.0), value)
        tl.store(values + cells, value, mask=exists)
        value_square += value.to(tl.float64) * value.to(tl.float64)
    tl.debug_barrier()

    moves, differs = tl.zeros((FEATURES,), tl.float64), tl.zeros((FEATURES,), tl.int32)
    for first in range(0, n_features, FEATURES):
        features = first + tl.arange(0, FEATURES)
        cells, exists = row + features, features < n_features
        value = tl.load(values + cells, exists, 0.0)
        point = value.to(tl.float64)
        if UNIT:
            point /= tl.sqrt(tl.sum(value_square))
        tl.store(points + cells, point, mask=exists)
        moves += cost_terms(point - tl.load(old_points + cells, exists, 0.0), SQUARED)
        differs |= (value != tl.load(old_values + cells, exists, 0.0)).to(tl.int32)
    movement = tl.sqrt(tl.sum(moves)) if SQUARED else tl.sum(moves)

    peak_weight = tl.maximum(tl.load(peak_weights + cluster), weight)
    peak_cost = tl.maximum(tl.load(peak_costs + cluster), anchor_cost)
    is_inaccurate = (weighted > 0) & (peak_weight * _EPSILON**0.25 > weight)
    if SQUARED:
        held = spread + weight * (tl.sum(anchor_square) * _EPSILON**2)
        is_inaccurate |= peak_cost * _EPSILON**0.25 > held
    own = found + cluster
    tl.store(own + n_clusters * _EMPTY, is_empty.to(tl.float64))
    tl.store(own + n_clusters * _MOVING, ((movement > 0) & (tl.max(differs) > 0)).to(tl.float64))
    tl.store(own + n_clusters * _INACCURATE, is_inaccurate.to(tl.float64))
    tl.store(own + n_clusters * _COST, spread + weight * tl.sum(to_mean))
    tl.store(own + n_clusters * _SPREAD, spread)
    tl.store(own + n_clusters * _MOVEMENT, movement)
    tl.store(own + n_clusters * _PEAK_WEIGHT, peak_weight)
    tl.store(own + n_clusters * _PEAK_COST, peak_cost)


@jit
def _added(
    old_stats: tl.tensor, changes: tl.tensor, stats: tl.tensor, cells: tl.tensor, exists: tl.tensor
) -> tl.tensor:
    total = tl.load(old_stats + cells, exists, 0.0) + tl.load(changes + cells, exists, 0.0)
    tl.store(stats + cells, total, mask=exists)
    return total


@jit
def _summarize(
    found: tl.tensor, n_clusters: tl.tensor, n_changed: tl.tensor, status: tl.tensor
) -> None:
    kinds = tl.arange(0, 8)
    totals = tl.zeros((8, 128), tl.float64)
    for first in range(0, n_clusters, 128):
        clusters = first + tl.arange(0, 128)[None, :]
        wanted = (kinds[:, None] <= _SPREAD) & (clusters < n_clusters)
        totals += tl.load(found + kinds[:, None] * n_clusters + clusters, mask=wanted, other=0.0)
    tl.store(status, tl.load(n_changed).to(tl.float64))
    tl.store(status + 1 + kinds, tl.sum(totals, axis=1), mask=kinds <= _SPREAD)
