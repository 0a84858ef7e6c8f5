"""The kernels that label rows: bounds skip some, halves settle most, and float64 the rest.

A row's *gap* is a lower bound on how much farther its runner-up is than its centre, as in
Hamerly, "Making k-means even faster", 2010. Where the screen leaves a row in doubt, its gap holds
minus the score that a contender must be within.
"""

import triton
import triton.language as tl

from kmeans_xp._kernels.triton.halves import (
    CLAMP,
    MOST_DRIFT,
    MOST_LENGTH,
    MOST_ROUNDING,
    N_ACTIVE,
    N_DOUBTFUL,
    noted_maximum,
)
from kmeans_xp._kernels.triton.launch import jit
from kmeans_xp._kernels.triton.tiles import reserve, unit_scales, wide_costs

_HAS_ASSEMBLY = tl.constexpr(not triton.knobs.runtime.interpret)
_LAST = tl.constexpr(2**31 - 1)


@jit
def list_active(
    n_rows: tl.tensor,
    labels: tl.tensor,
    gaps: tl.tensor,
    drifts: tl.tensor,
    listed: tl.tensor,
    counters: tl.tensor,
    ROWS: tl.constexpr,
) -> None:
    """Take the centres' drift off the gaps, and list the rows that have none left."""
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    inside = rows < n_rows
    own = tl.load(drifts + tl.where(inside, tl.load(labels + rows), 0))
    gap = tl.load(gaps + rows) * (1 - 2.0**-22) - (own + noted_maximum(counters + MOST_DRIFT))
    tl.store(gaps + rows, gap)
    wanted = inside & ~(gap > 0)
    tl.store(listed + reserve(counters + N_ACTIVE, wanted), rows, mask=wanted)


@jit
def list_doubtful(
    n_rows: tl.tensor,
    gaps: tl.tensor,
    costs: tl.tensor,
    rounding: tl.tensor,
    listed: tl.tensor,
    counters: tl.tensor,
    ROWS: tl.constexpr,
) -> None:
    """List the rows with no gap. With `costs`, `gaps` holds the runner-up's costs instead."""
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    inside = rows < n_rows
    gap = tl.load(gaps + rows)
    if costs is not None:
        # The last term is for values that were flushed to zero.
        gap -= tl.load(costs + rows) * (1 + rounding) + 1e-30
    wanted = inside & ~(gap > 0)
    tl.store(listed + reserve(counters + N_DOUBTFUL, wanted), rows, mask=wanted)


@jit
def _scores(
    head: tl.tensor,
    cells: tl.tensor,
    squares: tl.tensor,
    half_centers: tl.tensor,
    center_squares: tl.tensor,
    clusters: tl.tensor,
    WIDTH: tl.constexpr,
) -> tl.tensor:
    """Squared distances between rounded rows and centres. `head` is what `cells` point to."""
    features: tl.constexpr = cells.shape[1]
    scores = squares[:, None] + tl.load(center_squares + clusters)[None, :]
    slopes = half_centers + clusters[None, :] * WIDTH + tl.arange(0, features)[:, None]
    if features == WIDTH:
        scores = tl.dot(head, tl.load(slopes), scores)
    else:
        for first in range(0, WIDTH, features):
            scores = tl.dot(tl.load(cells + first), tl.load(slopes + first), scores)
    return scores


@jit
def _merge(
    best: tl.tensor, second: tl.tensor, other_best: tl.tensor, other_second: tl.tensor
) -> tuple[tl.tensor, tl.tensor]:
    runner_up = tl.minimum(tl.maximum(best, other_best), tl.minimum(second, other_second))
    return tl.minimum(best, other_best), runner_up


@jit
def _two_least(scores: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """Each row's two least scores as integers, with their places in the lowest bits."""
    count: tl.constexpr = scores.shape[1]
    bits, places = scores.to(tl.int32, bitcast=True), tl.arange(0, count)[None, :]
    if _HAS_ASSEMBLY:
        # One instruction, where the compiler would emit two; and one reduction for both.
        operands = [bits, tl.full((1, 1), -count, tl.int32), places]
        assembly: tl.constexpr = "lop3.b32 $0, $1, $2, $3, 0xEA;"
        keys = tl.inline_asm_elementwise(assembly, "=r,r,r,r", operands, tl.int32, True, 1)
        least, runner_up = tl.reduce((keys, tl.full(keys.shape, _LAST, tl.int32)), 1, _merge)
    else:
        keys = (bits & -count) | places
        least = tl.min(keys, axis=1)
        runner_up = tl.min(tl.where(keys == least[:, None], _LAST, keys), axis=1)
    return least, runner_up


@jit
def _gaps(
    near: tl.tensor,
    far: tl.tensor,
    square: tl.tensor,
    error: tl.tensor,
    counters: tl.tensor,
    WIDTH: tl.constexpr,
) -> tl.tensor:
    """From a row's two least scores, its squared length and its rounding error.

    A score is off by at most `gamma` (|row| + |centre|)^2, and rounding has moved a centre by at
    most `epsilon` |centre|. Here |centre| is at most the longest centre's length, and also at most
    |row| + their distance, so that one far centre widens nobody's margin.
    """
    gamma: tl.constexpr = (WIDTH + 32) * 2.0**-23
    epsilon: tl.constexpr = 1.01 * 2.0**-11
    length = tl.sqrt(square)
    longest = length + noted_maximum(counters + MOST_LENGTH)
    most_off, own_off = gamma * longest * longest, 8 * gamma * square
    most_moved = error + noted_maximum(counters + MOST_ROUNDING)
    own_moved = 2.01 * error + epsilon * length + WIDTH * 2.0**-24

    upper = tl.sqrt(tl.minimum(near + most_off, (near + own_off) * (1 / (1 - 2 * gamma))))
    upper += tl.minimum(most_moved, own_moved + epsilon * upper)
    lower = tl.maximum(far - most_off, (far - own_off) * (1 / (1 + 2 * gamma)))
    lower = tl.sqrt(tl.maximum(lower, 0))
    lower -= tl.minimum(most_moved, own_moved + epsilon * lower)

    reach = upper + tl.minimum(most_moved, own_moved + epsilon * upper)
    limit = reach * reach
    limit += tl.minimum(most_off, own_off + 2 * gamma * limit)
    gap = tl.where(lower > upper, lower - upper, -limit)
    # Clamping can only have brought a centre nearer, so it matters only for the row's own.
    return tl.where(upper + length < 0.9 * CLAMP, gap, float("-inf"))


@jit
def screen(
    half_rows: tl.tensor,
    row_squares: tl.tensor,
    row_errors: tl.tensor,
    n_rows: tl.tensor,
    half_centers: tl.tensor,
    center_squares: tl.tensor,
    n_clusters: tl.tensor,
    listed: tl.tensor,
    most_listed: tl.tensor,
    counters: tl.tensor,
    labels: tl.tensor,
    gaps: tl.tensor,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    CLUSTERS: tl.constexpr,
    FEATURES: tl.constexpr,
) -> None:
    """Label the active rows and give them gaps; or all rows, if over `most_listed` are active."""
    is_listed = tl.load(counters + N_ACTIVE) <= most_listed
    count = tl.where(is_listed, tl.load(counters + N_ACTIVE), n_rows)
    for start in range(tl.program_id(0) * ROWS, count, tl.num_programs(0) * ROWS):
        places = start + tl.arange(0, ROWS)
        rows = tl.minimum(places, count - 1)
        rows = tl.load(listed + rows, mask=is_listed, other=rows)
        cells = half_rows + rows.to(tl.int64)[:, None] * WIDTH + tl.arange(0, FEATURES)[None, :]
        head, square = tl.load(cells), tl.load(row_squares + rows)
        error = tl.load(row_errors + rows)
        label = tl.zeros((ROWS,), tl.int32)
        best = tl.full((ROWS,), _LAST, tl.int32)
        second = best
        for first in range(0, n_clusters, CLUSTERS):
            clusters = first + tl.arange(0, CLUSTERS)
            scores = _scores(head, cells, square, half_centers, center_squares, clusters, WIDTH)
            least, runner_up = _two_least(scores)
            label = tl.where(least < best, first + (least & (CLUSTERS - 1)), label)
            best, second = _merge(best, second, least, runner_up)
        near = tl.maximum(best | (CLUSTERS - 1), 0).to(tl.float32, bitcast=True)
        far = tl.maximum(second & -CLUSTERS, 0).to(tl.float32, bitcast=True)
        tl.store(labels + rows, label, mask=places < count)
        tl.store(gaps + rows, _gaps(near, far, square, error, counters, WIDTH), mask=places < count)


@jit
def recheck(
    values: tl.tensor,
    row_stride: tl.tensor,
    column_stride: tl.tensor,
    n_rows: tl.tensor,
    n_features: tl.tensor,
    points: tl.tensor,
    n_clusters: tl.tensor,
    labels: tl.tensor,
    listed: tl.tensor,
    counters: tl.tensor,
    half_rows: tl.tensor,
    row_squares: tl.tensor,
    half_centers: tl.tensor,
    center_squares: tl.tensor,
    gaps: tl.tensor,
    SQUARED: tl.constexpr,
    UNIT: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    CLUSTERS: tl.constexpr,
    FEATURES: tl.constexpr,
    EXACT_FEATURES: tl.constexpr,
) -> None:
    """Measure each contender by float64 differences, lowest number first, which settles ties.

    Without `listed`, every row is in doubt. Without halves, every centre contends.
    """
    count = n_rows if listed is None else tl.load(counters + N_DOUBTFUL)
    for start in range(tl.program_id(0) * ROWS, count, tl.num_programs(0) * ROWS):
        places = start + tl.arange(0, ROWS)
        rows = tl.minimum(places, count - 1)
        if listed is not None:
            rows = tl.load(listed + rows)
        starts = values + rows * row_stride
        scales = unit_scales(
            starts, places < count, column_stride, n_features, UNIT, EXACT_FEATURES
        )
        if half_rows is not None:
            cells = half_rows + rows.to(tl.int64)[:, None] * WIDTH + tl.arange(0, FEATURES)[None, :]
            head, square, limit = tl.load(cells), tl.load(row_squares + rows), -tl.load(gaps + rows)
        label = tl.zeros((ROWS,), tl.int32)
        best = tl.full((ROWS,), float("inf"), tl.float64)
        for first in range(0, n_clusters, CLUSTERS):
            clusters = first + tl.arange(0, CLUSTERS)
            due = tl.broadcast_to(clusters[None, :], (ROWS, CLUSTERS))
            if half_rows is not None:
                scores = _scores(head, cells, square, half_centers, center_squares, clusters, WIDTH)
                due = tl.where(scores > limit[:, None], n_clusters, due)
            turn = tl.min(due, axis=1)
            while tl.min(turn, axis=0) < n_clusters:
                own, contends = points + turn.to(tl.int64) * n_features, turn < n_clusters
                cost = wide_costs(
                    starts,
                    scales,
                    own,
                    contends,
                    column_stride,
                    n_features,
                    SQUARED,
                    EXACT_FEATURES,
                )
                wins = contends & (cost < best)
                label, best = tl.where(wins, turn, label), tl.where(wins, cost, best)
                turn = tl.min(tl.where(due > turn[:, None], due, n_clusters), axis=1)
        tl.store(labels + rows, label, mask=places < count)
