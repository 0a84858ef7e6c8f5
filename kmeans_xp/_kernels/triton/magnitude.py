"""The twin of `portable.magnitude.largest_magnitude`."""

import math

import numpy as np
import triton.language as tl

from kmeans_xp._kernels.triton.launch import Launch, Options, aligned_in, jit, n_tiles, table, zeros
from kmeans_xp._kernels.triton.tiles import feature_tile, load_wide
from kmeans_xp._runtime.arrays import Array, to_host
from kmeans_xp._runtime.plan import Plan

# Sixteen loads in flight for each thread, and sixteen programs for each multiprocessor of an H100.
_TILE_CELLS, _MOST_PROGRAMS = 2048, 2112


def largest_magnitude(plan: Plan, values: Array) -> float:
    bits, features = zeros(plan, 1, plan.xp.int64), feature_tile(values.shape[1])
    rows = _TILE_CELLS // features
    n_programs = min(n_tiles(values.shape[0], rows), _MOST_PROGRAMS)
    Launch(
        plan,
        _largest,
        n_programs,
        Options(aligned=aligned_in(values)),
        *table(values),
        bits,
        ROWS=rows,
        FEATURES=features,
    )()
    largest = float(to_host(bits).view(np.float64)[0])
    return math.inf if math.isnan(largest) else largest


@jit
def _largest(
    values: tl.tensor,
    row_stride: tl.tensor,
    column_stride: tl.tensor,
    n_rows: tl.tensor,
    n_features: tl.tensor,
    bits: tl.tensor,
    ROWS: tl.constexpr,
    FEATURES: tl.constexpr,
) -> None:
    """Without their signs, floats order as integers do, and NaN comes last."""
    largest = tl.zeros((ROWS, FEATURES), tl.int64)
    for first_row in range(tl.program_id(0) * ROWS, n_rows, tl.num_programs(0) * ROWS):
        rows = first_row + tl.arange(0, ROWS)
        starts = values + rows * row_stride
        for first in range(0, n_features, FEATURES):
            features = first + tl.arange(0, FEATURES)
            tile = load_wide(starts, rows < n_rows, features, column_stride, n_features)
            largest = tl.maximum(largest, tile.to(tl.int64, bitcast=True) & 0x7FFFFFFFFFFFFFFF)
    tl.atomic_max(bits, tl.max(largest), sem="relaxed")
