"""The bounds that let a Lloyd pass skip rows.

The centres are split into groups of neighbours: one group, unless measuring them all is dear.
For each group a row keeps one number, its *bound gap*: a lower bound on the distance to the
group's nearest rival, less an upper bound on that to the row's own centre. The centres' drift
narrows it, and while it is positive, no centre of that group can have taken the row.

Hamerly, "Making k-means even faster", 2010, has one group. Ding et al., "Yinyang k-means", 2015,
have several.
"""

from typing import NamedTuple

import numpy as np

from kmeans_xp._kernels.numba.arguments import Int, Int32s, Singles
from kmeans_xp._kernels.numba.rounding import Rounding, rounding_for
from kmeans_xp._kernels.numba.tiles import PADDING
from kmeans_xp._runtime.arrays import HostArray
from kmeans_xp._runtime.block import Block
from kmeans_xp._runtime.memory import floats
from kmeans_xp._runtime.metric import Metric
from kmeans_xp._runtime.plan import Plan

# Enough multiply-adds per row and group to outweigh keeping the group's gap.
_GROUP_WORK = 768
_MOST_GROUPS = 64
# So many columns tell well enough which centres are neighbours.
_MOST_COLUMNS = 128
_NONE = np.empty(0, np.float32)


class Bounds(NamedTuple):
    bound_gap: Singles
    """Flat: for each run of rows, one group after another."""
    order: Int32s
    """The clusters, group after group."""
    group_of: Singles
    group_size: Int
    rounding: Rounding

    @property
    def n_groups(self) -> int:
        return -(-len(self.order) // self.group_size)


def no_bounds(centers: HostArray, metric: Metric) -> Bounds:
    """For a pass that no other follows."""
    order = np.arange(len(centers), dtype=np.int32)
    return Bounds(_NONE, order, _NONE, len(order), rounding_for(centers, metric))


def new_bounds(plan: Plan, block: Block, centers: HostArray, metric: Metric) -> Bounds:
    n_rows, (n_clusters, n_features) = len(block.values), centers.shape
    table_rows = max(block.table_rows, n_rows, 1)
    affordable = plan.budget // floats(table_rows, copies=2)
    wanted = n_clusters // max(16, _GROUP_WORK // (n_features + 4))
    n_groups = min(wanted, affordable, _MOST_GROUPS)
    _, order, group_of, size, rounding = no_bounds(centers, metric)
    if n_groups > 2 and table_rows >= 16 * n_clusters:
        size = -(-n_clusters // (4 * n_groups)) * 4
        order, group_of = neighbours_together(centers, order, size), np.empty(n_clusters, "f4")
        group_of[order] = np.arange(n_clusters) // size
    bound_gap = np.empty(-(-n_clusters // size) * (n_rows + PADDING), np.float32)
    return Bounds(bound_gap, order, group_of, size, rounding)


def neighbours_together(centers: HostArray, order: HostArray, size: int) -> HostArray:
    """Halve the centres again and again, along the line between two that lie far apart."""
    if len(order) <= size:
        return order
    centers = centers[:, :: -(-centers.shape[1] // _MOST_COLUMNS)]
    points = centers[order].astype(np.float64, copy=False)
    for end in (0, None):
        points -= points[np.argmax(np.vecdot(points, points)) if end is None else end].copy()
    order = order[np.argsort(np.vecdot(points, points[np.argmax(np.vecdot(points, points))]))]
    half = -(-len(order) // (2 * size)) * size
    halves = [neighbours_together(centers, side, size) for side in (order[:half], order[half:])]
    return np.concatenate(halves)
