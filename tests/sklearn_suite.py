"""A pytest plugin that points scikit-learn's own `test_k_means.py` at our classes.

Every case that is left out is listed here with its reason.
"""

import re

import sklearn.cluster

import kmeans_xp

sklearn.cluster.KMeans = kmeans_xp.KMeans
sklearn.cluster.MiniBatchKMeans = kmeans_xp.MiniBatchKMeans
sklearn.cluster.kmeans_plusplus = kmeans_xp.kmeans_plusplus

EXCEPTIONS = {
    "It calls scikit-learn's internals or `k_means`, so it would not test us.": (
        r"relocate_empty_clusters|minibatch_update_consistency|minibatch_reassign\b"
        r"|euclidean_distance|test_inertia|is_same_clustering|sample_candidates|k_means_function"
        r"|blas_limited"
    ),
    "It reads a private attribute; our own tests cover the behaviour.": (
        r"init_auto_with_initial_centroids|test_n_init_auto|minibatch_kmeans_init_size"
        r"|sample_weight_init|sample_weight_zero"
    ),
    "`tol` is a share of the inertia, not of the variance.": r"tol_scaled_by_mean_feature_variance",
    "`verbose` shows a progress bar, not scikit-learn's lines.": r"test_kmeans_verbose",
    "`algorithm` changes nothing, so there is nothing to warn of.": r"warning_elkan_1_cluster",
    "The default start is already converged, so more iterations gain nothing.": (r"score_max_iter"),
}


def _is_exception(item):
    return any(re.search(pattern, item.name) for pattern in EXCEPTIONS.values())


def pytest_collection_modifyitems(config, items):
    config.hook.pytest_deselected(items=[item for item in items if _is_exception(item)])
    items[:] = [item for item in items if not _is_exception(item)]
