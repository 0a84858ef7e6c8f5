"""The table of scores of a sweep's models."""

import math

import numpy as np

from kmeans_xp._blocks.rows import Rows
from kmeans_xp._estimators.kmeans import KMeans
from kmeans_xp._estimators.training import Training
from kmeans_xp._runtime.arrays import HostArray, to_host
from kmeans_xp._runtime.metric import Metric
from kmeans_xp._runtime.plan import pass_work
from kmeans_xp.metrics import _separation as separation
from kmeans_xp.metrics._mean_silhouette import estimate_silhouettes, is_exact
from kmeans_xp.metrics._scatter import Labelling, scatter_of
from kmeans_xp.metrics._spread import mean_distance

# What silhouette="auto" may spend: about a second on two cores.
_SILHOUETTE_WORK = 3 * 10**10
_SAMPLE_SIZES = 1000, 10_000
# Without pairs, a row against a cluster costs about as much as this many pairs of rows.
_PAIRS_PER_CLUSTER = 16


def score_models(
    training: Training, models: list[KMeans], silhouette: str | None, random: np.random.Generator
) -> tuple[dict[str, HostArray], str | None]:
    """The columns of scores, and whether the silhouettes are "exact", an "estimate" or None."""
    rows, metric = training.rows, training.space.metric
    labellings = [
        Labelling(rows.split(model.labels_), to_host(model.cluster_sizes_).astype(np.int64))
        for model in models
    ]
    distortion, calinski_harabasz, davies_bouldin, bic = np.transpose(
        [_linear_scores(training, *pair) for pair in zip(models, labellings, strict=True)]
    )
    found, method = np.full((len(models), 3), math.nan), None
    if silhouette and (defined := [i for i, each in enumerate(labellings) if each.can_compare]):
        chosen = [labellings[i] for i in defined]
        size = rows.n_rows if silhouette == "exact" else _sample_size(rows, metric, chosen)
        found[defined] = estimate_silhouettes(rows, metric, chosen, size, random)
        method = "exact" if is_exact(rows, size) else "estimate"
    return {
        "k": np.array([model.n_clusters for model in models]),
        "inertia": np.array([model.inertia_ for model in models]),
        "distortion": distortion,
        "silhouette": found[:, 0],
        "silhouette_low": found[:, 1],
        "silhouette_high": found[:, 2],
        "calinski_harabasz": calinski_harabasz,
        "davies_bouldin": davies_bouldin,
        "bic": bic,
        "smallest_cluster": np.array([labelling.sizes.min() for labelling in labellings]),
    }, method


def _linear_scores(training: Training, model: KMeans, labelling: Labelling) -> list[float]:
    rows, plan = training.rows, training.rows.plan
    points = training.to_points(model.cluster_centers_)
    found = scatter_of(rows, labelling, near=points)
    distortion = mean_distance(rows, training.space.metric, points, labelling.labels)
    separations = [math.nan, math.nan]
    if labelling.can_compare:
        lengths = separation.cluster_lengths(rows, labelling, found)
        separations = [
            separation.calinski_harabasz(plan, labelling, found),
            separation.davies_bouldin(plan, labelling, found, lengths),
        ]
    return [distortion, *separations, separation.bic(plan, labelling, found)]


def _sample_size(rows: Rows, metric: Metric, labellings: list[Labelling]) -> int:
    affordable = _SILHOUETTE_WORK // pass_work(rows.n_rows, rows.n_features, 1)
    n_clusters = sum(len(labelling.sizes) for labelling in labellings)
    by_pairs = metric.squared and not metric.unit
    if affordable >= (rows.n_rows // 2 if by_pairs else _PAIRS_PER_CLUSTER * n_clusters):
        return rows.n_rows
    return int(np.clip(affordable, *_SAMPLE_SIZES)) if by_pairs else _SAMPLE_SIZES[1]
