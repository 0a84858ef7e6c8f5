"""Files on which a guess could drop a row, shift a cell or cluster on the wrong column."""

import errno
import gzip
import signal
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import kmeans_xp
from kmeans_xp._io import writers
from kmeans_xp.cli import _summary

ROOT = Path(kmeans_xp.__file__).parents[1]
FILMS = "id,title,minutes,rating,remake\na,Heat,170,8.3,1\nb,Up,96,8.3,0\n"
AMOUNTS = np.where(np.arange(40) % 2, 14.5, 64.25) + np.arange(40) % 5


@pytest.fixture
def fit(command):
    def fit(content, options="", status=0):
        text = content if isinstance(content, str) else pd.DataFrame(content).to_csv(index=False)
        Path("t.csv").write_text(text, encoding="utf-8")
        return command(f"fit t.csv -k 2 {options}", status)

    return fit


@pytest.mark.parametrize(
    "last", ["c,The Sum of All Fears,124,6.5,1", "c,Total Recall,113,7.5,1", "c,Sum,1,1,1"]
)
def test_a_title_is_no_row_of_totals(fit, command, last):
    assert all(labels := fit(FILMS + last, "--save m.npz").labels)
    assert len(labels) == 3
    assert command("predict m.npz t.csv").labels == labels


@pytest.mark.parametrize("last", ["Total,,266,8.3,1", ",Grand total:,266,16.6,1"])
def test_totals_keep_their_line_without_a_label(fit, last):
    result = fit(FILMS + last)
    assert sorted(result.labels) == ["", "0", "1"]
    assert "Line 4 sums up the rows above" in result.err
    with pytest.raises(ValueError, match="line 4, which sums up"):
        kmeans_xp.KMeans(2).fit("t.csv")


def test_totals_above_a_footnote(fit):
    assert fit(FILMS + "Total,,266,16.6,1\n\nSource: my shelf\n").labels[2:] == ["", ""]


SALES = "shop,visits,sales\nAnn,31,120.5\nBo,35,130.25\nCy,92,910\nDi,97,940\n"


@pytest.mark.parametrize(
    "foot",
    [
        "Total,255,2100.75\nAverage,63.75,525.19\n",
        "Average,64,525.2\nTotal,255,2100.75\n",
        "Mean:,63.75,525.1875\n",
        "Min,31,120.5\nMax,97,940\nMedian,63.5,520.13\nStd. dev.,35.6,461.8\nCount,4,4\n",
        "Total,255,2100.75\nMean,102,840.3\n",  # This mean took the total for a row.
    ],
)
def test_several_rows_of_statistics(fit, foot):
    expected = fit(SALES).labels
    assert fit(SALES + foot).labels == expected + [""] * foot.count("\n")


@pytest.mark.parametrize("foot", ["", "Total,352,3000.75\n"])
def test_max_is_a_customer(fit, foot):
    labels = fit(SALES + "Max,97,900\n" + foot).labels
    assert list(map(bool, labels)) == [True] * 5 + [False] * bool(foot)


def test_subtotals_are_refused(fit):
    rows = SALES.replace("Cy", "East Total,66,250.75\nCy") + "West Total,189,1850\n"
    err = fit(rows + "Grand Total,255,2100.75\n", status=1).err
    assert "line 8 holds a grand total" in err
    assert "subtotals" in err


def test_totals_under_a_serial_number(fit):
    text = pd.DataFrame({"No": range(1, 41), "x": AMOUNTS}).to_csv(index=False)
    result = fit(f"{text}Total,{AMOUNTS.sum()}")
    assert result.rows[-1] == ["Total", ""]
    assert "Using 1 column: x" in result.err


def test_an_empty_row_holds_its_place_unless_rows_have_ids(fit):
    assert [bool(c) for c in fit("x,y\n,\n1,2\n\n,\n8,9\n,\n").labels] == [False, True, False, True]
    assert [bool(c) for c in fit("x\n1\n\n8\n\n").labels] == [True, False, True]
    assert len(fit("pipe ID,y\n1.5,2\n,\n2.5,9\n").labels) == 3
    assert [row[0] for row in fit("id,y\na,2\n,\nb,9\n").rows] == ["a", "b"]


@pytest.mark.parametrize("values", [(1.99, 0.99), (1.9148542155126762, -0.5222329678670935)])
def test_a_two_valued_column(fit, values):
    result = fit({"price": np.repeat(values, [3, 11])})
    assert sorted(Counter(result.labels).values()) == [3, 11]


def test_a_summary_that_fails_does_not_cost_the_labels(fit, monkeypatch):
    def fail(*_):
        raise RuntimeError("on purpose")

    for name in "about_codes", "center_table":
        monkeypatch.setattr(_summary, name, fail)
    assert len(fit({"x": AMOUNTS}).labels) == 40


@pytest.mark.parametrize("delimiter", "\t,;")
@pytest.mark.parametrize(
    ("header", "ending"), [("", ""), ("", "_"), ("a_b_c\n", ""), ("a_b_c_\n", "_")]
)
@pytest.mark.parametrize("fifth", ["5.2__7.1_51", "5.2_51"])
def test_shifted_cells_are_named_by_their_line(fit, delimiter, header, ending, fifth):
    rows = ["1.5_2.5_10", "1.6_2.4_11", "5.1_7.2_50", "1.4_2.6_12", fifth, "5.3_7.3_52"]
    text = header + "".join(f"{row}{ending}\n" for row in rows)
    assert f"line {5 + bool(header)} " in fit(text.replace("_", delimiter), status=1).err


def test_spaces_cannot_show_a_missing_cell(fit):
    assert "line 3 has 2 cells" in fit("a b c\n1 2 3\n2   3\n1 3 2\n2 2 1\n", status=1).err


SERIAL = 536_000 + np.arange(40)
SHUFFLED = np.random.default_rng(0).permutation(SERIAL)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("Invoice No", SERIAL),
        ("Order #", SHUFFLED),
        ("InvoiceNo", SERIAL // 3),
        ("Account number", SHUFFLED * 7919 % 9_000_000 + 10**7),
        ("Beleg", np.delete(536_000 + np.arange(43), [5, 9, 30])),
        ("Rechnungsnummer", SHUFFLED),
    ],
)
def test_a_serial_number_is_no_feature(fit, name, values):
    result = fit({"amount": AMOUNTS, name: values})
    assert "Using 1 column: amount" in result.err
    assert len(set(result.labels[::2])) == len(set(result.labels[1::2])) == 1


@pytest.mark.parametrize(
    ("name", "values"),
    [("NO", np.arange(40) % 7 * 3), ("Mach number", AMOUNTS / 50), ("age", 20 + np.arange(40))],
)
def test_a_measurement_is_a_feature_whatever_its_name(fit, name, values):
    assert "Using 2 columns" in fit({"amount": AMOUNTS, name: values}).err


@pytest.mark.parametrize("name", ["", "index", "id", "No"])
def test_a_count_that_starts_again_does_not_identify(fit, name):
    result = fit({name: np.arange(40) % 5 + 1, "amount": AMOUNTS})
    assert [row[0] for row in result.rows] == list(map(str, range(40)))
    assert "Using 1 column: amount" in result.err


@pytest.mark.parametrize(
    "text", ['"a","b"\n"p",1.5,2\n"q",1.7,3\n', "a;b\np;1,5;2\nq;1,7;3\n", "town,a\np,1\nq,2\n"]
)
def test_row_names_are_the_ids(fit, text):
    assert [row[0] for row in fit(text).rows] == ["p", "q"]


@pytest.mark.parametrize("in_python", [False, True])
@pytest.mark.parametrize("scale", ["none", "standard", "log"])
def test_a_broken_file_is_noticed(fit, command, in_python, scale):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"spend": random.lognormal(3, 1, 400), "age": random.normal(40, 9, 400)})
    fit(frame[:300], f"--save m.npz --scale {scale}")
    if in_python:
        kmeans_xp.KMeans(2, scale=None if scale == "none" else scale).fit(frame[:300]).save("m.npz")

    def summary(new, status=0):
        new[300:].to_csv("new.csv", index=False)
        return command("predict m.npz new.csv", status).err

    assert "moved" not in summary(frame)
    for factor in 100, 0.01:
        said = summary(frame.assign(spend=frame["spend"] * factor))
        assert "spend has moved far" in said
        assert "age has" not in said
    assert "every cell of 'age' is blank" in summary(frame.assign(age=np.nan), status=1)


@pytest.mark.parametrize(
    ("marker", "reader"),
    [
        ("_delta_log/0.json", "DeltaTable"),
        (".hoodie/hoodie.properties", "Hudi"),
        ("metadata/v1.metadata.json", "PyIceberg"),
    ],
)
def test_a_table_with_a_log_is_refused(command, marker, reader):
    Path("lake/t/data").mkdir(parents=True)
    pd.DataFrame({"x": AMOUNTS}).to_parquet("lake/t/data/0.parquet")
    assert len(command("fit lake -k 2").labels) == 40
    Path("lake/t", marker).parent.mkdir()
    Path("lake/t", marker).touch()
    for folder in "lake", "lake/t", "lake/t/data":
        assert reader in command(f"fit {folder} -k 2", status=1).err
        with pytest.raises(ValueError, match=reader):
            kmeans_xp.scan(folder)


def test_a_locked_output_is_named_before_the_fit(command, monkeypatch):
    def locked(path, *arguments, opener=Path.open, **options):
        if path.name == "out.csv":
            raise PermissionError(errno.EACCES, "Permission denied")
        return opener(path, *arguments, **options)

    Path("out.csv").touch()
    monkeypatch.setattr(Path, "open", locked)
    assert "out.csv is open in another" in command("fit absent.csv -o out.csv", status=1).err


def test_an_output_that_is_locked_later_is_named(fit, monkeypatch):
    def locked(draft, target):
        raise PermissionError(errno.EACCES, "Access is denied", str(draft), None, str(target))

    monkeypatch.setattr(Path, "replace", locked)
    assert "error: out.csv: Access is denied" in fit({"x": AMOUNTS}, "-o out.csv", status=1).err
    assert [path.name for path in Path().iterdir()] == ["t.csv"]


def test_a_closed_pipe_on_windows_is_a_quiet_exit(fit, monkeypatch):
    def closed(*_):
        raise OSError(errno.EINVAL, "Invalid argument")

    monkeypatch.setattr(writers.CsvWriter, "write", closed)
    assert "error" not in fit({"x": AMOUNTS}, status=141).err


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no SIGTERM to catch")
def test_a_terminated_write_leaves_no_litter(tmp_path):
    code = (
        "import signal, sys; from kmeans_xp._whole_file import whole_file\n"
        "with whole_file(sys.argv[1]): signal.raise_signal(signal.SIGTERM)"
    )
    process = subprocess.run([sys.executable, "-c", code, tmp_path / "out.csv"], cwd=ROOT)
    assert (process.returncode, list(tmp_path.iterdir())) == (-signal.SIGTERM, [])


CAPPED = """
import resource, sys, time
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
from kmeans_xp import KMeans, config_context
from kmeans_xp.cli import _commands, main

def peak_mib():
    return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) / 1024
"""


def capped(code, *arguments):
    """Run in a process of its own, whose CPU time and peak memory owe nothing to other tests."""
    if (
        not Path("/proc/self/status").exists()
        or "VmHWM" not in Path("/proc/self/status").read_text()
    ):
        pytest.skip("the peak memory cannot be read")
    line = [sys.executable, "-c", CAPPED + code, *arguments]
    process = subprocess.run(line, cwd=ROOT, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr[-2000:]
    return process.stderr


def test_input_past_a_limit_is_refused_quickly(tmp_path):
    files = {
        "wide.csv": b",".join([b"1.5"] * 100_000),
        "line.gz": gzip.compress(b"1," * 2_000_000),
        "endless.gz": gzip.compress(b"1" * 2**25, 1),
        "late.csv": b"a,b\n" + b"1,2\n" * 300 + b"1," * 100_000,
        "hollow.csv": (b"1.5," * 4999 + b"2\n") * 40 + b"1\n" * 100_000,
    }
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    code = """
for path in sys.argv[1:]:
    start = time.process_time()
    assert main(["fit", path]) == 1
    assert time.process_time() - start < 4 and peak_mib() < 600, path
"""
    said = capped(code, *(tmp_path / name for name in files))
    assert said.count("the limit is 65,536") == 3
    assert "limit of 16 MiB" in said
    assert "far fewer than 5000 cells" in said


def test_a_long_range_of_k_is_refused(command):
    assert "the limit is 1,000" in command("fit absent.csv -k 2:100000", status=2).err


def test_time_grows_with_the_columns_and_not_with_their_square(tmp_path):
    frame = pd.DataFrame(np.random.default_rng(0).random((4, 20_000)).round(2)).add_prefix("x")
    (tmp_path / "t.csv").write_text(
        "\n".join(",".join(map(str, row)) for row in [frame.columns, *frame.to_numpy()])
    )
    kmeans_xp.KMeans(2, init=frame.to_numpy()[:2]).fit(frame).save(tmp_path / "m.npz")
    code = "assert main(sys.argv[1:]) == 0 and time.process_time() < 15"
    capped(code, "predict", tmp_path / "m.npz", tmp_path / "t.csv")


def test_wide_parquet_stays_within_the_budget(tmp_path):
    values = np.random.default_rng(0).random((2000, 6000), np.float32)
    table = pa.table(list(values), [f"x{j}" for j in range(2000)])
    pq.write_table(table, tmp_path / "t.parquet", use_dictionary=False)
    code = f"""
import numpy as np, pandas
from kmeans_xp import scan
table = scan(sys.argv[1])
with config_context(working_memory=24):
    before, total = peak_mib(), 0
    for block in table.read_spans([(row, row + 200) for row in range(0, 6000, 200)]):
        total += block[:, ::7].sum(dtype=float)
    assert table.take(np.array([5999, 3]))[0, 1999] == {float(values[1999, 5999])}
assert abs(total - {values[::7].sum(dtype=float)}) < 1e-3
assert peak_mib() - before < 48, peak_mib() - before
"""
    capped(code, tmp_path / "t.parquet")


@pytest.mark.parametrize("name", ["TotalEnergies", "Total", "All"])
def test_a_small_count_that_adds_up_by_chance_makes_no_totals(fit, name):
    firms = f"firm,sales,sites\nShell,381.2,2\nBP,248.1,1\nEni,132.5,1\n{name},163.3,4\n"
    assert all(fit(firms).labels)
    assert fit(firms.replace("163.3", "253.9").replace(name, "Total")).labels[-1] == ""
    assert all(fit("a,b\n" + "0,0\n" * 9 + "1,1\n1,1\n2,2\n").labels)


@pytest.mark.parametrize("header", ["a;b;c;\n", "\n"])
def test_a_cell_shifted_behind_the_last_delimiter(fit, header):
    rows = "1.2;3.4;10;\n1.3;3.1;11;\n5.1;7.2;50;\n5.2;;7.1;51\n5.3;7;52;\n"
    assert "line 5 has 4 cells" in fit(header + rows, status=1).err
    short = "a,b,c\n1,2,30\n2,3\n8,9,40\n"
    assert "missing in 1 short row, from line 3" in fit(short).err


@pytest.mark.parametrize(
    ("heading", "order"), [("Beleg", np.sort), ("Beleg", np.flip), ("Invoice", np.fft.fftshift)]
)
def test_serial_numbers_with_wide_gaps(fit, heading, order):
    serial = 536_000 + np.cumsum(np.random.default_rng(0).integers(1, 11, 40))
    result = fit({"amount": AMOUNTS, heading: order(serial)})
    assert "Using 1 column: amount" in result.err
    assert "Using 2 columns" in fit({"amount": AMOUNTS, heading: (serial - 535_000) ** 2}).err


@pytest.mark.parametrize("delimiter", " ,")
def test_one_column_from_r(fit, delimiter):
    result = fit('"x"\n"1" 1.5\n"2" 1.7\n"3" 9\n'.replace(" ", delimiter))
    assert "Using 1 column: x" in result.err


@pytest.mark.parametrize(
    ("encoding", "names", "is_asked"),
    [
        ("cp1252", ["Müller", "café"], False),
        ("cp1252", ["Peña", "Åsa"], True),
        ("cp1251", ["Иван", "Москва", *(f"Name {i}" for i in range(5, 300))], True),
    ],
)
def test_a_few_accented_words_are_never_garbled(command, encoding, names, is_asked):
    names = [*names, *(f"Name {i}" for i in range(5))]
    lines = (f"{name},{i}.25,{i % 3}\n" for i, name in enumerate(names))
    Path("t.csv").write_bytes(("name,a,b\n" + "".join(lines)).encode(encoding))
    if is_asked:
        assert "Name it with --encoding" in command("fit t.csv -k 2", 1).err
    result = command("fit t.csv -k 2" + f" --encoding {encoding}" * is_asked)
    assert [row[0] for row in result.rows] == names


def test_size_limits_outlast_a_refit_and_a_blank_row(fit, command):
    table = pd.DataFrame({"x": [1.5] * 15 + [9.5] * 5, "y": np.linspace(2, 3, 20)})
    table.loc[3] = np.nan
    first = fit(table, "--metric cosine --size-max 10 --save m.npz").labels
    for labels in first, command("fit t.csv --init m.npz").labels:
        assert sorted(Counter(labels).values()) == [1, 9, 10]
