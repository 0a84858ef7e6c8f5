"""The twin of `update_centers` for sparse rows.

Here the (clusters, features) arrays can outweigh the rows, so as few as possible are made. The
sums are plain ones, which a moved row changes only where it stores a value. They and the centres
are laid out by column, as the assignment reads them, and one pass leads from the one to the other.
Whatever else the dense update returns is made only if someone asks for it.

Plain sums lose digits where clusters are tight. The run is then recounted, and goes on densely.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, cast

import numpy as np

from kmeans_xp._kernels.numba.arguments import Doubles, Int, Int32s, Int64s, Reals
from kmeans_xp._kernels.numba.compiler import Kernel, compiled
from kmeans_xp._kernels.numba.launch import run_parts, take_part
from kmeans_xp._kernels.numba.scalars import at, lesser, pointer
from kmeans_xp._kernels.numba.sparse.rows import VALUE_WORK, Compressed, compressed, row_scale
from kmeans_xp._kernels.numba.spin_pool import enter_kernel
from kmeans_xp._kernels.numba.transpose import prefetch
from kmeans_xp._kernels.portable import update as dense
from kmeans_xp._kernels.portable.assignment import Centers, Changes
from kmeans_xp._kernels.portable.sums import ClusterStats
from kmeans_xp._kernels.portable.update import NO_DIRECTION, Momentum, RunningStats, Status, Update
from kmeans_xp._kernels.sparse.points import Points, embedded_squares, in_rows
from kmeans_xp._kernels.sparse.sums import LateStats, MovedStats
from kmeans_xp._runtime.arrays import HostArray
from kmeans_xp._runtime.metric import Metric
from kmeans_xp._runtime.plan import Plan

# What is left of a sum below this share of its size has lost over a third of its digits.
_LEAST_SHARE = 2.0**-18
# The pass takes whole columns in runs of about this many cells, long enough for vector loops.
_RUN = 256
_PARTS = 16


@dataclass(frozen=True)
class _Centers:
    """Passes for `Centers`. No bounds read `movement`, so it need only be 0 where nothing moves."""

    plan: Plan
    metric: Metric
    values: HostArray
    squares: HostArray
    movement: HostArray

    @cached_property
    def points(self) -> HostArray:
        return np.asarray(self.metric.embed(np, self.values.astype(np.float64, copy=False)))

    def moved_to(self, plan: Plan, metric: Metric, values: HostArray) -> Centers:
        return _as_dense(self).moved_to(plan, metric, in_rows(plan, values))


def _as_dense(centers: Any) -> Centers:
    if isinstance(centers, Centers):
        return centers
    start = Centers.start(centers.plan, centers.metric, in_rows(centers.plan, centers.values))
    return start._replace(movement=centers.movement)


class _Totals(NamedTuple):
    """For each cluster."""

    sizes: HostArray
    n_weighted: HostArray
    """Rows of positive weight."""
    weights: HostArray
    squares: HostArray
    """The weighted sum of the rows' squared lengths."""


@dataclass(frozen=True)
class _PlainStats(LateStats):
    plan: Plan
    anchors: HostArray
    by_column: HostArray
    """(features, clusters): the weighted sums of the rows. The next update overwrites it."""
    totals: _Totals

    @property
    def sizes(self) -> HostArray:
        return self.totals.sizes

    @property
    def weights(self) -> HostArray:
        return self.totals.weights

    @cached_property
    def dense(self) -> ClusterStats:
        sizes, _, weights, squares = self.totals
        sums = self.by_column.T - weights[:, None] * self.anchors
        costs = squares - np.vecdot(self.anchors, self.by_column.T + sums)
        return ClusterStats(np.column_stack([sums, sizes, weights, costs]))


@dataclass(frozen=True)
class _Update:
    """Passes for `Update`."""

    running: RunningStats
    costs: HostArray
    next_centers: _Centers
    status: Status

    @cached_property
    def means(self) -> HostArray:
        stats = cast(_PlainStats, self.running.stats)
        is_empty, means = stats.weights == 0, stats.by_column.T.copy(order="C")
        means /= np.where(is_empty, 1, stats.weights)[:, None]
        means[is_empty] = stats.anchors[is_empty]
        return means


def update_centers(
    plan: Plan,
    metric: Metric,
    centers: Centers,
    running: RunningStats,
    changes: Changes,
    weighted: bool,
    momentum: Momentum | None,
) -> Update:
    moved: Any = changes.stats
    held: Any = running.stats
    if not isinstance(moved, MovedStats) or (isinstance(held, ClusterStats) and held.sizes.any()):
        changes = Changes(ClusterStats(moved.table), changes.n_changed)
        running = running._replace(targets=np.ascontiguousarray(running.targets, np.float64))
        return dense.update_centers(
            plan, metric, _as_dense(centers), running, changes, weighted, momentum
        )
    stats = _with_moves(plan, held, moved)
    weights, squares = stats.weights, stats.totals.squares
    points = moved.points or Points(plan, metric, centers.values)
    divisors, stays = weights, weights == 0
    if metric.unit:
        divisors = np.sqrt(np.einsum("ji,ji->i", stats.by_column, stats.by_column))
        stays = stays | (divisors * divisors < NO_DIRECTION * weights * weights)
    scales = np.where(stays, 0, 1 / np.where(stays, 1, divisors))
    values, targets, found = _move(plan, stats.by_column, scales, points, running.targets, momentum)

    costs = squares - 2 * found.products * points.scales + weights * points.squares
    spreads = squares - found.sum_squares / np.where(weights > 0, weights, 1)
    costs, spreads = np.maximum(costs, 0), np.maximum(spreads, 0)
    # A cluster with no weight has had its sums cleared.
    peak_weights = np.maximum(running.peak_weights, weights) * (weights != 0)
    peak_squares = np.maximum(running.peak_costs, squares) * (weights != 0)
    has_shrunk = (_LEAST_SHARE * peak_squares > squares) | (_LEAST_SHARE * peak_weights > weights)
    is_inaccurate = has_shrunk | (_LEAST_SHARE * peak_squares.sum() > spreads.sum())
    is_inaccurate |= (weights <= 0) & (stats.totals.n_weighted > 0)
    counts = [np.count_nonzero(each) for each in (weights == 0, found.steps, is_inaccurate)]
    status = Status(*map(float, (changes.n_changed[0], *counts, costs.sum(), spreads.sum())))
    stats_as_dense = cast(ClusterStats, stats)
    running = RunningStats(running.anchors, stats_as_dense, peak_weights, peak_squares, targets)
    following = _Centers(plan, metric, values, found.squares, np.sqrt(found.steps))
    return cast(Update, _Update(running, costs, following, status))


def _with_moves(plan: Plan, held: Any, moved: MovedStats) -> _PlainStats:
    (n_clusters, n_features), values, moves = moved.anchors.shape, moved.values, moved.moves
    is_new = isinstance(held, ClusterStats)
    sums = np.zeros((n_features, n_clusters)) if is_new else held.by_column
    squares = embedded_squares(moved.metric, values.squares[moves.rows])
    terms = moves.signs, np.sign(moves.shares), moves.shares, moves.shares * squares
    totals = np.array([np.bincount(moves.clusters, each, n_clusters) for each in terms], np.float64)
    totals += 0 if is_new else np.array(held.totals)
    # A part takes all the moves of its clusters, in order. Fewer would share cache lines.
    part_clusters = max(32, -(-n_clusters // plan.n_threads))
    work = 1 + 2 * VALUE_WORK * values.values_per_row * len(moves.rows) // n_clusters
    listed = _Moves(moves.rows, moves.clusters.astype(np.int32, copy=False), moves.shares)
    arguments = compressed(values, moved.metric.unit), listed, n_clusters, sums.ravel()
    run_parts(plan, compiled(_build_add, values.dtype), n_clusters, part_clusters, work, *arguments)
    emptied = (totals[1] == 0) & (np.bincount(moves.clusters, minlength=n_clusters) > 0)
    if emptied.any():
        sums[:, emptied] = totals[2:, emptied] = 0
    return _PlainStats(plan, moved.anchors, sums, _Totals(*totals))


class _Moves(NamedTuple):
    rows: Int64s
    clusters: Int32s
    shares: Doubles


def _build_add() -> Kernel:
    def add(queue: Int64s, rows: Compressed, moves: _Moves, n_clusters: Int, sums: Doubles) -> None:
        enter_kernel(queue)
        data, columns, last = pointer(rows.data), pointer(rows.columns), len(moves.rows) - 1
        while True:
            part, start, stop = take_part(queue)
            if part < 0:
                return
            for move in range(len(moves.rows)):
                row, cluster = moves.rows[move], moves.clusters[move]
                # The row of a later move is fetched now, and the cells of the next one.
                later = rows.starts[moves.rows[lesser(move + 8, last)]]
                for line in range(3):
                    prefetch(at(data, later + 8 * line))
                    prefetch(at(columns, later + 16 * line))
                upcoming = lesser(move + 2, last)
                if start <= moves.clusters[upcoming] < stop:
                    ahead, cells = moves.rows[upcoming], at(pointer(sums), moves.clusters[upcoming])
                    for place in range(rows.starts[ahead], rows.starts[ahead + 1]):
                        prefetch(at(cells, columns[place] * n_clusters))
                if start <= cluster < stop:
                    share, own = (
                        moves.shares[move] * row_scale(rows, row),
                        at(pointer(sums), cluster),
                    )
                    for place in range(rows.starts[row], rows.starts[row + 1]):
                        own[columns[place] * n_clusters] += share * data[place]

    return add


class _Found(NamedTuple):
    """For each cluster, sums over the columns."""

    sum_squares: HostArray
    products: HostArray
    """Of the sums and the present centre."""
    squares: HostArray
    """Of the next centre."""
    steps: HostArray
    """Squared, from the present centre to the next."""


class _Tables(NamedTuple):
    """Laid out by column. Without momentum the last two are empty."""

    sums: Doubles
    present: Reals
    following: Reals
    earlier_targets: Reals
    targets: Reals


def _move(
    plan: Plan,
    sums: HostArray,
    scales: HostArray,
    points: Points,
    earlier_targets: HostArray,
    momentum: Momentum | None,
) -> tuple[HostArray, HostArray, _Found]:
    """The next centres and their targets, which are `scales` times the sums, or else stay."""
    present, (n_features, n_clusters) = points.by_column, sums.shape
    following = targets = np.empty_like(present)
    extras = [np.empty(0, present.dtype)] * 2
    if momentum:
        targets = np.empty_like(present)
        extras = [in_rows(plan, earlier_targets.T).astype(present.dtype, copy=False), targets]
    tables = _Tables(*(each.ravel() for each in (sums, present, following, *extras)))
    per_run = -(-_RUN // n_clusters)
    factors = [scales, scales == 0, *((scales != 0) * share for share in momentum or (0, 0))]
    n_runs = -(-n_features // per_run)
    part_runs = max(64, -(-n_runs // _PARTS))
    found = np.zeros((-(-n_runs // part_runs), len(_Found._fields), per_run, n_clusters))
    arguments = tables, np.tile(factors, per_run).ravel(), found.ravel()
    kernel = compiled(_build_move, present.dtype)
    run_parts(plan, kernel, n_runs, part_runs, 32 * per_run * n_clusters, *arguments)
    return following.T, targets.T, _Found(*found.sum(axis=(0, 2)))


def _build_move() -> Kernel:
    def move(queue: Int64s, tables: _Tables, factors: Doubles, found: Doubles) -> None:
        enter_kernel(queue)
        run = len(factors) // 4
        scales, stays = pointer(factors), at(pointer(factors), run)
        carried, overshoot = at(stays, run), at(stays, 2 * run)
        while True:
            part, start, stop = take_part(queue)
            if part < 0:
                return
            sum_squares = at(pointer(found), 4 * part * run)
            products, squares = at(sum_squares, run), at(sum_squares, 2 * run)
            steps = at(sum_squares, 3 * run)
            for number in range(start, stop):
                first = number * run
                sums, old = at(pointer(tables.sums), first), at(pointer(tables.present), first)
                new = at(pointer(tables.following), first)
                length = lesser(run, len(tables.sums) - first)
                # Short loops, so that the compiler can rule out overlaps and use vectors.
                targets = at(pointer(tables.targets), first) if len(tables.targets) else new
                for i in range(length):
                    targets[i] = sums[i] * scales[i] + old[i] * stays[i]
                earlier = at(pointer(tables.earlier_targets), first)
                for i in range(length if len(tables.targets) else 0):
                    trend = carried[i] * (targets[i] - earlier[i])
                    new[i] = targets[i] + trend + overshoot[i] * (targets[i] - old[i])
                for i in range(length):
                    sum_squares[i] += sums[i] * sums[i]
                    products[i] += sums[i] * old[i]
                for i in range(length):
                    value = np.float64(new[i])
                    squares[i] += value * value
                    steps[i] += (value - old[i]) * (value - old[i])

    return move
