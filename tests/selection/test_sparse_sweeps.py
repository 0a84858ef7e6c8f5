"""Sparse rows in the scores, `choose_k` and `stability`."""

import numpy as np
import pytest
from scipy import sparse

from kmeans_xp import KMeans, choose_k, explain, metrics, plot, stability

METRICS = pytest.mark.parametrize("metric", ["euclidean", "cosine"])


def documents(n_topics=4, length=20):
    """300 rows, each with words of one topic. They are too many and too empty to be made dense."""
    random, width = np.random.default_rng(0), 600 // n_topics
    X, rows = np.zeros((300, 600)), np.arange(300)[:, None]
    words = random.random((300, width)).argsort(axis=1)[:, :length] + width * (rows % n_topics)
    X[rows, words] = 0.2 + random.random((300, length))
    return sparse.csr_array(X)


@METRICS
def test_scores_equal_those_of_the_dense_form(metric):
    X, labels = documents(), np.arange(300) % 6
    sampled = {"metric": metric, "sample_size": 50, "random_state": 0}
    for score, options in [
        (metrics.inertia, {"metric": metric}),
        (metrics.silhouette_samples, {"metric": metric}),
        (metrics.silhouette_score, {"metric": metric, "sample_weight": np.arange(300) % 3}),
        (metrics.silhouette_score, sampled),
        (metrics.silhouette_estimate, sampled),
        (metrics.within_cluster_variation, {}),
        (metrics.calinski_harabasz_score, {}),
        (metrics.davies_bouldin_score, {}),
    ]:
        expected = score(X.toarray(), labels, **options)
        np.testing.assert_allclose(score(X, labels, **options), expected, rtol=1e-7, atol=1e-9)
    expected = metrics.distortion(X.toarray(), X[:3].toarray(), metric=metric)
    assert metrics.distortion(X, X[:3], metric=metric) == pytest.approx(expected, rel=1e-7)


@METRICS
def test_a_sweep_finds_the_topics_and_they_are_stable(metric):
    X = documents(length=40)
    sweep = choose_k(X, metric=metric, random_state=0)
    assert (sweep.best_k, sweep.clear) == (4, True)
    expected = metrics.silhouette_score(X.toarray(), sweep.model)
    assert sweep.scores["silhouette"][2] == pytest.approx(expected)
    assert stability(sweep.model, X, n_refits=2, random_state=0).min() > 0.9


def test_one_topic_is_not_clustered():
    assert not choose_k(documents(n_topics=1), range(2, 5), random_state=0).clustered


def test_what_does_not_take_sparse_rows_says_so():
    X = documents()
    model = KMeans(2, random_state=0).fit(X)
    for call in explain, plot.clusters:
        with pytest.raises(TypeError, match="not take sparse input"):
            call(model, X)
    with pytest.raises(ValueError, match="Manhattan metric does not take sparse"):
        metrics.silhouette_score(X, model.labels_, metric="manhattan")
