"""Half-precision copies of rows and centres, which the screen multiplies on the tensor cores.

Both are embedded, moved to an origin amid the data, scaled by a power of two, clamped, and padded
with zeros to `WIDTH`. Beside each stand its squared length and how far rounding moved it.
"""

import triton.language as tl

from kmeans_xp._kernels.triton.launch import jit
from kmeans_xp._kernels.triton.tiles import load_wide, unit_scales

# Twice this is still a finite half.
CLAMP = tl.constexpr(30000.0)
# A typical row's largest value is scaled to about this, far from both the clamp and underflow.
_TYPICAL_EXPONENT = tl.constexpr(4)
# The squared length given to the centres that pad a tile, which no real score reaches.
_NOWHERE = tl.constexpr(1e30)
# A frame is the origin, followed by the scale. These are the slots of a step's int32 counters.
N_ACTIVE, N_DOUBTFUL, MOST_DRIFT, MOST_ROUNDING, MOST_LENGTH = map(tl.constexpr, range(5))
N_COUNTERS = 5


@jit
def find_frame(
    values: tl.tensor,
    row_stride: tl.tensor,
    column_stride: tl.tensor,
    n_rows: tl.tensor,
    n_features: tl.tensor,
    centers: tl.tensor,
    n_clusters: tl.tensor,
    frame: tl.tensor,
    UNIT: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    """The origin is the median of 16 rows and 16 centres. Only the speed depends on it."""
    sample = tl.arange(0, 32).to(tl.int64)
    is_row = sample < 16
    rows = values + sample % 16 * n_rows // 16 * row_stride
    points = centers + sample % 16 * n_clusters // 16 * n_features
    row_scales = unit_scales(rows, is_row, column_stride, n_features, UNIT, 8)
    point_scales = unit_scales(points, ~is_row, 1, n_features, UNIT, 8)
    extents = tl.zeros((32,), tl.float64)
    for first in range(0, WIDTH, 8):
        features = first + tl.arange(0, 8)
        tile = load_wide(rows, is_row, features, column_stride, n_features) * row_scales[:, None]
        tile += load_wide(points, ~is_row, features, 1, n_features) * point_scales[:, None]
        origin = _ranked(tile, 16)
        tl.store(frame + features, origin)
        extents = tl.maximum(extents, tl.max(tl.abs(tile - origin[None, :]), axis=1))
    extent = tl.max(_ranked(extents[:, None], 24))
    extent = tl.where(extent > 0, extent, tl.max(extents))
    exponent = tl.where(extent > 1e-150, extent, 1).to(tl.int64, bitcast=True) >> 52
    tl.store(
        frame + WIDTH, ((2046 - exponent + _TYPICAL_EXPONENT) << 52).to(tl.float64, bitcast=True)
    )


@jit
def _ranked(tile: tl.tensor, RANK: tl.constexpr) -> tl.tensor:
    """The RANK-th least value of each column."""
    ranks = tl.sum((tile[None, :, :] <= tile[:, None, :]).to(tl.int32), axis=1)
    return tl.min(tl.where(ranks >= RANK, tile, float("inf")), axis=0)


@jit
def _round(
    starts: tl.tensor,
    inside: tl.tensor,
    column_stride: tl.tensor,
    n_features: tl.tensor,
    frame: tl.tensor,
    half_starts: tl.tensor,
    wide_starts: tl.tensor,
    UNIT: tl.constexpr,
    WIDTH: tl.constexpr,
    FEATURES: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """Store the halves of some rows, and return their squared lengths and their rounding errors.

    With `wide_starts` they are centres: the halves are times -2, and the exact points are kept.
    """
    scales = unit_scales(starts, inside, column_stride, n_features, UNIT, FEATURES)
    scale = tl.load(frame + WIDTH)
    squares = tl.zeros((starts.shape[0], FEATURES), tl.float32)
    errors = squares
    for first in range(0, WIDTH, FEATURES):
        features = first + tl.arange(0, FEATURES)
        tile = load_wide(starts, inside, features, column_stride, n_features) * scales[:, None]
        shifted = (tile - tl.load(frame + features)[None, :]) * scale
        single = tl.clamp(shifted.to(tl.float32), -CLAMP, CLAMP)
        half = tl.where(inside[:, None], single, 0).to(tl.float16)
        rounded = half.to(tl.float32)
        squares += rounded * rounded
        errors += (single - rounded) * (single - rounded)
        cells = half_starts[:, None] + features[None, :]
        if wide_starts is None:
            tl.store(cells, half, mask=inside[:, None])
        else:
            tl.store(cells, (-2 * rounded).to(tl.float16))
            exists = inside[:, None] & (features < n_features)[None, :]
            tl.store(wide_starts[:, None] + features[None, :], tile, mask=exists)
    square = tl.sum(squares, axis=1)
    # The other terms allow for the way through float32, and for squares that underflow.
    error = 1.001 * tl.sqrt(tl.sum(errors, axis=1)) + 2e-7 * tl.sqrt(square) + 1e-15
    if UNIT:  # The recheck normalises in another order.
        error += (scale * (n_features + 8) * 2.0**-52).to(tl.float32)
    return square, error


@jit
def round_rows(
    values: tl.tensor,
    row_stride: tl.tensor,
    column_stride: tl.tensor,
    n_rows: tl.tensor,
    n_features: tl.tensor,
    frame: tl.tensor,
    half_rows: tl.tensor,
    row_squares: tl.tensor,
    row_errors: tl.tensor,
    UNIT: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    FEATURES: tl.constexpr,
) -> None:
    rows = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    starts, halves, inside = values + rows * row_stride, half_rows + rows * WIDTH, rows < n_rows
    square, error = _round(
        starts, inside, column_stride, n_features, frame, halves, None, UNIT, WIDTH, FEATURES
    )
    tl.store(row_squares + rows, square, mask=inside)
    tl.store(row_errors + rows, error, mask=inside)


@jit
def round_centers(
    centers: tl.tensor,
    movement: tl.tensor,
    n_clusters: tl.tensor,
    n_features: tl.tensor,
    frame: tl.tensor,
    points: tl.tensor,
    half_centers: tl.tensor,
    center_squares: tl.tensor,
    drifts: tl.tensor,
    counters: tl.tensor,
    UNIT: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    FEATURES: tl.constexpr,
) -> None:
    """Also scales each centre's `movement` into `drifts`, and notes the maxima in `counters`."""
    rows = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    starts, inside = centers + rows * n_features, rows < n_clusters
    halves, wide = half_centers + rows * WIDTH, points + rows * n_features
    square, error = _round(
        starts, inside, 1, n_features, frame, halves, wide, UNIT, WIDTH, FEATURES
    )
    tl.store(center_squares + rows, tl.where(inside, square, _NOWHERE))
    drift = tl.load(movement + rows, mask=inside, other=0.0) * tl.load(frame + WIDTH)
    drift = 1.001 * tl.minimum(drift, _NOWHERE).to(tl.float32)
    tl.store(drifts + rows, drift)
    _note_maximum(counters + MOST_DRIFT, drift)
    _note_maximum(counters + MOST_ROUNDING, tl.where(inside, error, 0))
    _note_maximum(counters + MOST_LENGTH, tl.sqrt(square))


@jit
def _note_maximum(counter: tl.tensor, values: tl.tensor) -> None:
    """Floats that are not negative order as integers do."""
    tl.atomic_max(counter, tl.max(values).to(tl.int32, bitcast=True), sem="relaxed")


@jit
def noted_maximum(counter: tl.tensor) -> tl.tensor:
    return tl.load(counter).to(tl.float32, bitcast=True)
