"""A second look at a close call, in float64."""

import math

from kmeans_xp._kernels.numba.compiler import Pointer, inlined
from kmeans_xp._kernels.numba.one_row import row_cost, row_scale
from kmeans_xp._kernels.numba.rounding import LONGEST
from kmeans_xp._kernels.numba.scalars import at, floor, rolled

# Taken from a gap, this covers all movement that is too small for float32.
_SPARE = 1e-30


@inlined
def recheck(
    row: Pointer,
    n_features: int,
    points: Pointer,
    n_points: int,
    limit: float,
    squared: bool,
    unit: bool,
    missing: bool,
) -> tuple[int, float]:
    """The row's label, or -1 if float64 leaves doubt too; and its bound gap."""
    scale, error = row_scale(row, n_features, points, unit), (n_features + 8) * 2.0**-51
    label, best, second, reach = -1, math.inf, math.inf, -1.0
    # The first round ranks the points. After a tie, the second looks at those within reach.
    while True:
        number = 0
        while number < n_points:
            point = at(points, number * n_features)
            cost = row_cost(row, n_features, scale, point, squared, missing)
            if reach < 0:
                if cost < best:
                    label, best, second = number, cost, best
                elif cost < second:
                    second = cost
            elif cost <= reach and _count_off_grid(row, n_features, point) > 0:
                return -1, 0.0
            number = rolled(number + 1)
        if reach >= 0:
            return label, 0.0
        own, rival = (math.sqrt(best), math.sqrt(second)) if squared else (best, second)
        if not own < limit:
            return -1, 0.0
        gap = rival * (1 - error) - own * (1 + error) - (2 * error if unit else 1e-150)
        if gap > 0:
            return label, gap
        reach = best * (1 + 8 * error) + (1e-299 if squared else 1e-149)
        if unit or reach > 2.0**36:
            return -1, 0.0


@inlined
def stored_gap(gap: float) -> float:
    """A gap that rounding to float32 cannot overstate."""
    return (gap if gap < LONGEST else LONGEST) * (1 - 2.0**-22) - _SPARE


@inlined
def _count_off_grid(row: Pointer, n_features: int, point: Pointer) -> int:
    """Small multiples of 1/256 add up exactly in any order, so their ties are true ties."""
    count, column = 0, n_features
    while column > 0:
        column = rolled(column - 1)
        x, y = row[column] * 256.0, point[column] * 256.0
        if x == x and (x != floor(x) or y != floor(y)):  # A missing cell adds nothing.
            count += 1
    return count
