"""The default start."""

import numpy as np

from kmeans_xp._backend.arrays import Array
from kmeans_xp._data.rows import Rows
from kmeans_xp._solver.centers import Objective
from kmeans_xp._solver.seeding import plusplus


def search(rows: Rows, objective: Objective, n_clusters: int, random: np.random.Generator) -> Array:
    """Centres from which a short Lloyd run on all rows reaches a good optimum."""
    return rows.take(plusplus(rows, objective.metric, n_clusters, random)).values
