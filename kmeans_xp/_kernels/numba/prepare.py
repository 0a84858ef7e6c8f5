"""What a Lloyd pass needs to know about each centre. In NumPy, this outlasts a small pass."""

import math
from typing import NamedTuple

from kmeans_xp._kernels.numba.arguments import Doubles, Singles
from kmeans_xp._kernels.numba.bounds import Bounds
from kmeans_xp._kernels.numba.compiler import Kernel
from kmeans_xp._kernels.numba.scalars import at, pointer, rolled

# Multiplying by this undoes any downward rounding.
_UP = 1 + 1e-6


class PassCenters(NamedTuple):
    exact: Doubles
    """Embedded."""
    rounded: Singles
    """As `rounding` describes, in the order of the groups."""
    errors: Singles
    """The rounding error of the gaps of each one's rows."""
    center_drift: Singles
    """What to take from the gaps: an amount per own cluster, and then one per group."""


def build_prepare(squared: bool) -> Kernel:
    def prepare(bounds: Bounds, movement: Doubles, centers: PassCenters) -> None:
        """Work out the rest of `centers` from their exact points and `movement`."""
        order, group_size, rounding = bounds.order, bounds.group_size, bounds.rounding
        origin, scale, drift = rounding.origin, rounding.scale, centers.center_drift
        n_clusters, n_features = order.size, origin.size - 3
        position, fastest, most, next_most = 0, 0, 0.0, 0.0
        while position < n_clusters:
            cluster, target = (
                pointer(order)[position],
                at(pointer(centers.rounded), position * n_features),
            )
            center, column, radius = at(pointer(centers.exact), cluster * n_features), 0, 0.0
            while column < n_features:
                offset = target[column] = (center[column] - pointer(origin)[column]) * scale
                radius += offset * offset if squared else math.fabs(offset)
                column = rolled(column + 1)
            radius = math.sqrt(radius) if squared else radius
            pointer(centers.errors)[cluster] = rounding.absolute + rounding.per_radius * radius
            if drift.size:
                step = pointer(drift)[cluster] = pointer(movement)[cluster] * scale * _UP
                by_group = at(pointer(drift), n_clusters + position // group_size)
                if group_size < n_clusters and step > by_group[0]:
                    by_group[0] = step
                if step > most:
                    fastest, most, next_most = cluster + 0, step, most
                elif step > next_most:
                    next_most = step
            position = rolled(position + 1)
        # In a single group, the fastest centre is no rival of its own rows.
        while position > 0 and drift.size == n_clusters + 1:
            position = rolled(position - 1)
            pointer(drift)[position] += next_most if position == fastest else most

    return prepare
