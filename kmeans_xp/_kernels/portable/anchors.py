"""Re-anchoring: moves the points from which sums are measured until they lose no digits."""

from collections.abc import Callable
from typing import NamedTuple

from kmeans_xp._kernels.portable.sums import ClusterStats
from kmeans_xp._runtime.arrays import Array
from kmeans_xp._runtime.plan import Plan

# Each count gains all the digits of a float, so this many cover its whole range.
_MOST_COUNTS = 24


class Scatter(NamedTuple):
    """How rows lie about their clusters' means. The arrays are wide, with a row per cluster."""

    anchors: Array
    stats: ClusterStats
    shifts: Array
    """From each anchor to the mean. Kept apart, they hold digits that an offset would take."""
    spreads: Array
    """The weighted sums of squares about the means."""

    @property
    def weights(self) -> Array:
        return self.stats.weights

    @property
    def means(self) -> Array:
        return self.anchors + self.shifts


def count_about_means(
    plan: Plan, count: Callable[[Array], ClusterStats], anchors: Array
) -> Scatter:
    """`count(anchors)`, and again about the means for as long as the anchors lie far from them.

    `count` takes a squared metric. Far means that the spreads would lose an eighth of their digits.
    """
    xp = plan.xp
    least_share = float(xp.finfo(plan.device.wide).eps) ** 0.125
    for _ in range(_MOST_COUNTS):
        stats = count(anchors)
        shifts = stats.shifts(xp)
        spreads = stats.costs - xp.vecdot(shifts, stats.sums)
        found = Scatter(anchors, stats, shifts, xp.clip(spreads, min=0.0))
        is_near = (spreads >= least_share * stats.costs) | xp.all(found.means == anchors, axis=1)
        if xp.all(is_near):
            break
        anchors = found.means
    return found
