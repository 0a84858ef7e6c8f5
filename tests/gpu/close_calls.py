"""A table on which rounded products give wrong labels."""

import numpy as np

from tests import oracle


def close_calls(n_features, metric, n_clusters=40):
    """float32 rows that miss the middle between two centres by a hundredth to almost nothing."""
    random = np.random.default_rng(n_features)
    centers = random.normal(size=(n_clusters, n_features))
    centers = oracle.unit(centers) if metric == "cosine" else centers
    first = random.integers(n_clusters, size=250)
    second = oracle.costs(centers, centers).argsort(axis=1)[first, 1]
    share = 0.5 + random.choice([-1, 1], (250, 1)) * 10 ** random.uniform(-7, -2, (250, 1))
    rows = share * centers[first] + (1 - share) * centers[second]
    return rows.astype(np.float32), centers.astype(np.float32)
