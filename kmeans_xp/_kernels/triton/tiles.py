"""How every kernel reads a tile of rows. `starts` points to each row's first value."""

import triton.language as tl

from kmeans_xp._kernels.triton.launch import jit


@jit
def load_tile(
    starts: tl.tensor,
    inside: tl.tensor,
    features: tl.tensor,
    column_stride: tl.tensor,
    n_features: tl.tensor,
) -> tl.tensor:
    """(rows, features), with zeros past either end."""
    cells = starts[:, None] + features.to(tl.int64)[None, :] * column_stride
    return tl.load(cells, mask=inside[:, None] & (features < n_features)[None, :], other=0.0)


@jit
def unit_scales(
    starts: tl.tensor,
    inside: tl.tensor,
    column_stride: tl.tensor,
    n_features: tl.tensor,
    REAL: tl.constexpr,
    FEATURES: tl.constexpr,
) -> tl.tensor:
    """What takes each row to the unit sphere."""
    squares = tl.zeros((starts.shape[0], FEATURES), REAL)
    for first in range(0, n_features, FEATURES):
        features = first + tl.arange(0, FEATURES)
        tile = load_tile(starts, inside, features, column_stride, n_features).to(REAL)
        squares += tile * tile
    return 1 / tl.sqrt(tl.where(inside, tl.sum(squares, axis=1), 1))
