"""The twin of `portable.silhouette.euclidean_sums`.

Rows are sorted so that those with the same group in every labelling form a *run*. A program adds
up its targets' distances along each run, and then credits the sum to each of the run's groups.
"""

import triton.language as tl

from kmeans_xp._kernels.triton.distances import pair_costs
from kmeans_xp._kernels.triton.launch import Launch, Options, jit, n_tiles, zeros
from kmeans_xp._kernels.triton.points import POINTS_PADDING, lay_out
from kmeans_xp._runtime import cuda
from kmeans_xp._runtime.arrays import Array
from kmeans_xp._runtime.memory import floats, how_many
from kmeans_xp._runtime.metric import EUCLIDEAN
from kmeans_xp._runtime.plan import Plan

_OPTIONS = Options(warps=4, aligned=("columns", "width"))
# Enough to keep every multiprocessor of a large GPU busy to the end.
_PROGRAMS = 4096


def euclidean_sums(
    plan: Plan, values: Array, groups: Array, n_groups: int, targets: Array | None
) -> Array:
    xp, device = plan.xp, plan.device
    targets = values if targets is None else targets
    (n_rows, n_features), n_targets = values.shape, targets.shape[0]
    order = xp.argsort(_sort_keys(plan, groups), stable=True)
    groups = cuda.contiguous(device.take_rows(groups, order))
    starts_run = xp.any(groups[1:, :] != groups[:-1, :], axis=1)
    runs = xp.cumulative_sum(xp.astype(starts_run, xp.int32), dtype=xp.int32, include_initial=True)
    columns = lay_out(plan, device.take_rows(values, order), EUCLIDEAN, values.dtype).columns
    target_columns = lay_out(plan, targets, EUCLIDEAN, values.dtype).columns

    tile = 256 if values.dtype == xp.float64 else 512  # What the registers hold.
    n_target_tiles = n_tiles(n_targets, tile)
    affordable = how_many(plan.budget // 8, floats(n_groups * n_targets))
    n_stretches = min(n_tiles(_PROGRAMS, n_target_tiles), affordable)
    stretch = n_tiles(n_rows, n_stretches * POINTS_PADDING) * POINTS_PADDING
    sums = zeros(plan, (n_tiles(n_rows, stretch), n_groups, n_targets), xp.float64)
    Launch(
        plan,
        _sum_runs,
        n_target_tiles * sums.shape[0],
        _OPTIONS,
        target_columns,
        target_columns.shape[1],
        n_targets,
        columns,
        columns.shape[1],
        n_rows,
        n_features,
        stretch,
        runs,
        groups,
        groups.shape[1],
        n_groups,
        sums,
        TARGETS=tile,
        ROWS=POINTS_PADDING,
    )()
    return (sums[0, ...] if sums.shape[0] == 1 else xp.sum(sums, axis=0)).T


def _sort_keys(plan: Plan, groups: Array) -> Array:
    """A hash of each row's groups. A collision only splits runs, which costs a little time."""
    xp, keys = plan.xp, plan.xp.astype(groups[:, 0], plan.xp.int64)
    for labelling in range(1, groups.shape[1]):
        keys = keys * 1_000_003 + xp.astype(groups[:, labelling], xp.int64)
    return keys


@jit
def _sum_runs(
    target_columns: tl.tensor,
    target_width: tl.tensor,
    n_targets: tl.tensor,
    columns: tl.tensor,
    width: tl.tensor,
    n_rows: tl.tensor,
    n_features: tl.tensor,
    stretch: tl.tensor,
    runs: tl.tensor,
    groups: tl.tensor,
    n_labellings: tl.tensor,
    n_groups: tl.tensor,
    sums: tl.tensor,
    TARGETS: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    """Each program has a tile of targets, a stretch of rows, and its own part of `sums`."""
    n_target_tiles = tl.cdiv(n_targets, TARGETS)
    number = tl.program_id(0) // n_target_tiles
    targets = tl.program_id(0) % n_target_tiles * TARGETS + tl.arange(0, TARGETS)
    starts, stride = target_columns + tl.minimum(targets, n_targets - 1), target_width.to(tl.int64)
    own_sums = sums + number.to(tl.int64) * n_groups * n_targets + targets
    ones = tl.full((TARGETS,), 1, columns.dtype.element_ty)
    position, stop = number * stretch, tl.minimum((number + 1) * stretch, n_rows)
    total = tl.zeros((TARGETS,), tl.float64)
    for first in range(number * stretch, stop, ROWS):
        tile = columns + tl.multiple_of(first, ROWS)
        lengths = tl.sqrt(pair_costs(starts, ones, stride, n_features, tile, width, True, ROWS))
        rows, end = first + tl.arange(0, ROWS), tl.minimum(first + ROWS, stop)
        tile_runs = tl.load(runs + rows, mask=rows < stop, other=-1)
        while position < end:
            run = tl.load(runs + position)
            total += tl.sum(tl.where((tile_runs == run)[:, None], lengths, 0), axis=0)
            position += tl.sum((tile_runs == run).to(tl.int32), axis=0)
            if tl.load(runs + position, mask=position < stop, other=-1) != run:
                own_groups = groups + (position - 1).to(tl.int64) * n_labellings
                for labelling in range(n_labellings):
                    cells = own_sums + tl.load(own_groups + labelling).to(tl.int64) * n_targets
                    earlier = tl.load(cells, mask=targets < n_targets, other=0.0)
                    tl.store(cells, earlier + total, mask=targets < n_targets)
                total = tl.zeros((TARGETS,), tl.float64)
