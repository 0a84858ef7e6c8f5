"""The two kernels that label rows. Each lists the rows that its rounding leaves in doubt."""

import triton.language as tl

from kmeans_xp._kernels.triton.launch import jit
from kmeans_xp._kernels.triton.tiles import load_tile, unit_scales


@jit
def label_by_products(
    values: tl.tensor,
    row_stride: tl.tensor,
    column_stride: tl.tensor,
    n_features: tl.tensor,
    n_rows: tl.tensor,
    n_clusters: tl.tensor,
    origin: tl.tensor,
    slopes: tl.tensor,
    slope_tails: tl.tensor,
    squares: tl.tensor,
    rounding: tl.tensor,
    floor: tl.tensor,
    labels: tl.tensor,
    unsure: tl.tensor,
    n_unsure: tl.tensor,
    UNIT: tl.constexpr,
    WIDE: tl.constexpr,
    ROWS: tl.constexpr,
    CLUSTERS: tl.constexpr,
    FEATURES: tl.constexpr,
) -> None:
    """Score centre c for row x, both measured from `origin`, as c.c - 2 x.c on the tensor cores.

    A score is off by at most `rounding` * (2 c.c + x.x). Each has its centre's share of that taken
    off beforehand, so that one far centre widens no other's margin. `slopes` holds -2 c, padded to
    whole tiles. WIDE says that a row spans several tiles.
    """
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    inside = rows < n_rows
    starts = values + rows.to(tl.int64) * row_stride
    real: tl.constexpr = values.dtype.element_ty
    scales = tl.full((ROWS,), 1, real)
    if UNIT:
        scales = unit_scales(starts, inside, column_stride, n_features, real, FEATURES)
    features = tl.arange(0, FEATURES)
    head = _from_origin(starts, inside, features, column_stride, n_features, scales, origin)
    row_squares = head * head
    width = FEATURES
    if WIDE:
        width = tl.cdiv(n_features, FEATURES) * FEATURES
        for first in range(FEATURES, n_features, FEATURES):
            more = first + features
            tile = _from_origin(starts, inside, more, column_stride, n_features, scales, origin)
            row_squares += tile * tile
    norms = tl.sum(row_squares, axis=1)

    label = tl.zeros((ROWS,), tl.int32)
    best = tl.full((ROWS,), float("inf"), real)
    second = best
    for first_cluster in range(0, n_clusters, CLUSTERS):
        clusters = first_cluster + tl.arange(0, CLUSTERS)
        cells = clusters.to(tl.int64)[None, :] * width + features[:, None]
        scores = _add_products(tl.zeros((ROWS, CLUSTERS), real), head, slopes, slope_tails, cells)
        if WIDE:
            for first in range(FEATURES, n_features, FEATURES):
                more = first + features
                tile = _from_origin(starts, inside, more, column_stride, n_features, scales, origin)
                scores = _add_products(scores, tile, slopes, slope_tails, cells + first)
        constants = tl.load(squares + clusters, mask=clusters < n_clusters, other=float("inf"))
        scores += (constants * (1 - 2 * rounding))[None, :]
        label, best, second = _rank(scores, first_cluster, label, best, second, 1)

    margins = rounding * (4 * tl.load(squares + label) + 2 * norms) + floor
    _report(rows, inside, label, second - best > margins, labels, unsure, n_unsure)


@jit
def label_by_differences(
    values: tl.tensor,
    row_stride: tl.tensor,
    column_stride: tl.tensor,
    n_features: tl.tensor,
    n_rows: tl.tensor,
    n_clusters: tl.tensor,
    listed: tl.tensor,
    n_listed: tl.tensor,
    columns: tl.tensor,
    rounding: tl.tensor,
    floor: tl.tensor,
    labels: tl.tensor,
    unsure: tl.tensor,
    n_unsure: tl.tensor,
    SQUARED: tl.constexpr,
    UNIT: tl.constexpr,
    ROWS: tl.constexpr,
    CLUSTERS: tl.constexpr,
) -> None:
    """Measure all rows, or the `listed` ones, by direct differences in the type of `columns`.

    `columns` is the transposed centres, padded with infinity to whole tiles. `n_listed` is read on
    the card, so that the host need not wait for it. `rounding` is relative to a length.
    """
    real: tl.constexpr = columns.dtype.element_ty
    width = tl.cdiv(n_clusters, CLUSTERS) * CLUSTERS
    count = n_rows if listed is None else tl.load(n_listed)
    for first_row in range(tl.program_id(0) * ROWS, count, tl.num_programs(0) * ROWS):
        rows = first_row + tl.arange(0, ROWS)
        inside = rows < count
        if listed is not None:
            rows = tl.load(listed + rows, mask=inside, other=0)
        starts = values + rows.to(tl.int64) * row_stride
        scales = tl.full((ROWS,), 1, real)
        if UNIT:
            scales = unit_scales(starts, inside, column_stride, n_features, real, 4)

        label = tl.zeros((ROWS,), tl.int32)
        best = tl.full((ROWS,), float("inf"), real)
        second = best
        for first_cluster in range(0, n_clusters, CLUSTERS):
            costs = tl.zeros((CLUSTERS, ROWS), real)
            cells = starts
            column = columns + first_cluster
            for _ in range(n_features):
                x = tl.load(cells, mask=inside, other=0.0).to(real) * scales
                steps = x[None, :] - tl.load(column + tl.arange(0, CLUSTERS))[:, None]
                costs += steps * steps if SQUARED else tl.abs(steps)
                cells += column_stride
                column += width
            label, best, second = _rank(costs, first_cluster, label, best, second, 0)

        if SQUARED:
            best = tl.sqrt(best)
            second = tl.sqrt(second)
        sure = second > best * (1 + rounding) + floor
        _report(rows, inside, label, sure, labels, unsure, n_unsure)


@jit
def _from_origin(
    starts: tl.tensor,
    inside: tl.tensor,
    features: tl.tensor,
    column_stride: tl.tensor,
    n_features: tl.tensor,
    scales: tl.tensor,
    origin: tl.tensor,
) -> tl.tensor:
    tile = load_tile(starts, inside, features, column_stride, n_features) * scales[:, None]
    return tile - tl.load(origin + features, mask=features < n_features, other=0.0)[None, :]


@jit
def _add_products(
    scores: tl.tensor, tile: tl.tensor, slopes: tl.tensor, slope_tails: tl.tensor, cells: tl.tensor
) -> tl.tensor:
    """TF32 holds 11 bits, so a float32 is multiplied as a head of 11 bits and its tail."""
    heads = tl.load(slopes + cells)
    if slope_tails is None:
        scores = tl.dot(tile, heads, scores, input_precision="ieee", out_dtype=tl.float64)
    else:
        rounded = ((tile.to(tl.int32, bitcast=True) + 4096) & -8192).to(tl.float32, bitcast=True)
        scores = tl.dot(tile - rounded, heads, scores, input_precision="tf32")
        scores = tl.dot(rounded, tl.load(slope_tails + cells), scores, input_precision="tf32")
        scores = tl.dot(rounded, heads, scores, input_precision="tf32")
    return scores


@jit
def _rank(
    scores: tl.tensor,
    first_cluster: tl.tensor,
    label: tl.tensor,
    best: tl.tensor,
    second: tl.tensor,
    AXIS: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Take a tile of centres, along AXIS, into each row's best and second best."""
    clusters = tl.expand_dims(tl.arange(0, scores.shape[AXIS]), 1 - AXIS)
    least = tl.min(scores, axis=AXIS)
    winner = tl.max(tl.where(scores == tl.expand_dims(least, AXIS), clusters, 0), axis=AXIS)
    others = tl.where(clusters == tl.expand_dims(winner, AXIS), float("inf"), scores)
    second = tl.minimum(tl.minimum(second, tl.min(others, axis=AXIS)), tl.maximum(best, least))
    return tl.where(least < best, first_cluster + winner, label), tl.minimum(best, least), second


@jit
def _report(
    rows: tl.tensor,
    inside: tl.tensor,
    label: tl.tensor,
    sure: tl.tensor,
    labels: tl.tensor,
    unsure: tl.tensor,
    n_unsure: tl.tensor,
) -> None:
    """The order of `unsure` varies between runs, but no row's label depends on it."""
    tl.store(labels + rows, label, mask=inside)
    doubts = tl.where(inside & ~sure, 1, 0)
    n_doubts = tl.sum(doubts, axis=0)
    if n_doubts > 0:
        first = tl.atomic_add(n_unsure, n_doubts, sem="relaxed")
        tl.store(unsure + first + tl.cumsum(doubts, axis=0) - 1, rows, mask=doubts > 0)
