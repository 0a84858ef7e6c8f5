"""The simplest starts."""

import numpy as np

from kmeans_xp._blocks.columns import column_means
from kmeans_xp._blocks.rows import Rows
from kmeans_xp._runtime.arrays import Array, HostArray
from kmeans_xp._runtime.metric import Metric
from kmeans_xp._solver.sampling import distinct_rows


def centers_at(rows: Rows, metric: Metric, numbers: HostArray) -> Array:
    """A centre on each of the numbered rows."""
    return metric.as_centers(rows.plan.device, rows.take(numbers).values)


def random_rows(rows: Rows, metric: Metric, n_clusters: int, random: np.random.Generator) -> Array:
    return centers_at(rows, metric, distinct_rows(rows, n_clusters, random))


def gaussian(rows: Rows, n_clusters: int, random: np.random.Generator) -> Array:
    noise = random.standard_normal((n_clusters, rows.n_features))
    return rows.plan.device.put(column_means(rows) + noise, rows.dtype)
