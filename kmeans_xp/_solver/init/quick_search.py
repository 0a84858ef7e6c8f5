"""The default start of mini-batch k-means: the default search, cut to a few passes' worth."""

import numpy as np

from kmeans_xp._blocks.local import LocalRows
from kmeans_xp._blocks.rows import Rows
from kmeans_xp._runtime.metric import Metric
from kmeans_xp._solver.centers import Objective
from kmeans_xp._solver.init.breathing import breathe, lloyd_with_momentum, step_work
from kmeans_xp._solver.init.coreset import CoresetSampler
from kmeans_xp._solver.init.moves import Moves
from kmeans_xp._solver.init.search import affordable_size
from kmeans_xp._solver.partition import Partition

# Enough steps to settle and then breathe once. The seeds alone are worse than greedy k-means++.
_LEAST_STEPS = 14
_REFINING_STEPS, _REFINING_TOL = 10, 1e-4


def quick_search(
    rows: Rows, metric: Metric, n_clusters: int, size: int, random: np.random.Generator
) -> Partition:
    """Search on about `size` rows. The result's rows are weighted to stand for the table."""
    plan, objective = rows.plan, Objective(metric)
    # Sampling a table that is hardly larger costs more than it saves.
    coreset = CoresetSampler(rows, metric, n_clusters, random) if rows.n_rows > 3 * size else None
    sample = coreset.sample(size) if coreset else rows.take(np.arange(rows.n_rows))
    idle_step, step, full_step = (
        step_work(n_rows, rows.n_features, n_clusters)
        for n_rows in (0, sample.values.shape[0], rows.n_rows)
    )
    effort = _LEAST_STEPS * step + n_clusters // 2 * idle_step + (full_step - step)
    centers = Moves(plan, sample, metric, random).seed(n_clusters)
    centers = breathe(plan, sample, objective, centers, effort, random)
    larger = min(rows.n_rows // 4, affordable_size(rows, n_clusters))
    if coreset is None or larger < 2 * size:
        return Partition.around(LocalRows.of_block(plan, sample), metric, centers)
    sample = coreset.sample(larger)
    return lloyd_with_momentum(
        LocalRows.of_block(plan, sample), objective, centers, _REFINING_STEPS, _REFINING_TOL
    ).partition
