"""The size of a block's values, which also shows whether they are finite."""

import math

from kmeans_xp._runtime.arrays import Array
from kmeans_xp._runtime.dispatch import primitive
from kmeans_xp._runtime.plan import Plan


@primitive
def largest_magnitude(plan: Plan, values: Array) -> float:
    """The largest absolute value; infinity if any is NaN."""
    xp = plan.xp

    def of_chunk(rows: slice) -> float:
        chunk = values[rows, :]
        largest = float(xp.maximum(xp.max(chunk), -xp.min(chunk)))
        return math.inf if math.isnan(largest) else largest

    return max(plan.chunks(of_chunk, values.shape[0], 4 * values.shape[1]))
