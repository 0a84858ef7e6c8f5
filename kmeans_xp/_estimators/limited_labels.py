"""Finds a size-limited model's own labels again, which its centres alone do not give.

A model keeps neither its table nor the weights. It knows the table by a checksum: the rows' costs
at their own centres, summed without weights.
"""

import math

import numpy as np

from kmeans_xp._blocks.rows import PerBlock, Rows
from kmeans_xp._estimators.model import Model
from kmeans_xp._kernels.portable.sums import own_costs
from kmeans_xp._runtime.arrays import Array, to_host
from kmeans_xp._runtime.block import Block
from kmeans_xp._runtime.metric import Metric
from kmeans_xp._runtime.plan import Plan

# The same table may come back in another float type, or on other kernels.
_ROUNDING = 1e-5


def table_checksum(rows: Rows, metric: Metric, points: Array, labels: Array) -> float:
    def of_block(plan: Plan, block: Block, own: Array) -> float:
        return float(plan.xp.sum(own_costs(plan, block.values, metric, points, own)))

    return sum(rows.map(of_block, _by_block(rows, labels)))


def limited_labels(
    model: Model, rows: Rows, metric: Metric, points: Array
) -> PerBlock[Array] | None:
    """`model.labels_`, if it was fitted within limits on these very rows."""
    known = model._table_checksum
    if known is None or not hasattr(model, "labels_") or model.labels_.shape[0] != rows.n_rows:
        return None
    found = table_checksum(rows, metric, points, model.labels_)
    return _by_block(rows, model.labels_) if math.isclose(found, known, rel_tol=_ROUNDING) else None


def _by_block(rows: Rows, labels: Array) -> PerBlock[Array]:
    """Blank rows, which have no weight, go to cluster 0."""
    return rows.split(np.maximum(to_host(labels), 0))
