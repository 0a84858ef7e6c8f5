"""The primitives that have a Numba twin."""

from collections.abc import Callable
from typing import Any

from kmeans_xp._kernels.numba import (
    assignment,
    distances,
    magnitude,
    medians,
    silhouette,
    sums,
    update,
)
from kmeans_xp._kernels.numba.compiler import NoKernelError
from kmeans_xp._kernels.portable.assignment import (
    assign_rows,
    check_and_cost,
    check_and_label,
    nearest,
)
from kmeans_xp._kernels.portable.distances import distances as all_distances
from kmeans_xp._kernels.portable.distances import piece_sums, trial_costs, two_nearest
from kmeans_xp._kernels.portable.magnitude import largest_magnitude
from kmeans_xp._kernels.portable.medians import cell_quantiles, tally
from kmeans_xp._kernels.portable.silhouette import euclidean_sums, manhattan_sums
from kmeans_xp._kernels.portable.sums import cluster_stats, label_sums, own_costs
from kmeans_xp._kernels.portable.update import update_centers
from kmeans_xp._runtime.dispatch import Twins
from kmeans_xp._runtime.plan import Plan


def or_portable(primitive: Any, twin: Callable[..., Any]) -> Callable[..., Any]:
    """`twin`, or the portable definition where its kernel is not to be had.

    A call that may not compile uses kernels for labels alone. Those are the same on each path, so
    no result depends on what happens to be in the cache.
    """

    def call(plan: Plan, *arguments: Any, **options: Any) -> Any:
        if plan.may_compile or primitive in (check_and_label, nearest):
            try:
                return twin(plan, *arguments, **options)
            except NoKernelError:
                pass
        return primitive.__wrapped__(plan, *arguments, **options)

    return call


_BARE: Twins = {
    assign_rows: assignment.assign_rows,
    check_and_label: assignment.check_and_label,
    check_and_cost: assignment.check_and_cost,
    nearest: assignment.nearest,
    update_centers: update.update_centers,
    all_distances: distances.distances,
    trial_costs: distances.trial_costs,
    two_nearest: distances.two_nearest,
    largest_magnitude: magnitude.largest_magnitude,
    cell_quantiles: medians.cell_quantiles,
    tally: medians.tally,
    euclidean_sums: silhouette.euclidean_sums,
    manhattan_sums: silhouette.manhattan_sums,
    cluster_stats: sums.cluster_stats,
    label_sums: sums.label_sums,
    piece_sums: sums.piece_sums,
    own_costs: sums.own_costs,
}
TWINS: Twins = {primitive: or_portable(primitive, twin) for primitive, twin in _BARE.items()}
