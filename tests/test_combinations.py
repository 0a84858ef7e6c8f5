"""Features that are used together."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from kmeans_xp import KMeans, explain, load, metrics, stability
from kmeans_xp.cli import main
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


def test_python_reads_a_file_with_the_missing_codes_of_the_commands_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    gaps = X.copy()
    gaps[::4, 0] = np.nan
    np.savetxt("t.csv", np.nan_to_num(gaps, nan=-200), delimiter=",", header="a,b,c", comments="")
    assert not main(["fit", "t.csv", "-k", "3", "--na", "-200", "--save", "first", "-o", "o.csv"])
    load("first").save("second")
    model, labels = load("second"), np.loadtxt("o.csv", delimiter=",", skiprows=1)[:, 1]
    assert_array_equal(model.predict("t.csv"), labels)
    assert_array_equal(model.transform("t.csv").argmin(axis=1), labels)
    assert -model.score("t.csv") == pytest.approx(model.inertia_)
    assert metrics.inertia("t.csv", model) == pytest.approx(model.inertia_, 1e-3)
    overall = explain(model, "t.csv").table["overall"][:3]
    assert overall == pytest.approx(np.nanmean(gaps, axis=0))


@pytest.mark.parametrize("as_vectors", [False, True])
def test_a_model_picks_its_columns_out_of_parquet(tmp_path, as_vectors):
    frame = pd.DataFrame({"v": list(X)} if as_vectors else {f"v[{j}]": X[:, j] for j in range(3)})
    model, path = KMeans(3, history=True, random_state=0).fit(frame), tmp_path / "t.parquet"
    frame.assign(note="a", age=WEIGHTS).iloc[:, ::-1].to_parquet(path)
    assert_array_equal(model.predict(path), model.labels_)
    assert_array_equal(model.history_[-1].predict(path), model.labels_)
    assert -model.score(path) == pytest.approx(model.inertia_)
    assert_array_equal(explain(model, path).sizes, model.cluster_sizes_)
