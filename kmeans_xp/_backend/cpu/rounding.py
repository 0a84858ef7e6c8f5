"""A Lloyd pass ranks centres in float32, whatever the table's type. This bounds its error.

Float64 rows and centres are rounded after an origin amid the centres has been taken from them.
That moves a length by at most 3u times itself plus 2u times the distance from the origin to the
row's own centre, where u is 2**-24. So an offset costs nothing, and a far centre widens the margin
of its own rows alone. Whatever overflows or underflows becomes a close call.
"""

import math
from functools import cache

import numpy as np

from kmeans_xp._backend.arrays import HostArray
from kmeans_xp._backend.metric import Metric

EPS = 2.0**-23
# Squares of lengths up to this do not overflow.
LONGEST = 1e19
_MOST_FOR_ORIGIN = 15


def choose_origin(centers: HostArray, metric: Metric) -> HostArray:
    """The origin, with room after it for the kernel to read too far."""
    origin = np.zeros(centers.shape[1] + 3)
    if centers.itemsize == 8 and not metric.unit:
        some = centers[:: -(-len(centers) // _MOST_FOR_ORIGIN)].copy()
        some.sort(axis=0)
        origin[:-3] = some[len(some) // 2]
    return origin


def rounded(
    centers: HostArray, embedded: HostArray, origin: HostArray, metric: Metric
) -> tuple[HostArray, HostArray]:
    """The centres as the kernel ranks them, and for each the absolute error of two lengths."""
    least = _least_error(centers.shape[1], metric.unit)
    if centers.itemsize == 4 or metric.unit:
        points = embedded.astype(np.float32) if metric.unit else centers
        return points, np.full(len(centers), least, np.float32)
    offsets = centers - origin[:-3]
    radii = np.sqrt(np.vecdot(offsets, offsets)) if metric.squared else np.abs(offsets).sum(axis=1)
    if radii[radii.argmax()] > LONGEST:  # No row of such a centre is certain.
        offsets, radii = offsets.clip(-1e30, 1e30), radii.clip(max=1e37)
    return offsets.astype(np.float32), (radii * (3 * EPS) + least).astype(np.float32)


def relative_error(n_features: int, squared: bool) -> float:
    """Of one length."""
    return (n_features + 12) * EPS / (2 if squared else 1)


@cache
def _least_error(n_features: int, unit: bool) -> float:
    underflow = math.sqrt(4 * n_features * float(np.finfo(np.float32).smallest_normal))
    return 2 * relative_error(n_features, True) if unit else underflow
