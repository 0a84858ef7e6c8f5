"""Features that are used together."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from kmeans_xp import KMeans, explain, metrics, stability
from kmeans_xp.exceptions import BlankRowsWarning

X = np.random.default_rng(0).lognormal(size=(62, 3))
WEIGHTS = np.random.default_rng(1).integers(1, 9, 62)


def equal_thirds(metric):
    """A weighted fit of a table that has two blank rows, and that table."""
    table = X.copy()
    table[:2] = 0 if metric == "cosine" else np.nan
    model = KMeans(3, metric=metric, size_min=20, size_max=20, missing="ignore", random_state=0)
    with pytest.warns(BlankRowsWarning):
        return model.fit(table, sample_weight=WEIGHTS), table


def test_a_limited_model_knows_its_table_without_the_weights(metric):
    model, table = equal_thirds(metric)
    for each in model, pickle.loads(pickle.dumps(model)):
        assert explain(each, table).sizes.tolist() == [20, 20, 20]
    nearest = np.bincount(model.predict(table[2:]))
    assert nearest.tolist() != [20, 20, 20]
    assert_array_equal(explain(model, table[::-1]).sizes, nearest)


def test_distortion_is_to_the_nearest_centre_whatever_the_limits():
    model = KMeans(3, size_min=20, random_state=0).fit(X)
    assert (model.labels_ != model.predict(X)).any()
    assert metrics.distortion(X, model) == pytest.approx(model.transform(X).min(axis=1).mean())


def test_stability_under_limits_counts_no_blank_row(metric):
    model, table = equal_thirds(metric)
    for rows in table, table[:40], table[:4]:
        overlaps = stability(model, rows, n_refits=2, random_state=0)
        assert 0 < np.nanmin(overlaps) <= np.nanmax(overlaps) <= 1
    with pytest.raises(ValueError, match="changed since the fit"):
        stability(model.set_params(size_max=5), table)


@pytest.mark.parametrize("score", [metrics.distortion, metrics.inertia, metrics.silhouette_score])
def test_a_score_can_ignore_cells_that_its_model_would_refuse(score):
    model, gaps = KMeans(3, scale="log", random_state=0).fit(X), X.copy()
    gaps[::7, 1] = np.nan
    found = score(gaps, model, missing="ignore")
    with pytest.raises(ValueError, match="NaN"):
        score(gaps, model)
    assert found == score(gaps, model.set_params(missing="ignore"))
