"""The cost that a pass adds up while it labels the rows."""

import numpy as np
import pytest

from kmeans_xp import KMeans
from tests import oracle


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
@pytest.mark.parametrize("shape", [(1, 2), (2100, 3), (777, 50)])
@pytest.mark.parametrize("step", [2.0**-20, 0.1])
def test_score_is_the_weighted_cost_at_the_nearest_centers(backend, metric, shape, step):
    """On the coarser grid, some rows are ties that only the definition of a label can settle."""
    points = np.round(oracle.blobs(shape[0] + 9, shape[1], 4, spread=0.1) / step) * step
    centers, X = np.split(points.astype(np.float32), [9])
    weights = 1.0 + np.arange(len(X)) % 3
    model = KMeans(9, metric=metric, init=centers).fit(backend.array(centers))
    expected = oracle.costs(X, centers, metric).min(axis=1) @ weights
    found = model.score(backend.array(X), sample_weight=backend.array(weights))
    assert -found == pytest.approx(expected, backend.rtol())
