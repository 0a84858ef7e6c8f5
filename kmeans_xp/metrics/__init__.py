"""Scores of a clustering, for any table that `KMeans` takes and labels of any type."""

from kmeans_xp.metrics._agreement import (
    adjusted_rand_score,
    clustering_error,
    majority_labels,
    purity,
)
from kmeans_xp.metrics._mean_silhouette import (
    SilhouetteEstimate,
    silhouette_estimate,
    silhouette_score,
)
from kmeans_xp.metrics._separation import calinski_harabasz_score, davies_bouldin_score
from kmeans_xp.metrics._silhouette import silhouette_samples
from kmeans_xp.metrics._spread import distortion, inertia, within_cluster_variation

__all__ = [
    "SilhouetteEstimate",
    "adjusted_rand_score",
    "calinski_harabasz_score",
    "clustering_error",
    "davies_bouldin_score",
    "distortion",
    "inertia",
    "majority_labels",
    "purity",
    "silhouette_estimate",
    "silhouette_samples",
    "silhouette_score",
    "within_cluster_variation",
]
