"""Lays centres or other points out as the kernels read them."""

from typing import Any, NamedTuple

import triton.language as tl

from kmeans_xp._kernels.triton.launch import Launch, Options, empty, jit, n_tiles, table
from kmeans_xp._kernels.triton.tiles import load_wide, unit_scales
from kmeans_xp._runtime.arrays import Array
from kmeans_xp._runtime.metric import Metric
from kmeans_xp._runtime.plan import Plan

# Columns are padded to this many points, and rows to this many features, so tiles need no masks.
POINTS_PADDING, FEATURES_PADDING = 32, 4
# Both kernels that embed centres use this tile, and so round them alike.
EMBED_ROWS, EMBED_FEATURES = 4, 16
EMBED_OPTIONS = Options(warps=1, fuses=False)


class Points(NamedTuple):
    wide: Array
    """(points, features), embedded, in float64."""
    columns: Array
    """The transpose, padded with zeros, in the rows' type."""


def lay_out(plan: Plan, points: Array, metric: Metric, dtype: Any) -> Points:
    n_points, n_features = points.shape
    height = n_tiles(n_features, FEATURES_PADDING) * FEATURES_PADDING
    width = n_tiles(n_points, POINTS_PADDING) * POINTS_PADDING
    laid = Points(empty(plan, points.shape, plan.xp.float64), empty(plan, (height, width), dtype))
    Launch(
        plan,
        _lay_out,
        width // EMBED_ROWS,
        EMBED_OPTIONS,
        *table(points),
        *laid,
        height,
        width,
        UNIT=metric.unit,
        ROWS=EMBED_ROWS,
        FEATURES=EMBED_FEATURES,
    )()
    return laid


@jit
def _lay_out(
    points: tl.tensor,
    row_stride: tl.tensor,
    column_stride: tl.tensor,
    n_points: tl.tensor,
    n_features: tl.tensor,
    wide: tl.tensor,
    columns: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    UNIT: tl.constexpr,
    ROWS: tl.constexpr,
    FEATURES: tl.constexpr,
) -> None:
    rows = (tl.program_id(0) * ROWS + tl.arange(0, ROWS)).to(tl.int64)
    starts, inside = points + rows * row_stride, rows < n_points
    scales = unit_scales(starts, inside, column_stride, n_features, UNIT, FEATURES)
    for first in range(0, height, FEATURES):
        features = first + tl.arange(0, FEATURES)
        tile = load_wide(starts, inside, features, column_stride, n_features) * scales[:, None]
        exists = inside[:, None] & (features < n_features)[None, :]
        tl.store(wide + rows[:, None] * n_features + features[None, :], tile, mask=exists)
        cells = columns + features.to(tl.int64)[None, :] * width + rows[:, None]
        tl.store(cells, tile.to(columns.dtype.element_ty), mask=(features < height)[None, :])
