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
from kmeans_xp.metrics._distance_sums import needs_matrix
from kmeans_xp.metrics._mean_silhouette import estimate_silhouettes, is_exact
from kmeans_xp.metrics._scatter import Labelling, as_euclidean, scatter_of
from kmeans_xp.metrics._spread import mean_distance

# What silhouette="auto" may spend: about a second on two cores.
_SILHOUETTE_WORK = 3 * 10**10
_SAMPLE_SIZES = 1000, 10_000
# Storing and comparing a row's sum for one cluster, in the units of `pass_work`.
_SUM_WORK = 400
# Without pairs, a row against a cluster costs about as much as this many pairs of rows.
_PAIRS_PER_CLUSTER = 16
# A GPU does this many times the work in a twentieth of a second.
_GPU_LEAD = 10
# A pair costs about this many times as much where its distance has to be written out.
_MATRIX_COST = 48


def score_models(
    training: Training, models: list[KMeans], silhouette: str | None, random: np.random.Generator
) -> tuple[dict[str, HostArray], str | None]:
    """The columns of scores, and whether the silhouettes are "exact", an "estimate" or None."""
    rows, metric = training.rows, training.space.metric
    labellings = [_labelling(training, model) for model in models]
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


def _labelling(training: Training, model: KMeans) -> Labelling:
    rows, sizes = training.rows, to_host(model.cluster_sizes_).astype(np.int64)
    labels = rows.split(model.labels_)
    if training.n_blank:
        labels = rows.derive(lambda plan, own: plan.xp.where(own < 0, 0, own), labels)
    return Labelling.of(rows, labels, len(sizes), sizes)


def _linear_scores(training: Training, model: KMeans, labelling: Labelling) -> list[float]:
    rows, metric = training.rows, training.space.metric
    points, euclidean = training.to_points(model.cluster_centers_), as_euclidean(metric)
    scatter = scatter_of(rows, euclidean, labelling, near=points)
    separations = [math.nan, math.nan]
    if labelling.can_compare:
        separations = [
            separation.calinski_harabasz(labelling, scatter),
            separation.davies_bouldin(rows, euclidean, labelling, scatter),
        ]
    distortion = mean_distance(rows, metric, points, labelling.labels)
    return [distortion, *separations, separation.bic(labelling, scatter)]


def _sample_size(rows: Rows, metric: Metric, labellings: list[Labelling]) -> int:
    work = _SILHOUETTE_WORK * (_GPU_LEAD if rows.plan.kernels == "triton" else 1)
    n_clusters = sum(len(labelling.sizes) for labelling in labellings)
    affordable = work // (pass_work(rows.n_rows, rows.values_per_row, 1) + _SUM_WORK * n_clusters)
    if needs_matrix(rows, metric):
        return int(np.clip(affordable // _MATRIX_COST, _SAMPLE_SIZES[0] // 2, _SAMPLE_SIZES[1]))
    by_pairs = metric.squared and not metric.unit
    if by_pairs:
        return (
            rows.n_rows
            if 2 * affordable >= rows.n_rows
            else int(np.clip(affordable, *_SAMPLE_SIZES))
        )
    if affordable >= _PAIRS_PER_CLUSTER * n_clusters:
        return rows.n_rows
    return int(np.clip(work // (_SUM_WORK * n_clusters), *_SAMPLE_SIZES))
