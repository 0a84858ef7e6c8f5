"""Exact labels for a block of rows: the buffers, tile sizes and launches of `screen_kernels`."""

from typing import NamedTuple

import numpy as np

from kmeans_xp._kernels.triton import halves, screen_kernels
from kmeans_xp._kernels.triton.distances import rank_centers
from kmeans_xp._kernels.triton.launch import (
    Launch,
    Options,
    aligned_in,
    empty,
    n_tiles,
    table,
    tile_width,
    zeros,
)
from kmeans_xp._kernels.triton.points import EMBED_FEATURES, EMBED_OPTIONS, EMBED_ROWS, lay_out
from kmeans_xp._kernels.triton.tiles import feature_tile, listing, whole_tiles
from kmeans_xp._runtime import cuda
from kmeans_xp._runtime.arrays import Array
from kmeans_xp._runtime.metric import Metric
from kmeans_xp._runtime.plan import Plan

_HALVES = ("half_rows", "half_centers", "center_squares")
# Past this share of active rows, reading them all in order is quicker, and renews every bound.
_MOST_ACTIVE = 0.8
# With fewer cells, a pass over all rows takes less time than the launch that would skip some.
_LEAST_CELLS_TO_SKIP = 2**23
_ROUND_CELLS = 2048  # Sixteen loads in flight for each thread.
_RECHECK_FEATURES = 32  # A warp reads a row side by side.


class Tile(NamedTuple):
    """The sizes come from trials of this design on an H100."""

    rows: int
    clusters: int
    warps: int
    stages: int
    most_programs: int


class Tiling(NamedTuple):
    screen: Tile
    recheck: Tile


def padded_width(n_features: int) -> int:
    return tile_width(n_features, 16, 128) if n_features <= 128 else n_tiles(n_features, 64) * 64


def bytes_per_row(n_features: int) -> int:
    """What a `Screen` holds: the halves, and four numbers."""
    return 2 * padded_width(n_features) + 16


def _tiling(width: int, n_clusters: int, gpu: cuda.Gpu) -> Tiling:
    if width <= 256 or n_clusters <= 128:
        clusters = tile_width(n_clusters, 16, 64)
        return Tiling(Tile(128, clusters, 4, 1, 4224), Tile(16, clusters, 1, 1, 8448))
    # The large tiles take 144 KiB of shared memory, which consumer GPUs lack. From capability 10.0
    # on, they spill registers.
    is_roomy = gpu.shared_bytes >= 160 * 1024 and gpu.capability < 100
    clusters, stages = (256, 3) if is_roomy else (128, 2)
    return Tiling(Tile(128, clusters, 8, stages, 4224), Tile(64, clusters, 8, stages, 2112))


class Screen:
    """Writes exact labels to `labels`, under a squared metric, each time the centres move.

    It allocates and compiles everything when it is made, and never waits for the GPU.
    """

    def __init__(
        self, plan: Plan, values: Array, metric: Metric, centers: Array, labels: Array, reused: bool
    ) -> None:
        """If it is `reused`, `labels` comes from `whole_tiles`."""
        xp, (n_rows, n_features), n_clusters = plan.xp, values.shape, centers.shape[0]
        width = padded_width(n_features)
        tiling = _tiling(width, n_clusters, cuda.describe(plan.device))
        height = n_tiles(n_clusters, tiling.screen.clusters) * tiling.screen.clusters
        frame, points = empty(plan, width + 1, xp.float64), empty(plan, centers.shape, xp.float64)
        half_rows, half_centers = (empty(plan, (n, width), xp.int16) for n in (n_rows, height))
        row_squares, row_errors = (empty(plan, n_rows, xp.float32) for _ in range(2))
        gaps = whole_tiles(plan, n_rows, xp.float32)
        center_squares, drifts = (empty(plan, height, xp.float32) for _ in range(2))
        self._counters = counters = empty(plan, halves.N_COUNTERS, xp.int32)
        self.listed = listed = empty(plan, n_rows, xp.int32)
        """Free for other use between calls."""

        rows, fixed = table(values), {"UNIT": metric.unit, "WIDTH": width}
        framing = *rows, centers, n_clusters, frame
        self._find_frame = Launch(plan, halves.find_frame, 1, Options(), *framing, **fixed)
        features = min(width, 32)
        self._round_rows = Launch(
            plan,
            halves.round_rows,
            n_tiles(n_rows, _ROUND_CELLS // features),
            Options(aligned=(hints := aligned_in(values)) and ("half_rows", *hints)),
            *(*rows, frame, half_rows, row_squares, row_errors),
            ROWS=_ROUND_CELLS // features,
            FEATURES=features,
            **fixed,
        )
        self._round_centers = Launch(
            plan,
            halves.round_centers,
            height // EMBED_ROWS,
            EMBED_OPTIONS,
            *(centers, frame, n_clusters, n_features, frame, points),
            *(half_centers, center_squares, drifts, counters),
            ROWS=EMBED_ROWS,
            FEATURES=EMBED_FEATURES,
            **fixed,
        )
        tile, features = tiling.screen, width if width <= 128 else 64
        self._screen = Launch(
            plan,
            screen_kernels.screen,
            min(n_tiles(n_rows, tile.rows), tile.most_programs),
            Options(tile.warps, tile.stages, _HALVES),
            *(half_rows, row_squares, row_errors, n_rows, half_centers, center_squares, n_clusters),
            *(listed, -1, counters, labels, gaps),
            WIDTH=width,
            ROWS=tile.rows,
            CLUSTERS=tile.clusters,
            FEATURES=features,
        )
        self._list_doubtful = listing(
            plan, screen_kernels.list_doubtful, n_rows, gaps, None, None, listed, counters
        )
        screened = listed, counters, half_rows, row_squares, half_centers, center_squares, gaps
        self._recheck = _rechecking(
            plan, values, metric, points, labels, tiling.recheck, screened, width, features
        )
        self._list_active = None
        if reused and n_rows * max(width, n_clusters) >= _LEAST_CELLS_TO_SKIP:
            self._list_active = listing(
                plan, screen_kernels.list_active, n_rows, labels, gaps, drifts, listed, counters
            )
        self._most_listed, self._is_new = np.int32(_MOST_ACTIVE * n_rows), True

    def label(self, centers: Array, movement: Array) -> None:
        """Both are contiguous. `movement` is as in `Centers`, and is not read the first time."""
        if self._is_new:
            self._find_frame(centers=centers)
            self._round_rows()
        cuda.clear(self._counters)
        self._round_centers(centers=centers, movement=movement)
        if self._is_new or self._list_active is None:
            self._screen()
        else:
            self._list_active()
            self._screen(most_listed=self._most_listed)
        self._list_doubtful()
        self._recheck()
        self._is_new = False


def label_directly(
    plan: Plan, values: Array, metric: Metric, centers: Array, labels: Array, screened: bool
) -> None:
    """Write exact labels by direct differences. If `screened`, most are found in the rows' type."""
    xp, (n_rows, n_features) = plan.xp, values.shape
    points, lists = lay_out(plan, centers, metric, values.dtype), (None, None)
    if screened:
        best, second = (whole_tiles(plan, n_rows, values.dtype) for _ in range(2))
        rank_centers(plan, values, metric, points, labels, best, second)
        rounding = 2 * (n_features + 8) * np.finfo("f4" if values.dtype == xp.float32 else "f8").eps
        lists = empty(plan, n_rows, xp.int32), zeros(plan, halves.N_COUNTERS, xp.int32)
        listing(plan, screen_kernels.list_doubtful, n_rows, second, best, rounding, *lists)()
    tile = _tiling(0, 16, cuda.describe(plan.device)).recheck
    _rechecking(plan, values, metric, points.wide, labels, tile, (*lists, *[None] * 5), 0, 0)()


def _rechecking(
    plan: Plan,
    values: Array,
    metric: Metric,
    points: Array,
    labels: Array,
    tile: Tile,
    screened: tuple[Array | None, ...],
    width: int,
    features: int,
) -> Launch:
    return Launch(
        plan,
        screen_kernels.recheck,
        min(n_tiles(values.shape[0], tile.rows), tile.most_programs),
        # Unfused, the same squares in another order add up alike, so such ties stay ties.
        Options(tile.warps, tile.stages, (*_HALVES, "points", *aligned_in(values)), fuses=False),
        *(*table(values), points, points.shape[0], labels, *screened),
        SQUARED=metric.squared,
        UNIT=metric.unit,
        WIDTH=width,
        ROWS=tile.rows,
        CLUSTERS=tile.clusters,
        FEATURES=features,
        EXACT_FEATURES=feature_tile(values.shape[1], _RECHECK_FEATURES),
    )
