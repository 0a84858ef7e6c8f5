"""Exact nearest centres for sparse rows.

A product settles nearly every row, and direct costs nearly all the rest. What remains are ties to
within the rounding of a float64. They are common here: a document that shares no word with any
centre is equally far from all those of length 1. Such a row gets the label of its dense form, so
that both forms of a table take the same course; or in a huge table, the lowest tied index.
"""

import numpy as np

from kmeans_xp._kernels.portable.assignment import UnmeasurableError
from kmeans_xp._kernels.portable.magnitude import Extent
from kmeans_xp._kernels.sparse.costs import direct_costs, product_costs, product_ranks, row_batches
from kmeans_xp._kernels.sparse.points import Points, embedded_squares
from kmeans_xp._runtime.arrays import HostArray
from kmeans_xp._runtime.dispatch import host_primitive
from kmeans_xp._runtime.memory import floats
from kmeans_xp._runtime.metric import Metric
from kmeans_xp._runtime.plan import Plan
from kmeans_xp._runtime.sparse import SparseValues

_EPS = 2.0**-52
# More than direct costs differ by from one order of summation to another.
_TIE = 256 * _EPS


def nearest(plan: Plan, values: SparseValues, metric: Metric, centers: HostArray) -> HostArray:
    return nearest_points(plan, values, metric, Points(plan, metric, centers))


def nearest_points(plan: Plan, values: SparseValues, metric: Metric, points: Points) -> HostArray:
    labels, best, second = product_ranks(plan, values, metric, points)
    is_unsure = second <= _within_rounding(values, metric, best)
    # A row with no direction may have any label.
    unsure = np.flatnonzero(is_unsure & (values.squares > 0) if metric.unit else is_unsure)
    for some in row_batches(plan, len(unsure), 3 * len(points.values) + values.values_per_row):
        labels[unsure[some]] = _close_calls(plan, values.take(unsure[some]), metric, points)
    return labels


def _within_rounding(values: SparseValues, metric: Metric, best: HostArray) -> HostArray:
    """The largest product cost that may stand for the least cost.

    Each is off by a share of |row|^2 + |point|^2, which is at most 3 |row|^2 + 2 cost.
    """
    share = 2 * (values.n_features * _EPS + _TIE)
    return best * (1 + 4 * share) + (4 * share) * embedded_squares(metric, values.squares)


def _close_calls(plan: Plan, values: SparseValues, metric: Metric, points: Points) -> HostArray:
    costs = product_costs(plan, values, metric, points)
    contends = costs <= _within_rounding(values, metric, costs.min(axis=1))[:, None]
    costs.fill(np.inf)
    costs[contends] = direct_costs(plan, values, metric, points, *np.nonzero(contends))
    least = costs.min(axis=1, keepdims=True)
    # Rounding onto the unit sphere moves the row and the point themselves.
    is_tied = costs <= least * (1 + _TIE) + metric.unit * _TIE * (np.sqrt(least) + _TIE)
    labels: HostArray = is_tied.argmax(axis=1)
    if values.has_dense_form and len(tied := np.flatnonzero(is_tied.sum(axis=1) > 1)):
        costs = np.where(is_tied[tied], 0, np.inf)
        rows, clusters = np.nonzero(is_tied[tied])
        costs[rows, clusters] = dense_costs(plan, values.take(tied), metric, points, rows, clusters)
        labels[tied] = costs.argmin(axis=1)
    return labels


@host_primitive
def dense_costs(
    plan: Plan,
    values: SparseValues,
    metric: Metric,
    points: Points,
    rows: HostArray,
    clusters: HostArray,
) -> HostArray:
    """Like `direct_costs`, but the very numbers that `exact_labels` compares. `rows` rise."""

    def embedded(vectors: HostArray) -> HostArray:
        return np.asarray(metric.embed(np, np.ascontiguousarray(vectors, np.float64)))

    def of_chunk(pairs: slice) -> HostArray:
        dense = embedded(values.take(rows[pairs]).dense())
        return np.asarray(metric.cost(np, dense - embedded(points.values[clusters[pairs]])))

    row_bytes = floats(values.n_features, copies=4)
    return np.concatenate(list(plan.chunks(of_chunk, len(rows), row_bytes)))


def check_and_label(
    plan: Plan, values: SparseValues, metric: Metric, centers: HostArray, limit: float
) -> HostArray:
    if not values.squares.max() <= limit * limit and largest_magnitude(plan, values) > limit:
        raise UnmeasurableError
    return nearest(plan, values, metric, centers)


def largest_magnitude(plan: Plan, values: SparseValues) -> float:
    data = values.data[values.stored]
    largest = float(np.maximum(data.max(initial=0), -data.min(initial=0)))
    return np.inf if np.isnan(largest) else largest


def observed_extent(plan: Plan, values: SparseValues) -> Extent:
    """Sparse rows that hold NaN are refused when they are opened."""
    return Extent(largest_magnitude(plan, values), 0)


def blank_rows(plan: Plan, values: SparseValues, metric: Metric) -> HostArray:
    is_blank: HostArray = (values.squares == 0) & metric.unit
    # A square may have underflowed.
    doubtful = np.flatnonzero(is_blank)
    rows = values.take(doubtful)
    is_blank[doubtful[rows.owners()[rows.data != 0]]] = False
    return is_blank
