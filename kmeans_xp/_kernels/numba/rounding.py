"""A Lloyd pass ranks centres in float32, whatever the table's type. This bounds its error.

Float64 rows and centres are rounded after an origin amid the centres has been taken from them,
and in extreme units after scaling by a power of two; lengths and gaps are then scaled too.
That moves a length by at most 3u times itself plus 2u times the distance from the origin to the
row's own centre, where u is 2**-24. So an offset costs nothing, and a far centre widens the margin
of its own rows alone. Whatever overflows or underflows becomes a close call.
"""

import math
from typing import NamedTuple

import numpy as np

from kmeans_xp._kernels.numba.arguments import Doubles, Float
from kmeans_xp._runtime.arrays import HostArray
from kmeans_xp._runtime.metric import Metric

# Squares of lengths up to this do not overflow.
LONGEST = 1e19
# A row whose squared length is less than this has lost its direction.
LEAST_SQUARE = 2.0**-104
_EPS, _SMALLEST_NORMAL = 2.0**-23, 2.0**-126
_MOST_FOR_ORIGIN = 15
_ORDINARY_BITS, _MOST_BITS = 30, 420


class Rounding(NamedTuple):
    origin: Doubles
    """With room after it, for the kernel to read too far."""
    scale: Float
    relative: Float
    """The error of one length, as a share of it."""
    absolute: Float
    """The further error of two lengths together..."""
    per_radius: Float
    """...and more, as a share of the distance from the origin to the row's own centre."""


def rounding_for(centers: HostArray, metric: Metric) -> Rounding:
    n_clusters, n_features = centers.shape
    origin = np.zeros(n_features + 3)
    relative = (n_features + 12) * _EPS / (2 if metric.squared else 1)
    if metric.unit:
        return Rounding(origin, 1.0, relative, 2 * relative, 0.0)
    underflow = math.sqrt(4 * n_features * _SMALLEST_NORMAL)
    if centers.itemsize == 4:
        return Rounding(origin, 1.0, relative, underflow, 0.0)
    some = centers[:: -(-n_clusters // _MOST_FOR_ORIGIN)].copy()
    some.sort(axis=0)
    origin[:n_features] = some[len(some) // 2]
    spread = float((some[3 * len(some) // 4] - some[len(some) // 4]).max())
    exponent = math.frexp(spread)[1]
    scale = 1.0 if abs(exponent) < _ORDINARY_BITS else 2.0 ** -max(exponent, -_MOST_BITS)
    return Rounding(origin, scale, relative, underflow, 3 * _EPS)
