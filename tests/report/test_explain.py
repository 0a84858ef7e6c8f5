import re
import sys
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.pipeline import make_pipeline

from kmeans_xp import KMeans, choose_k, config_context, explain, plot, stability
from tests import oracle

USED = ["spend", "visits", "age"]


def customers(n_rows=300):
    random = np.random.default_rng(0)
    group = np.arange(n_rows) % 3
    return pd.DataFrame(
        {
            "name": [f"C{row}" for row in range(n_rows)],
            "spend": random.normal(np.array([100, 900, 500])[group], 30),
            "region": np.where(group == 1, "north", random.choice(["south", "east"], n_rows)),
            "visits": random.normal(np.array([5, 5, 25])[group], 1),
            "age": random.normal(40, 1, n_rows),
            "debt": random.normal(size=n_rows),
        }
    )


def fitted(frame, **options):
    return KMeans(3, init=frame[USED][:3].fillna(40), **options).fit(frame[USED])


def by_cluster(found, field="value"):
    table = pd.DataFrame(found.table)
    table["column"] = table["category"].fillna(table["column"])
    return table.pivot(index="cluster", columns="column", values=field)


@pytest.mark.parametrize("statistic", ["mean", "median"])
def test_figures_and_examples_on_any_backend(backend, metric, statistic):
    X = oracle.blobs(400, 4, 3)
    model = KMeans(3, metric=metric, random_state=0).fit(backend.array(X))
    found = explain(model, backend.array(X), statistic=statistic, n_examples=4)
    labels, frame = backend.host(model.labels_), pd.DataFrame(X)
    assert_array_equal(found.sizes, np.bincount(labels))
    tolerance = {"atol": 10 * backend.rtol()}
    assert_allclose(by_cluster(found), frame.groupby(labels).agg(statistic), **tolerance)
    assert_allclose(by_cluster(found, "overall").loc[1], frame.agg(statistic), **tolerance)
    expected = (frame.groupby(labels).mean() - frame.mean()) / frame.std(ddof=0)
    assert_allclose(by_cluster(found, "difference"), expected, **tolerance)
    distances = oracle.distances(X, backend.host(model.cluster_centers_), metric).min(axis=1)
    order = np.argsort(distances)
    for cluster, examples in enumerate(found.examples):
        assert_array_equal(examples, order[labels[order] == cluster][:4])


def test_other_columns_are_described_and_sentences_name_what_differs():
    frame = customers()
    found = explain(fitted(frame, scale="standard"), frame)
    groups = frame.groupby(np.arange(300) % 3)
    assert_allclose(by_cluster(found)[[*USED, "debt"]], groups[[*USED, "debt"]].mean())
    shares = groups["region"].value_counts(normalize=True).unstack(fill_value=0)
    assert_allclose(by_cluster(found)[shares.columns], shares)
    assert re.fullmatch(
        r"High spend \(900 against 499 overall\); low visits \(.*\); "
        r"region is north for 100% \(against 33%\)\.",
        found.sentences[1],
    )
    assert not re.search(r"\bage|debt|name", " ".join(found.sentences))
    assert f"Typical (name): C{found.examples[2][0]}, " in str(found)


@pytest.mark.parametrize("source", ["polars", "arrow", "dask", "csv", "parquet"])
def test_every_kind_of_table_gives_the_same(source, tmp_path):
    import dask.dataframe as dd
    import polars as pl
    import pyarrow as pa

    frame = customers()
    frame.loc[::7, ["region", "debt", "age"]] = None
    frame.to_csv(tmp_path / "csv", index=False)
    frame.to_parquet(tmp_path / "parquet")
    makers = {"polars": pl.from_pandas, "arrow": pa.table, "dask": lambda f: dd.from_pandas(f, 3)}
    given = makers[source](frame) if source in makers else tmp_path / source
    model = fitted(frame, scale="standard", missing="ignore")
    found = explain(model, given)
    assert str(found) == str(explain(model, frame))
    assert "region: (missing)" in str(found)
    assert stability(model, given, n_refits=1, random_state=0).min() > 0.95


def test_rows_in_many_blocks(tmp_path):
    X = oracle.blobs(3000, 3, 4)
    np.save(tmp_path / "X.npy", X)
    model = KMeans(4, random_state=0).fit(X)
    with config_context(working_memory=0.05):
        found = explain(model, tmp_path / "X.npy", statistic="median")
    assert str(found) == str(explain(model, X, statistic="median"))


def test_gaps_are_left_out_and_make_no_row_typical():
    frame = customers()
    model = fitted(frame, scale="log", missing="ignore")
    frame.loc[:50, "age"], frame.loc[7, USED] = np.nan, np.nan
    found = explain(model, frame, statistic="median")
    kept = frame.drop(7)
    assert_allclose(by_cluster(found)[USED], kept.groupby(kept.index % 3)[USED].median())
    assert found.sizes.tolist() == [100, 99, 100]
    assert np.min(found.examples) > 50
    assert "Rows in no segment, for lack of values or of weight: 1." in str(found)


@pytest.mark.parametrize("statistic", ["mean", "median"])
def test_weights_count_as_copies(statistic):
    frame, weights = customers(), np.random.default_rng(0).integers(4, size=300)
    model = fitted(frame, scale="standard")
    found = explain(model, frame, sample_weight=weights, statistic=statistic, id="name")
    copies = explain(model, frame.loc[frame.index.repeat(weights)], statistic=statistic, id="name")
    assert_allclose(by_cluster(found), by_cluster(copies))
    assert_allclose(found.shares, copies.shares)
    assert weights[found.examples].all()


def test_labels_may_be_given_and_size_limits_are_kept():
    frame = customers()
    labels = np.where(np.arange(300) < 10, -1, np.arange(300) % 2)
    found = explain(fitted(frame), frame, labels=labels)
    assert (found.sizes.tolist(), found.sentences[2]) == ([145, 145, 0], "No rows.")
    limited = KMeans(2, size_max=150, random_state=0).fit(frame[USED])
    assert explain(limited, frame).sizes.tolist() == [150, 150]
    moved = frame[USED] * 3
    assert_array_equal(explain(limited, moved).sizes, np.bincount(limited.predict(moved)))


def test_typical_rows_go_by_the_id_or_the_index():
    frame = customers()
    model = fitted(frame)
    assert "Typical (name): C" in str(explain(model, frame.set_index("name")))
    assert "Typical (region): north" in str(explain(model, frame, id="region"))
    serial = explain(model, frame[USED].assign(number=range(1000, 1300)))
    assert f"Typical (number): {1000 + serial.examples[0][0]}, " in str(serial)
    assert "number" not in serial.table["column"]


class Tags(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.names, self.text = [], ""
        self.feed(page)

    def handle_starttag(self, tag, attrs):
        self.names.append(tag)

    def handle_data(self, data):
        self.text += data


def page_of(found, folder, **options):
    found.save(folder / "report.html", **options)
    return Tags((folder / "report.html").read_text(encoding="utf-8"))


def test_the_report_leads_with_the_segments_and_keeps_text_as_text(tmp_path):
    hostile = "<script>$\\x$</script>"
    frame = customers().rename(columns={"spend": hostile}).replace("north", hostile)
    frame["name"] += hostile
    sweep = choose_k(frame[[hostile, "visits"]], range(2, 5), scale="standard", random_state=0)
    found = explain(sweep.model, frame)
    page = page_of(found, tmp_path, title=hostile, sweep=sweep, notes=["A note " + hostile])
    parts = ["Segment 0", "stable, 1.00", "Typical rows", "Profile", "Diagnostics", "A note"]
    places = [page.text.index(part) for part in [*parts, "Best k"]]
    assert places == sorted(places)
    assert all(sentence in page.text for sentence in found.sentences)
    assert (page.names.count("section"), page.names.count("img")) == (3, 7)
    assert "script" not in page.names + Tags(found._repr_html_()).names


def test_the_report_needs_no_matplotlib(tmp_path, monkeypatch):
    for module in ("matplotlib", "matplotlib.figure"):
        monkeypatch.setitem(sys.modules, module, None)
    frame = customers()
    page = page_of(explain(fitted(frame), frame), tmp_path, stability=[0.9, 0.7, 0.2])
    assert re.search("stable, 0.90.*doubtful, 0.70.*unstable, 0.20.*pip install", page.text, re.S)


@pytest.mark.filterwarnings("ignore::kmeans_xp.exceptions.KMeansWarning")
@pytest.mark.parametrize(
    ("X", "options"),
    [
        (pd.DataFrame([[5.0, 5, 5]] * 4, columns=["", "\0\n", ""]), {"scale": "standard"}),
        (pd.DataFrame({("a", 1): [0, 1, 1, 0, 1]}), {"scale": "log"}),
        (pd.DataFrame({"名": [0, 0, 0, 1, 9e3] * 3, "$": 1e9}), {"scale": "log"}),
        (np.array([[1, 0, 0], [0, 0, 0], [2, 0, 0]]), {"metric": "cosine"}),
        (np.array([[np.nan, 1], [np.nan, np.nan], [3, 9], [3, np.nan]]), {"missing": "ignore"}),
        (np.array([[1e-30]]), {}),
    ],
)
def test_no_legitimate_fit_fails_its_report_or_plots(X, options, tmp_path):
    import matplotlib.pyplot as plt

    sweep = choose_k(X, random_state=0, history=True, **options)
    page = page_of(explain(sweep.model, X), tmp_path)
    assert "not drawn" not in page.text
    model = KMeans(min(2, len(X)), history=True, random_state=0, **options).fit(X)
    assert "nan" not in str(explain(model, X))
    axes = plt.figure(dpi=30).subplots(4)
    plot.sweep(sweep, ax=axes[0])
    plot.boundaries(model, X, ax=axes[1])
    plot.step(model, X, -1, ax=axes[2])
    plot.centers(model, ax=axes[3])
    plt.close("all")


def test_what_does_not_belong_gets_a_message_that_says_what_to_pass(tmp_path):
    frame = customers()
    model = fitted(frame)
    for call in explain, stability, plot.clusters, plot.silhouette:
        with pytest.raises((TypeError, ValueError), match=r"\[-1\]"):
            call(make_pipeline(model), frame)
    with pytest.raises(TypeError, match="model must be a fitted KMeans"):
        explain(frame, model)
    with pytest.raises(ValueError, match=r"lacks columns .* 'age'"):
        explain(model, frame.drop(columns="age"))
    with pytest.raises(ValueError, match="make it a column of X"):
        explain(model, frame, labels=frame["region"])
    with pytest.raises(ValueError, match="id must name a column"):
        explain(model, frame, id="nom")
    with pytest.raises(ValueError, match="3 numbers"):
        explain(model, frame).save(tmp_path / "report.html", stability=[1])
    assert not list(tmp_path.iterdir())
