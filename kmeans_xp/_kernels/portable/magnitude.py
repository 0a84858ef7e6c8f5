"""The size of a block's values, which also shows whether they are finite, or there at all."""

import math
from typing import NamedTuple

from kmeans_xp._runtime.arrays import Array
from kmeans_xp._runtime.dispatch import primitive
from kmeans_xp._runtime.memory import floats, marks
from kmeans_xp._runtime.metric import Metric
from kmeans_xp._runtime.plan import Plan


@primitive
def largest_magnitude(plan: Plan, values: Array) -> float:
    """The largest absolute value; infinity if any is NaN."""
    xp = plan.xp

    def of_chunk(rows: slice) -> float:
        chunk = values[rows, :]
        largest = float(xp.maximum(xp.max(chunk), -xp.min(chunk)))
        return math.inf if math.isnan(largest) else largest

    return max(plan.chunks(of_chunk, values.shape[0], marks(values.shape[1], copies=4)))


class Extent(NamedTuple):
    largest: float
    """The largest absolute value that is not NaN."""
    n_empty_rows: int
    """Rows of nothing but NaN."""


@primitive
def observed_extent(plan: Plan, values: Array) -> Extent:
    """What `largest_magnitude` cannot tell of rows that hold NaN."""
    xp = plan.xp

    def of_chunk(rows: slice) -> Extent:
        is_missing = xp.isnan(values[rows, :])
        largest = xp.max(xp.where(is_missing, 0.0, xp.abs(values[rows, :])))
        return Extent(float(largest), int(xp.count_nonzero(xp.all(is_missing, axis=1))))

    parts = list(plan.chunks(of_chunk, values.shape[0], floats(values.shape[1], copies=3)))
    return Extent(max(part.largest for part in parts), sum(part.n_empty_rows for part in parts))


@primitive
def blank_rows(plan: Plan, values: Array, metric: Metric) -> Array:
    """Marks the rows that no centre is nearest to: all zeros under cosine, or else all NaN."""
    xp, (n_rows, n_features) = plan.xp, values.shape

    def of_chunk(rows: slice) -> Array:
        return xp.all(values[rows, :] == 0 if metric.unit else xp.isnan(values[rows, :]), axis=1)

    return plan.device.join(plan.chunks(of_chunk, n_rows, marks(n_features)), n_rows)
