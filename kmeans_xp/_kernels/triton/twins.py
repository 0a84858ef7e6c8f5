"""The primitives that have a Triton twin."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from kmeans_xp._kernels.portable.assignment import assign_rows, nearest
from kmeans_xp._kernels.portable.distances import distances as all_distances
from kmeans_xp._kernels.portable.distances import trial_costs, two_nearest
from kmeans_xp._kernels.portable.magnitude import largest_magnitude
from kmeans_xp._kernels.portable.medians import tally
from kmeans_xp._kernels.portable.silhouette import euclidean_sums
from kmeans_xp._kernels.portable.sums import cluster_stats, label_sums, own_costs
from kmeans_xp._kernels.portable.update import update_centers
from kmeans_xp._kernels.triton import (
    assignment,
    distances,
    first_use,
    magnitude,
    medians,
    silhouette,
    sums,
    update,
)
from kmeans_xp._runtime.cuda import KernelError
from kmeans_xp._runtime.dispatch import Twins
from kmeans_xp._runtime.plan import Plan


def _guarded(primitive: Any, twin: Callable[..., Any]) -> Callable[..., Any]:
    """A twin that hands over to the portable definition once any kernel has failed to build.

    Each shape compiles its own kernels, so this can happen late. No twin has changed its arguments
    by then.
    """

    @wraps(twin)
    def guarded(plan: Plan, *arguments: Any) -> Any:
        if not first_use.has_failed(plan.device):
            try:
                return twin(plan, *arguments)
            except KernelError as error:
                first_use.give_up(plan.device, error)
        plan.twins_run.clear()
        return primitive.__wrapped__(plan, *arguments)

    return guarded


_TWINS: Twins = {
    assign_rows: assignment.assign_rows,
    nearest: assignment.nearest,
    update_centers: update.update_centers,
    all_distances: distances.distances,
    trial_costs: distances.trial_costs,
    two_nearest: distances.two_nearest,
    largest_magnitude: magnitude.largest_magnitude,
    tally: medians.tally,
    euclidean_sums: silhouette.euclidean_sums,
    cluster_stats: sums.cluster_stats,
    label_sums: sums.label_sums,
    own_costs: sums.own_costs,
}
TWINS: Twins = {primitive: _guarded(primitive, twin) for primitive, twin in _TWINS.items()}
