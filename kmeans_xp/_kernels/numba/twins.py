"""The primitives that have a Numba twin."""

from kmeans_xp._kernels.numba import assignment, distances, magnitude, medians, silhouette, sums
from kmeans_xp._kernels.portable.assignment import assign_rows, check_and_label, nearest
from kmeans_xp._kernels.portable.distances import distances as all_distances
from kmeans_xp._kernels.portable.distances import trial_costs, two_nearest
from kmeans_xp._kernels.portable.magnitude import largest_magnitude
from kmeans_xp._kernels.portable.medians import cell_quantiles, tally
from kmeans_xp._kernels.portable.silhouette import euclidean_sums, manhattan_sums
from kmeans_xp._kernels.portable.sums import cluster_stats, label_sums, own_costs
from kmeans_xp._runtime.dispatch import Twins

TWINS: Twins = {
    assign_rows: assignment.assign_rows,
    check_and_label: assignment.check_and_label,
    nearest: assignment.nearest,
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
    own_costs: sums.own_costs,
}
