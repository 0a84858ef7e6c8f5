import csv
import re
import subprocess
import sys
import tracemalloc
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_digits, load_wine
from sklearn.metrics import adjusted_rand_score

import kmeans_xp
from kmeans_xp._estimators import warm_up
from kmeans_xp._io import writers
from kmeans_xp._io.sheet import gaps, spool
from kmeans_xp._io.text import file as text_file
from kmeans_xp.report import _hints

GROUPS = np.arange(90) % 3


@pytest.fixture
def table(tmp_path, monkeypatch):
    """Three groups that only show once the wide noise of `salary` is scaled down."""
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"CustomerID": [f"{i:03}" for i in range(90)], "town": "Oslo"})
    for name, levels in {"x": [0, 5, 10], "y": [10, 0, 5], "z": [5, 10, 0]}.items():
        frame[name] = np.round(np.array(levels)[GROUPS] + rng.normal(0, 0.4, 90), 2)
    frame["salary"] = rng.integers(20_000, 90_000, 90)
    frame.to_csv("data.csv", index=False)
    return frame


@pytest.fixture
def run(table, command):
    return command


def test_fit_labels_every_row_and_says_what_it_did(run, table):
    result = run("fit data.csv -k 3")
    assert result.header == ["CustomerID", "Predicted"]
    assert [row[0] for row in result.rows] == table["CustomerID"].tolist()
    assert adjusted_rand_score(GROUPS, result.labels) == 1
    assert "Using 4 columns: x, y, z, salary" in result.err
    assert "Left out (text): town" in result.err
    assert "Scaled" in result.err
    assert re.search(r"rows +30 +30 +30", result.err)
    salaries = map(float, re.search(r"^salary(.*)", result.err, re.M)[1].split())
    assert (
        list(salaries) == table.groupby(np.array(result.labels))["salary"].mean().round().tolist()
    )
    assert run("fit data.csv -k 3").out == result.out
    assert adjusted_rand_score(GROUPS, run("fit data.csv -k 3 --scale none").labels) < 0.2


@pytest.mark.parametrize("k", ["", "-k 2:6"])
def test_it_chooses_k(run, k):
    assert adjusted_rand_score(GROUPS, run(f"fit data.csv --ignore salary {k}").labels) == 1


@pytest.mark.parametrize(("load", "k", "limit"), [(load_digits, 20, 0.12), (load_wine, 3, 0.06)])
def test_the_defaults_suit_pixels_and_mixed_units(run, load, k, limit):
    data = load()
    pd.DataFrame(np.column_stack([data.data, data.target])).to_csv("real.csv", index=False)
    result = run(f"fit real.csv -k {k} --truth {data.data.shape[1]}")
    error = 1 - pd.crosstab(np.array(result.labels), data.target).max(axis=1).sum() / len(data.data)
    assert f"clustering error {error:.4f}" in result.err
    assert error < limit
    assert result.header == ["row", "Predicted"]


def test_ids_are_written_back_as_they_were(run):
    ids = [
        "007",
        "NA",
        "9007199254740993",
        "",
        "1e5",
        " a ",
        'b,"c"',
        "d\re",
        "-12",
        "+1.5",
        "-",
        "é",
    ]
    formulas = ["=1+1", "+A1", "-2+3", "@SUM(1)", "\t=x"]
    with Path("ids.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([["=id", "x"], *zip(ids + formulas, range(99), strict=False)])
    result = run("fit ids.csv -k 2")
    assert result.header == ["'=id", "Predicted"]
    assert [row[0] for row in result.rows] == ids + [f"'{cell}" for cell in formulas]
    assert "apostrophe before 6 cells" in result.err
    run("fit ids.csv -k 2 -o out.parquet")
    assert pd.read_parquet("out.parquet")["=id"].tolist() == ids + formulas


GAPS = "a,b,c,d\n0,0,0,0\n2,0,0,0\n10,10,10,10\n12,10,10,10\n14,10,,\n1,,,\n,,,\nNA,,,\n"


def test_every_row_with_a_value_shapes_the_centres(run):
    Path("gaps.csv").write_text(GAPS)
    result = run("fit gaps.csv -k 2 --distance --save m.npz")
    assert sorted(kmeans_xp.load("m.npz").cluster_centers_[:, 0]) == [1, 12]
    assert result.header == ["row", "Predicted", "Distance"]
    assert result.labels[4] == result.labels[3] != result.labels[0] == result.labels[5]
    assert float(result.rows[4][2]) == pytest.approx(2)
    assert result.rows[6:] == [["6", "", ""], ["7", "", ""]]
    assert "2 rows given an empty label, for having no value: line 8, line 9." in result.err
    assert run("predict m.npz gaps.csv --distance").out == result.out


def test_a_model_that_refuses_gaps_gets_its_training_means(run):
    Path("gaps.csv").write_text(GAPS)
    kmeans_xp.KMeans(2).fit(pd.read_csv("gaps.csv").dropna()).save("m.npz")
    result = run("predict m.npz gaps.csv --distance")
    assert float(result.rows[4][2]) == pytest.approx(np.linalg.norm([3, 0, 5, 5]))
    assert result.labels[5:] == ["", "", ""]
    assert "1 row labelled with training means" in result.err
    labels = run("fit gaps.csv -k 2 --metric cosine").labels
    assert [label == "" for label in labels] == [True, *[False] * 4, *[True] * 3]


def test_a_code_for_missing_is_pointed_out_and_remembered(run, table):
    assert "--na" not in run("fit data.csv -k 3").err
    table.loc[:5, "x"] = -200
    table.to_csv("coded.csv", index=False)
    assert "--na -200" in run("fit coded.csv -k 3").err
    fitted = run("fit coded.csv -k 3 --na -200 --save m.npz")
    assert adjusted_rand_score(GROUPS, fitted.labels) == 1
    assert run("predict m.npz coded.csv").out == fitted.out


def test_predict_matches_names_and_agrees_with_python(run, table, metric):
    fitted = run(f"fit data.csv -k 3 --metric {metric} --distance --save m.npz")
    table.assign(extra=1).iloc[:, ::-1].to_parquet("new.parquet")
    assert run("predict m.npz new.parquet --distance").out == fitted.out
    labels = kmeans_xp.load("m.npz").predict(table[["x", "y", "z", "salary"]])
    assert labels.astype(str).tolist() == fitted.labels


def test_predict_with_a_model_from_python(run, table):
    X = table[["x", "y"]]
    np.save("bare.npy", X)
    for model in kmeans_xp.KMeans(3).fit(X), kmeans_xp.KMeans(3).fit(X.to_numpy()):
        model.save("m.npz")
        assert run("predict m.npz bare.npy").labels == model.labels_.astype(str).tolist()
    assert "needs 2 columns" in run("predict m.npz data.csv", status=1).err


def test_weights(run, table):
    table.assign(n=np.where(GROUPS == 2, 0, 1 + np.arange(90) % 4)).to_csv("w.csv", index=False)
    result = run("fit w.csv -k 2 --columns x,y --weights n --save m.npz")
    frame = pd.read_csv("w.csv")
    expected = kmeans_xp.KMeans(2, random_state=0).fit(frame[["x", "y"]], sample_weight=frame["n"])
    assert kmeans_xp.load("m.npz").cluster_centers_ == pytest.approx(expected.cluster_centers_)
    assert run("fit w.csv --init m.npz").out == result.out
    frame.assign(n=frame["n"].mask(frame.index == 3)).to_csv("w.csv", index=False)
    assert "line 5: the weight in 'n' is missing" in run("fit w.csv --weights n", status=1).err


def test_kept_columns_are_written_as_they_were(run):
    Path("k.csv").write_text("id,x,Predicted,zip\na,1.50,no,007\nb,9e0,yes,\n")
    result = run("fit k.csv -k 2 --columns x --save m.npz --keep")
    assert result.header == ["id", "Predicted", "x", "Predicted.1", "zip"]
    assert [row[2:] for row in result.rows] == [["1.50", "no", "007"], ["9e0", "yes", ""]]
    assert run("predict m.npz k.csv --keep zip").header == ["id", "Predicted", "zip"]


def test_size_limits(run, table):
    result = run("fit data.csv -k 2 --columns x,y --size-max 45 --distance --save m.npz")
    labels = np.array(result.labels, int)
    assert np.bincount(labels).tolist() == [45, 45]
    own = np.linalg.norm(
        table[["x", "y"]] - kmeans_xp.load("m.npz").cluster_centers_[labels], axis=1
    )
    assert [float(row[2]) for row in result.rows] == pytest.approx(own)
    assert "size_min=46" in run("fit data.csv -k 2 --size-min 46", status=1).err


def test_the_logarithm_is_suggested_for_a_long_tail(run):
    X = np.random.default_rng(0).lognormal(0, 2, (500, 2))
    pd.DataFrame(X, columns=["a", "b"]).to_csv("s.csv", index=False)
    assert "try --scale log" in run("fit s.csv -k 3").err
    logged = run("fit s.csv -k 3 --scale log --save m.npz")
    assert "logarithm of 2 skewed columns" in logged.err
    assert min(map(logged.labels.count, "012")) > 100
    assert run("fit s.csv --init m.npz").out == logged.out
    assert "Not scaled" in run("fit s.csv --init m.npz --scale none").err


@pytest.mark.parametrize("name", ["v.parquet", "v.csv"])
def test_a_column_of_vectors_is_used_alone(run, table, name):
    def write(vectors):
        frame = table[["CustomerID", "salary"]].assign(emb=vectors)
        frame.to_csv(name, index=False) if name == "v.csv" else frame.to_parquet(name)
        return frame

    vectors = table[["x", "y", "z"]].to_numpy().tolist()
    frame = write(vectors)
    result = run(f"fit {name} -k 3 --save m.npz")
    assert "emb holds vectors, so it is used alone" in result.err
    assert adjusted_rand_score(GROUPS, result.labels) == 1
    assert kmeans_xp.load("m.npz").predict(frame[["emb"]]).astype(str).tolist() == result.labels
    kmeans_xp.load("m.npz").save("m.npz")
    assert run(f"predict m.npz {name}").out == result.out
    assert re.search(r"emb +vectors", run(f"describe {name}").out)
    place = "line 7" if name == "v.csv" else "row 5"
    write([*vectors[:5], None, *vectors[6:]])
    assert f"for having no value: {place}" in run(f"fit {name} -k 3").err
    write([*vectors[:5], [1.5], *vectors[6:]])
    assert re.search(f"at {place} .*has length 1", run(f"fit {name} -k 3", status=1).err)


def test_python_reads_what_the_command_reads(run, table):
    result = run("fit data.csv -k 3")
    model = kmeans_xp.KMeans(3, scale="auto", random_state=0).fit("data.csv")
    assert model.labels_.astype(str).tolist() == result.labels
    assert kmeans_xp.scan("data.csv").left_out == {"CustomerID": "identifier", "town": "text"}
    assert kmeans_xp.scan("data.csv", ["z", "x"]).names == ("z", "x")
    table.assign(extra=1).iloc[:, ::-1].to_csv("new.csv", index=False)
    assert model.predict("new.csv").tolist() == model.labels_.tolist()
    assert kmeans_xp.describe("data.csv")["distinct"][1] == 1


def test_a_refit_keeps_the_cluster_numbers(run, table):
    before = run("fit data.csv -k 3 --columns y,x --metric l1 --save m.npz")
    table.assign(x=table["x"] + 0.5).iloc[::-1, ::-1].to_csv("tonight.csv", index=False)
    after = run("fit tonight.csv --init m.npz --save m.npz --seed 5")
    assert after.rows == before.rows[::-1]
    assert kmeans_xp.load("m.npz").feature_means_[1] == pytest.approx(table["x"].mean() + 0.5)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit absent.csv", "absent.csv: No such file"),
        ("fit /dev/null", "not a file"),
        ("fit data.csv -k 0", "'0' is not a count"),
        ("fit data.csv -k 9:3", "'9:3' is not a count"),
        ("fit data.csv -k 91", "91 clusters from 90 rows"),
        ("fit data.csv --ignore salry", "Did you mean 'salary'"),
        ("fit data.csv --columns x,town", "line 2, column 'town': 'Oslo'"),
        ("fit data.csv --encoding klingon", "not a known text encoding"),
        ("fit data.csv -k 3 --device abacus", "abacus"),
        ("fit data.csv -o ./data.csv", "would overwrite an input"),
        ("fit data.csv --report link.csv", "would overwrite an input"),
        ("fit data.csv -o a.csv --save a.csv", "would overwrite the file of -o"),
        ("fit absent.csv -o nowhere/a.csv", "no folder nowhere"),
        ("fit data.csv -o a.xlsx", "must end in .csv or .parquet"),
        ("fit data.csv --init m.npz -k 4", "keeps the model's 3 clusters"),
        ("fit data.csv --init m.npz --columns x", "keeps the model's columns"),
        ("fit data.csv --init m.npz --report m.npz", "would overwrite an input"),
        ("predict data.csv data.csv", "not a kmeans_xp model file"),
        ("predict m.npz narrow.csv", "no column is named 'y'"),
        ("fit cut.gz", "cut.gz"),
    ],
)
def test_a_mistake_gets_one_line_and_changes_nothing(run, table, line, message):
    kmeans_xp.KMeans(3).fit(table[["x", "y"]]).save("m.npz")
    table[["x", "z"]].to_csv("narrow.csv", index=False)
    table.to_csv("cut.gz")
    Path("cut.gz").write_bytes(Path("cut.gz").read_bytes()[:-200])
    Path("link.csv").hardlink_to("data.csv")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    result = run(line, status=2 if "is not a count" in message or "encoding" in line else 1)
    assert result.err.splitlines()[-1].startswith("kmeans-xp: error: ")
    assert message in result.err.splitlines()[-1]
    assert result.out == ""
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_a_failed_write_leaves_the_old_output(run, monkeypatch):
    def fill_the_disk(self, batch):
        raise OSError("No space left on device")

    Path("out.csv").write_text("yesterday")
    monkeypatch.setattr(writers.CsvWriter, "write", fill_the_disk)
    run("fit data.csv -k 3 -o out.csv", status=1)
    assert Path("out.csv").read_text() == "yesterday"
    assert sorted(path.name for path in Path().iterdir()) == ["data.csv", "out.csv"]


def test_a_large_table_goes_through_disk(run, monkeypatch):
    X = np.random.default_rng(0).integers(9, size=(20_000, 60)) + np.arange(20_000)[:, None] % 2 * 9
    np.savetxt("large.csv", X, "%d", ",")
    in_memory = run("fit large.csv -k 2")
    monkeypatch.setattr(spool, "MEMORY_BYTES", 100_000)
    monkeypatch.setattr(gaps, "BATCH_CELLS", 10_000)
    monkeypatch.setattr(_hints, "_SAMPLE_CELLS", 10_000)
    monkeypatch.setattr(text_file, "_BLOCK_BYTES", 100_000)
    fit = kmeans_xp.KMeans.fit
    held = []

    def watched(*arguments, **options):
        held.append(tracemalloc.get_traced_memory())
        return fit(*arguments, **options)

    monkeypatch.setattr(kmeans_xp.KMeans, "fit", watched)
    tracemalloc.start()
    try:
        assert run("fit large.csv -k 2").out == in_memory.out
    finally:
        tracemalloc.stop()
    assert held[0][1] < X.nbytes / 3


def test_the_report_is_one_page_on_which_names_stay_text(run, table):
    name = "<script>$x^$&"
    table.rename(columns={"x": name}).to_csv("odd.csv", index=False)
    run("fit odd.csv -k 2:4 --ignore salary --report r.html")
    tags, texts = [], []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.handle_data = texts.append
    parser.feed(Path("r.html").read_text(encoding="utf-8"))
    assert {name, "3 segments in odd.csv", "CustomerID"} <= set(texts)
    assert "salary" not in texts
    assert any("Oslo" in text for text in texts)
    assert not {"script", "link"} & {tag for tag, _ in tags}
    assert {a["src"][:11] for _, a in tags if "src" in a} == {"data:image/"}


@pytest.mark.parametrize("options", ["--header 1 --weights a", "--metric cosine", "--size-min 2"])
def test_the_report_takes_gaps(run, monkeypatch, options):
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)  # The pictures take the time.
    Path("gaps.csv").write_text(GAPS)
    assert "Wrote the report" in run(f"fit gaps.csv -k 2 --report r.html {options}").err


def test_an_unclear_choice_is_called_so(run):
    np.save("noise.npy", np.random.default_rng(0).random((300, 6)))
    assert "No number of clusters stands out" in run("fit noise.npy").err
    assert "stands out" not in run("fit data.csv --ignore salary").err


def test_warm_up(run, monkeypatch):
    calls = []
    monkeypatch.setattr(warm_up, "warm_up", lambda **options: calls.append(options))
    run("warm-up --metric cosine")
    assert calls == [{"metrics": ["cosine"], "missing": True}]


def test_describe(run):
    Path("d.csv").write_text("n;x;town\n1;1,5;Oslo\n2;-200;\n6;2,5;Oslo\n")
    rows = [re.split(r"  +", line) for line in run("describe d.csv --na -200").out.splitlines()]
    assert rows[1][:7] == ["n", "integer", "3", "1, 2, 6", "0", "3", "2.646"]
    assert rows[2][:6] == ["x", "float", "2", "1.5, 2.5", "1", "2"]
    assert rows[3] == ["town", "text", "1", "Oslo", "1"]


def test_demo_writes_only_when_asked(run):
    result = run("demo --rows 3000")
    assert "Fitted 7 clusters" in result.err
    assert [path.name for path in Path().iterdir()] == ["data.csv"]
    run("demo --rows 300 -o submission.csv")
    assert pd.read_csv("submission.csv")["id"].tolist() == list(range(300))


def as_a_process(*arguments):
    command = [sys.executable, "-X", "importtime", "-m", "kmeans_xp", *arguments]
    root = Path(kmeans_xp.__file__).parents[1]
    result = subprocess.run(command, cwd=root, capture_output=True, text=True, check=True)
    return result.stdout, set(re.findall(r"\| +(\S+)$", result.stderr, re.M))


def test_a_process_imports_only_what_it_needs(run):
    out, modules = as_a_process("--help")
    assert "predict" in out
    assert "numpy" not in modules
    out, modules = as_a_process("fit", Path("data.csv").resolve(), "-k", "3")
    assert out == run("fit data.csv -k 3").out
    assert not {"pandas.core", "matplotlib"} & modules
