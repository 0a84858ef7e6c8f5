"""What a Lloyd pass needs to know about each centre. In NumPy, this outlasts a small pass."""

import math

from kmeans_xp._kernels.numba.arguments import Doubles, Float, Int, Int32s, Singles
from kmeans_xp._kernels.numba.launch import Kernel
from kmeans_xp._kernels.numba.scalars import at, pointer, rolled

# Multiplying by this undoes any downward rounding.
_UP = 1 + 1e-6


def build_prepare(squared: bool) -> Kernel:
    def prepare(
        centers: Doubles,
        origin: Doubles,
        scale: Float,
        absolute: Float,
        per_radius: Float,
        order: Int32s,
        group_size: Int,
        movement: Doubles,
        points: Singles,
        errors: Singles,
        owed: Singles,
    ) -> None:
        """Round the centres to `points`, in `order`, and find the `errors` of each one's rows.

        `owed` is what to take from the slack: an amount per own cluster, and then one per group.
        """
        n_clusters, n_features = order.size, origin.size - 3
        position, fastest, most, next_most = 0, 0, 0.0, 0.0
        while position < n_clusters:
            cluster, target = pointer(order)[position], at(pointer(points), position * n_features)
            center, column, radius = at(pointer(centers), cluster * n_features), 0, 0.0
            while column < n_features:
                offset = target[column] = (center[column] - pointer(origin)[column]) * scale
                radius += offset * offset if squared else math.fabs(offset)
                column = rolled(column + 1)
            radius = math.sqrt(radius) if squared else radius
            pointer(errors)[cluster] = absolute + per_radius * radius
            if owed.size:
                step = pointer(owed)[cluster] = pointer(movement)[cluster] * scale * _UP
                by_group = at(pointer(owed), n_clusters + position // group_size)
                if group_size < n_clusters and step > by_group[0]:
                    by_group[0] = step
                if step > most:
                    fastest, most, next_most = cluster + 0, step, most
                elif step > next_most:
                    next_most = step
            position = rolled(position + 1)
        # In a single group, the fastest centre is no rival of its own rows.
        while position > 0 and owed.size == n_clusters + 1:
            position = rolled(position - 1)
            pointer(owed)[position] += next_most if position == fastest else most

    return prepare
