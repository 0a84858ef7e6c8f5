"""scikit-learn's estimator checks, its own k-means suite, and its meta-estimators."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose
from sklearn.base import ClusterMixin, clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

from kmeans_xp import KMeans, MiniBatchKMeans
from tests import oracle

pytestmark = pytest.mark.filterwarnings(
    "ignore::kmeans_xp.exceptions.KMeansWarning", "ignore:.*does not inherit from"
)
X = oracle.blobs(90, 3, 3, spread=10)


# The clustering checks run only for scikit-learn's own mixin.
class Clusterer(KMeans, ClusterMixin):
    pass


class MiniBatchClusterer(MiniBatchKMeans, ClusterMixin):
    pass


def expected_failures(estimator):
    reason = "Random draws differ between weighted and repeated rows, as in scikit-learn's KMeans."
    return {f"check_sample_weight_equivalence_on_{k}_data": reason for k in ("dense", "sparse")}


@pytest.mark.parametrize(
    "model",
    [KMeans(2), KMeans(2, missing="ignore", scale="log"), Clusterer(2), MiniBatchClusterer(2)],
    ids=repr,
)
def test_estimator_checks(model):
    results = estimator_checks.check_estimator(
        model, expected_failed_checks=expected_failures(model), on_skip=None
    )
    assert sum(result["status"] == "passed" for result in results) > 40


@pytest.mark.parametrize("kind", [KMeans, MiniBatchKMeans])
@pytest.mark.parametrize(
    "check",
    [
        "check_dataframe_column_names_consistency",
        "check_get_feature_names_out_error",
        "check_transformer_get_feature_names_out",
        "check_transformer_get_feature_names_out_pandas",
        "check_set_output_transform",
        "check_set_output_transform_pandas",
        "check_global_output_transform_pandas",
        "check_set_output_transform_polars",
    ],
)
def test_checks_on_names_and_output(kind, check):
    getattr(estimator_checks, check)(kind.__name__, kind(2))


def test_scikit_learns_own_suite(tmp_path):
    suite = ["--pyargs", "sklearn.cluster.tests.test_k_means", "-p", "tests.sklearn_suite"]
    run = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", *suite],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])},
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stdout[-6000:]
    assert int(re.search(r"(\d+) passed", run.stdout)[1]) > 90


def test_a_pipeline_with_frames_out():
    frame = pd.DataFrame(X, columns=list("abc"), index=range(100, 190))
    pipeline = make_pipeline(StandardScaler(), KMeans(3, random_state=0))
    output = clone(pipeline.set_output(transform="pandas")).fit_transform(frame)
    assert output.columns.tolist() == ["kmeans0", "kmeans1", "kmeans2"]
    assert output.index.equals(frame.index)
    assert "KMeans(n_clusters=3, random_state=0)" in repr(pipeline)
    assert "KMeans" in pipeline._repr_html_()


@pytest.mark.parametrize("routing", [False, True])
def test_grid_search_passes_weights_on(routing):
    weights, model = np.arange(90) % 3, KMeans(random_state=0)
    with sklearn.config_context(enable_metadata_routing=routing):
        if routing:
            model.set_fit_request(sample_weight=True).set_score_request(sample_weight=True)
        search = GridSearchCV(model, {"n_clusters": [2, 3]}, cv=3).fit(X, sample_weight=weights)
    expected = KMeans(3, random_state=0).fit(X, sample_weight=weights)
    assert_allclose(search.best_estimator_.cluster_centers_, expected.cluster_centers_)


def test_a_clone_keeps_its_warm_start():
    yesterday = KMeans(3, random_state=0).fit(X)
    assert_allclose(clone(KMeans(3, init=yesterday)).fit(X).labels_, yesterday.labels_)
