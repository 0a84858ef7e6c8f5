"""What stands in for each primitive when its rows are sparse."""

from kmeans_xp._kernels.portable import assignment, distances, magnitude
from kmeans_xp._kernels.portable.silhouette import euclidean_sums
from kmeans_xp._kernels.portable.sums import cluster_stats, own_costs
from kmeans_xp._kernels.sparse import costs, labels, silhouette, sums
from kmeans_xp._runtime.dispatch import Twins

TWINS: Twins = {
    assignment.assign_rows: sums.assign_rows,
    assignment.relabelled: sums.relabelled,
    assignment.check_and_label: labels.check_and_label,
    assignment.nearest: labels.nearest,
    distances.distances: costs.distances,
    distances.trial_costs: costs.trial_costs,
    distances.two_nearest: costs.two_nearest,
    magnitude.blank_rows: labels.blank_rows,
    magnitude.largest_magnitude: labels.largest_magnitude,
    magnitude.observed_extent: labels.observed_extent,
    euclidean_sums: silhouette.euclidean_sums,
    cluster_stats: sums.cluster_stats,
    own_costs: costs.own_costs,
}
