"""What every kernel is built from: tiles of rows, their costs, and lists of rows.

`starts` points to the first value of each row of a tile.
"""

from typing import Any

import triton.language as tl

from kmeans_xp._kernels.triton.launch import Launch, Options, empty, jit, n_tiles, tile_width
from kmeans_xp._runtime.arrays import Array
from kmeans_xp._runtime.plan import Plan

# Every tile adds to a list's length with one atomic, so tiles are long.
_LIST_ROWS, _LIST_WARPS = 2048, 4


def feature_tile(n_features: int, most: int = 32) -> int:
    """How many features of a row are read side by side."""
    return tile_width(n_features, 4, most)


def whole_tiles(plan: Plan, n_rows: int, dtype: Any) -> Array:
    """A vector for `n_rows` rows, padded so that a listing kernel can read it with no mask."""
    return empty(plan, n_tiles(n_rows, _LIST_ROWS) * _LIST_ROWS, dtype)


def listing(plan: Plan, kernel: Any, n_rows: int, *arguments: Any) -> Launch:
    """The launch of a kernel that lists some of `n_rows` rows."""
    options = Options(_LIST_WARPS, aligned=("labels", "counted", "gaps", "costs"))
    n_programs = n_tiles(n_rows, _LIST_ROWS)
    return Launch(plan, kernel, n_programs, options, n_rows, *arguments, ROWS=_LIST_ROWS)


@jit
def _row_sums(terms: tl.tensor) -> tl.tensor:
    """In pairs, so that the order does not depend on how the compiler shares the tile out."""
    for _ in tl.static_range(7):  # Up to 128 terms.
        if terms.shape[1] > 1:
            terms = tl.sum(tl.reshape(terms, (terms.shape[0], terms.shape[1] // 2, 2)), axis=2)
    return tl.reshape(terms, (terms.shape[0],))


@jit
def load_wide(
    starts: tl.tensor,
    inside: tl.tensor,
    features: tl.tensor,
    column_stride: tl.tensor,
    n_features: tl.tensor,
) -> tl.tensor:
    """(rows, features) in float64, with zeros past either end."""
    cells = starts[:, None] + (features * column_stride)[None, :]
    wanted = inside[:, None] & (features < n_features)[None, :]
    return tl.load(cells, mask=wanted, other=0.0).to(tl.float64)


@jit
def unit_scales(
    starts: tl.tensor,
    inside: tl.tensor,
    column_stride: tl.tensor,
    n_features: tl.tensor,
    UNIT: tl.constexpr,
    FEATURES: tl.constexpr,
) -> tl.tensor:
    """The float64 factors that embed the rows: onto the unit sphere with UNIT, and otherwise 1."""
    scales = tl.full((starts.shape[0],), 1, tl.float64)
    if UNIT:
        squares = tl.zeros((starts.shape[0], FEATURES), tl.float64)
        for first in range(0, n_features, FEATURES):
            features = first + tl.arange(0, FEATURES)
            tile = load_wide(starts, inside, features, column_stride, n_features)
            squares += tile * tile
        total = _row_sums(squares)
        scales = 1 / tl.sqrt(tl.where(total > 0, total, 1))
    return scales


@jit
def load_offsets(
    starts: tl.tensor,
    scales: tl.tensor,
    own_points: tl.tensor,
    inside: tl.tensor,
    features: tl.tensor,
    column_stride: tl.tensor,
    n_features: tl.tensor,
) -> tl.tensor:
    """Each embedded row less a contiguous float64 point of its own."""
    embedded = load_wide(starts, inside, features, column_stride, n_features) * scales[:, None]
    return embedded - load_wide(own_points, inside, features, 1, n_features)


@jit
def cost_terms(offsets: tl.tensor, SQUARED: tl.constexpr) -> tl.tensor:
    return offsets * offsets if SQUARED else tl.abs(offsets)


@jit
def wide_costs(
    starts: tl.tensor,
    scales: tl.tensor,
    own_points: tl.tensor,
    inside: tl.tensor,
    column_stride: tl.tensor,
    n_features: tl.tensor,
    SQUARED: tl.constexpr,
    FEATURES: tl.constexpr,
) -> tl.tensor:
    """Each row's cost at its own point, by float64 differences."""
    costs = tl.zeros((starts.shape[0], FEATURES), tl.float64)
    for first in range(0, n_features, FEATURES):
        features = first + tl.arange(0, FEATURES)
        offsets = load_offsets(
            starts, scales, own_points, inside, features, column_stride, n_features
        )
        costs += cost_terms(offsets, SQUARED)
    return _row_sums(costs)


@jit
def reserve(length: tl.tensor, wanted: tl.tensor) -> tl.tensor:
    """Places at the end of a list for the `wanted` items, whose order differs from run to run."""
    flags = wanted.to(tl.int32)
    count = tl.sum(flags, axis=0)
    first = tl.atomic_add(length, count.to(length.dtype.element_ty), mask=count > 0, sem="relaxed")
    return first + tl.cumsum(flags, axis=0) - 1
