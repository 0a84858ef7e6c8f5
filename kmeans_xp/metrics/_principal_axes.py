"""The principal axes of a sample of rows."""

import math
from typing import NamedTuple

import numpy as np

from kmeans_xp._runtime.arrays import HostArray

# Subspace iteration (Halko, Martinsson and Tropp, 2011) needs few rounds for the leading axes.
_ROUNDS = 4


class PrincipalAxes(NamedTuple):
    """The axes along which the rows vary, from the widest down."""

    directions: HostArray
    """(axes, features), each of unit length."""
    deviations: HostArray
    shares: HostArray
    """Of the whole variance."""


def principal_axes(offsets: HostArray, most: int | None = None) -> PrincipalAxes:
    """Those of centred rows. Keeping to the `most` widest is ten times as quick on a wide table."""
    unit = np.abs(offsets).max() or 1.0
    rows = scaled = offsets / unit
    if most is not None and most < min(scaled.shape):
        rows = np.random.default_rng(0).standard_normal((most, scaled.shape[1]))
        for _ in range(_ROUNDS):
            rows = np.linalg.qr(scaled @ np.linalg.qr(rows.T).Q).Q.T @ scaled
    # An SVD is five times slower.
    is_tall = len(rows) >= rows.shape[1]
    squares, vectors = np.linalg.eigh(rows.T @ rows if is_tall else rows @ rows.T)
    kept = np.flatnonzero(squares > 1e-12 * squares[-1])[::-1]
    lengths, vectors = np.sqrt(squares[kept]), vectors.T[kept]
    return PrincipalAxes(
        directions=vectors if is_tall else vectors @ rows / lengths[:, None],
        deviations=lengths * (unit / math.sqrt(len(offsets))),
        shares=squares[kept] / np.vdot(scaled, scaled),
    )
