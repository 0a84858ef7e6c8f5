"""k-means++ seeding on its own."""

from typing import Any

from kmeans_xp._arguments import Seed, as_generator, check_integer
from kmeans_xp._estimators.training import open_training
from kmeans_xp._runtime.arrays import Array
from kmeans_xp._runtime.metric import EUCLIDEAN, find_metric
from kmeans_xp._solver.init.plusplus import plusplus
from kmeans_xp._solver.init.seeding import centers_at


def kmeans_plusplus(
    X: Any,
    n_clusters: int,
    *,
    sample_weight: Any = None,
    x_squared_norms: Any = None,
    random_state: Seed = None,
    n_local_trials: int | None = None,
    metric: str = "euclidean",
) -> tuple[Array, Array]:
    """Pick rows to start from, by greedy k-means++.

    Parameters
    ----------
    X : table of shape (n_samples, n_features)
        The rows to pick from.
    n_clusters : int
        How many to pick.
    sample_weight : array of shape (n_samples,), default=None
        A row of weight w is drawn as often as w copies of it would be.
    x_squared_norms : array of shape (n_samples,), default=None
        Accepted for scikit-learn's sake. Distances never use it.
    random_state : int, Generator, RandomState or None, default=None
        What the rows are drawn from. None follows `numpy.random.seed`.
    n_local_trials : int, default=None
        Candidates tried for each centre: 2 + log(n_clusters) by default, 1 for plain k-means++.
        On a large table, they are drawn and judged within a sample by cost, and the default is
        two more.
    metric : {"euclidean", "manhattan", "cosine"}, default="euclidean"
        The cost in proportion to which rows are drawn.

    Returns
    -------
    centers : array of shape (n_clusters, n_features)
    indices : array of shape (n_clusters,)
        The rows of `X` that were picked.

    References
    ----------
    Arthur and Vassilvitskii, "k-means++: the advantages of careful seeding", SODA 2007.

    Examples
    --------
    >>> centers, indices = kmeans_plusplus([[0.0], [0.0], [9.0]], 2, random_state=0)
    >>> sorted(centers[:, 0].tolist())
    [0.0, 9.0]
    """
    n_clusters = check_integer("n_clusters", n_clusters)
    if n_local_trials is not None:
        n_local_trials = check_integer("n_local_trials", n_local_trials)
    random, measure = as_generator(random_state), find_metric(metric)
    with open_training(X, sample_weight, n_clusters, measure) as training:
        rows = training.rows
        if x_squared_norms is not None and len(x_squared_norms) != rows.n_rows:
            raise ValueError(
                f"The length of x_squared_norms {len(x_squared_norms)} should be equal to the "
                f"length of n_samples {rows.n_rows}."
            )
        indices = plusplus(rows, measure, n_clusters, random, n_local_trials)
        picked = centers_at(rows, EUCLIDEAN, indices)  # As they are, whatever the metric.
        return training.to_centers(picked), rows.plan.home.put(indices)
