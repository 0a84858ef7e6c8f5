"""Tables on disk: memory maps, `.npy` files, Parquet files and folders of them."""

import pickle
import threading
import tracemalloc
from decimal import Decimal

import dask.array as da
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from kmeans_xp import KMeans, choose_k, config_context, metrics, scan
from kmeans_xp._blocks.open import plan_for
from kmeans_xp._io import npy, parquet_table
from tests import oracle

X = oracle.blobs(3000, 4, 5, spread=1.5)
NAMES = list("abcd")
SMALL_BLOCKS = 0.1


def arrow(values):
    return pa.table(dict(zip(NAMES, values.T, strict=False)))


def save_npy(folder, values):
    np.save(folder / "rows.npy", values)
    return folder / "rows.npy"


def save_parquet(folder, values, **options):
    pq.write_table(arrow(values), folder / "rows.parquet", row_group_size=700, **options)
    return folder / "rows.parquet"


def save_folder(folder, values):
    for number, part in enumerate(np.array_split(values, 12)):
        pq.write_table(arrow(part), folder / f"part.{number}.parquet", row_group_size=100)
    pq.write_table(arrow(values[:0]), folder / "part.12.parquet")
    (folder / "_SUCCESS").touch()
    (folder / ".part.0.parquet.crc").write_bytes(b"crc")
    return folder


SOURCES = {
    "map": lambda folder, values: np.load(save_npy(folder, values), mmap_mode="r"),
    "npy": lambda folder, values: str(save_npy(folder, values)),
    "npy-by-columns": lambda folder, values: save_npy(folder, np.asfortranarray(values)),
    "npy-big-endian": lambda folder, values: save_npy(folder, values.astype(">f8")),
    "parquet": save_parquet,
    "folder": save_folder,
}


@pytest.fixture(params=SOURCES)
def store(request, tmp_path):
    return lambda values: SOURCES[request.param](tmp_path, values)


def whole(table):
    return table.read(0, table.shape[0])


@pytest.mark.parametrize("memory", [SMALL_BLOCKS, None])
def test_a_file_gives_the_answer_from_memory(store, metric, memory):
    weights = np.random.default_rng(0).integers(0, 4, len(X))
    options = {"metric": metric, "init": X[:5], "tol": 0}
    expected, source = KMeans(5, **options).fit(X, sample_weight=weights), store(X)
    with config_context(working_memory=memory):
        model = KMeans(5, **options).fit(source, sample_weight=weights)
        assert_array_equal(model.predict(source), expected.labels_)
        assert_allclose(model.transform(source), expected.transform(X), atol=1e-9)
    assert_array_equal(model.labels_, expected.labels_)
    assert_allclose(model.cluster_centers_, expected.cluster_centers_, atol=1e-12)
    assert model.inertia_ == pytest.approx(expected.inertia_)


@pytest.mark.parametrize("init", ["auto", "k-means++", "random"])
def test_starts_are_drawn_from_a_file(tmp_path, init):
    values = oracle.blobs(3000, 4, 3, spread=30)
    best = KMeans(3, random_state=0).fit(values).inertia_
    with config_context(working_memory=SMALL_BLOCKS):
        model = KMeans(3, init=init, random_state=0).fit(save_parquet(tmp_path, values))
    assert model.inertia_ == pytest.approx(best)


@pytest.mark.parametrize("save", [save_npy, save_parquet])
def test_scores_and_choose_k_read_files(tmp_path, save):
    values = oracle.blobs(3000, 4, 3, spread=30)
    path, labels = save(tmp_path, values), np.arange(3000) % 2 + (values[:, 0] > 0)
    with config_context(working_memory=SMALL_BLOCKS):
        for score in metrics.inertia, metrics.calinski_harabasz_score, metrics.davies_bouldin_score:
            assert score(path, labels) == pytest.approx(score(values, labels))
        estimate = metrics.silhouette_estimate(path, labels, random_state=0)
        assert choose_k(path, range(2, 5), random_state=0).best_k == 3
    assert estimate.value == pytest.approx(metrics.silhouette_score(values, labels), abs=0.02)


@pytest.mark.parametrize("save", [save_npy, save_parquet, save_folder])
def test_any_rows_can_be_read(tmp_path, monkeypatch, save):
    monkeypatch.setattr(parquet_table, "_BATCH_CELLS", 1)
    monkeypatch.setattr(parquet_table, "_LEAST_BATCH_ROWS", 64)
    monkeypatch.setattr(npy, "_STRETCH_BYTES", 3000)
    table, random = pickle.loads(pickle.dumps(scan(save(tmp_path, X)))), np.random.default_rng(0)
    for count in (1, 2, 7, 500):
        indices = random.integers(len(X), size=count)
        assert_array_equal(table.take(indices), X[indices])
        spans = np.sort(random.choice(len(X) + 1, 2 * count, replace=False)).reshape(-1, 2).tolist()
        for (start, stop), values in zip(spans, table.read_spans(spans), strict=True):
            assert_array_equal(values, X[start:stop])


def test_a_row_group_is_read_in_batches(tmp_path):
    values = oracle.blobs(300_000, 4, 3)
    pq.write_table(arrow(values), tmp_path / "one.parquet", row_group_size=len(values))
    table, indices = scan(tmp_path / "one.parquet"), np.array([299_999, 0, 262_144, 262_143])
    assert_array_equal(table.take(indices), values[indices])
    assert_array_equal(table.read(262_000, 263_000), values[262_000:263_000])


def test_a_few_columns_of_a_wide_file_are_mapped_in_stretches(tmp_path, monkeypatch):
    monkeypatch.setattr(npy, "_STRETCH_BYTES", X[:100].nbytes)
    table, lengths = scan(save_npy(tmp_path, X), [2]), []
    copy = table._copy
    table._copy = lambda rows, *rest: (lengths.append(len(X[rows])), copy(rows, *rest))
    assert_array_equal(whole(table), X[:, [2]])
    assert max(lengths) <= 101


def test_scan_picks_columns_and_a_type(tmp_path):
    table = scan(save_parquet(tmp_path, X), ["d", "a"], np.float32)
    assert (table.shape, table.names, table.dtype) == ((3000, 2), ("d", "a"), "float32")
    assert_array_equal(whole(table), X[:, [3, 0]].astype(np.float32))
    model = KMeans(2, random_state=0).fit(table)
    assert model.cluster_centers_.dtype == np.float32
    assert model.feature_names_in_.tolist() == ["d", "a"]
    assert_array_equal(whole(scan(save_npy(tmp_path, X), [3, 0])), X[:, [3, 0]])
    for save in (save_npy, save_parquet):
        assert scan(save(tmp_path, X.astype(np.float32))).dtype == "float32"
        assert scan(save(tmp_path, X.astype(np.int8))).dtype == "float64"


def test_a_saved_frame_gives_its_numbers_without_its_index(tmp_path):
    frame = pd.DataFrame(
        {
            "count": pd.array([1, 2**53 + 1, 3], "Int64"),
            "flag": [True, False, True],
            "price": [Decimal("1.25"), Decimal("2.50"), Decimal("0.00")],
            "half": np.float16([0.5, 1, 2]),
        },
        index=[70, 5, 900],
    )
    frame.to_parquet(tmp_path / "frame.parquet")
    assert_array_equal(whole(scan(tmp_path / "frame.parquet")), frame.astype(float))


def test_files_in_a_folder_are_matched_by_column_name(tmp_path):
    (tmp_path / "year=2020").mkdir()
    pq.write_table(pa.table({"a": [1], "b": [2]}), tmp_path / "first.parquet")
    pq.write_table(pa.table({"b": [4.5], "a": [3.5]}), tmp_path / "year=2020" / "000000_0")
    assert whole(scan(tmp_path)).tolist() == [[1, 2], [3.5, 4.5]]
    pq.write_table(pa.table({"a": [5], "b": [6], "c": [7]}), tmp_path / "z.parquet")
    with pytest.raises(ValueError, match=r"z\.parquet has the columns \['c'\]"):
        scan(tmp_path)
    with pytest.raises(ValueError, match=r"first\.parquet has no columns named 'c'"):
        scan(tmp_path, ["a", "c"])


def test_empty_row_groups_change_nothing(tmp_path):
    values = np.array([[0.0], [1], [2], [10], [11], [12]])
    with pq.ParquetWriter(tmp_path / "gaps.parquet", arrow(values).schema) as writer:
        for rows in (slice(0), slice(3), slice(0), slice(3, 6)):
            writer.write_table(arrow(values[rows]))
    model = KMeans(2, init=[[0], [10]]).fit(tmp_path / "gaps.parquet")
    assert (model.labels_.tolist(), model.inertia_) == ([0, 0, 0, 1, 1, 1], 4)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("map", r"rows\.npy\) contains NaN .* row 2345, column 2"),
        ("npy", r"rows\.npy contains NaN .* row 2345, column 2"),
        ("parquet", r"rows\.parquet contains NaN .* 2345, column 'c' \(row 245 of row group 3\)"),
        ("folder", r"row 2345, column 'c' \(row 95 of row group 0 in .*part\.9\.parquet\)"),
    ],
)
def test_a_nan_deep_in_a_file_is_located(tmp_path, source, message):
    values = X.copy()
    values[2345, 2] = np.nan
    with config_context(working_memory=SMALL_BLOCKS), pytest.raises(ValueError, match=message):
        KMeans(3).fit(SOURCES[source](tmp_path, values))


@pytest.mark.parametrize("column", [[1, None], [1.5, None], [True, None]])
def test_a_null_is_a_missing_value(tmp_path, column):
    pq.write_table(pa.table({"a": column}), tmp_path / "null.parquet")
    with pytest.raises(ValueError, match=r"missing value\) at row 1, column 'a'"):
        KMeans(1).fit(tmp_path / "null.parquet")


@pytest.mark.parametrize(
    ("save", "length", "message"),
    [
        (save_npy, 128 + 32 * 1234 + 9, r"rows\.npy is truncated.* ends at row 1234, column 1"),
        (save_npy, 40, r"rows\.npy is truncated"),
        (save_npy, 0, r"rows\.npy is truncated"),
        (save_parquet, 50_000, r"rows\.parquet is truncated"),
        (save_parquet, 0, r"rows\.parquet is truncated"),
    ],
)
def test_a_truncated_file_is_named(tmp_path, save, length, message):
    path = save(tmp_path, X)
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(ValueError, match=message):
        KMeans(3).fit(path)


@pytest.mark.parametrize("offset", [0, 1000])
def test_a_damaged_row_group_is_named(tmp_path, offset):
    path = save_parquet(tmp_path, X, use_dictionary=False, write_page_checksum=True)
    with path.open("r+b") as file:
        file.seek(pq.read_metadata(path).row_group(2).column(1).data_page_offset + offset)
        file.write(bytes(64))
    with pytest.raises(ValueError, match=r"Row group 2 of .*rows\.parquet is damaged"):
        KMeans(3).fit(path)


@pytest.mark.parametrize("save", [save_npy, save_parquet])
def test_a_file_that_changes_after_the_scan_is_refused(tmp_path, save):
    table = scan(save(tmp_path, X))
    save(tmp_path, X[:100])
    with pytest.raises(ValueError, match="has changed since it was scanned"):
        KMeans(3).fit(table)


def test_what_cannot_be_scanned_is_explained(tmp_path):
    def refuses(message, *arguments, error=ValueError):
        with pytest.raises(error, match=message):
            scan(*arguments)

    refuses("no file or folder", tmp_path / "absent.npy", error=FileNotFoundError)
    refuses("no file or folder", "", error=FileNotFoundError)
    refuses("holds no Parquet files", tmp_path)
    refuses("2D array of real numbers", save_npy(tmp_path, X[0]))
    refuses("2D array of real numbers", save_npy(tmp_path, X.astype(object)))
    path = save_npy(tmp_path, X)
    refuses("float32 or float64", path, None, "int32")
    for columns in ([], [1, 1], "ab", 3):
        refuses("columns must list", path, columns)
    for columns in ([4], ["a"], [True]):
        refuses("has the columns 0 to 3", path, columns)
    pq.write_table(pa.table({"id": ["x"], "a": [1.0]}), tmp_path / "text.parquet")
    refuses(r"not numeric: 'id' .*columns=", tmp_path / "text.parquet")
    assert scan(tmp_path / "text.parquet", ["a"]).shape == (1, 1)


def test_a_table_that_fits_the_budget_is_decoded_once(tmp_path, monkeypatch):
    decoded, write = [], parquet_table.ParquetTable._write
    monkeypatch.setattr(
        parquet_table.ParquetTable, "_write", lambda *a: (decoded.append(len(a[2])), write(*a))
    )
    assert KMeans(5, random_state=0).fit(save_parquet(tmp_path, X)).n_iter_ > 0
    assert sum(decoded) == len(X)


def test_the_next_block_is_read_while_the_caller_works(tmp_path):
    table, second = scan(save_npy(tmp_path, X)), threading.Event()
    table._copy = lambda rows, *_: rows.start and second.set()
    blocks = table.read_spans([(0, 10), (10, 20)])
    next(blocks)
    assert second.wait(30)
    next(blocks)
    assert not [thread for thread in threading.enumerate() if "kmeans_xp" in thread.name]


@pytest.mark.parametrize("suffix", ["npy", "parquet"])
def test_a_large_file_is_never_held_whole(tmp_path, suffix):
    values = oracle.blobs(50_000, 64, 4)
    np.save(tmp_path / "wide.npy", values)
    pd.DataFrame(values).rename(columns=str).to_parquet(tmp_path / "wide.parquet")
    model = KMeans(4, random_state=0).fit(values)
    with config_context(working_memory=8):
        tracemalloc.start()
        model.fit(tmp_path / f"wide.{suffix}")
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < values.nbytes / 2


@pytest.mark.parametrize("source", ["file", "dask"])
@pytest.mark.parametrize("options", [{}, {"metric": "manhattan"}, {"scale": "standard"}])
def test_the_sums_of_many_blocks_do_not_pile_up(tmp_path, source, options):
    # A block has about as many rows as there are centres, so all their sums outweigh the table.
    values = oracle.blobs(12_000, 64, 4)
    np.save(tmp_path / "rows.npy", values)
    table = tmp_path / "rows.npy" if source == "file" else da.from_array(values, (100, -1))
    model = KMeans(100, init=values[:100], tol=10, **options).fit(values)
    expected = model.inertia_
    model.fit(table[:300] if source == "dask" else table)  # Imports and kernels are now loaded.
    with config_context(working_memory=0.5, n_threads=1):
        tracemalloc.start()
        model.fit(table)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert model.inertia_ == pytest.approx(expected, rel=1e-9)
    # Medians may always collect 64 values for each cell, which here is half the table.
    assert peak < values.nbytes * (3 if "metric" in options else 0.8)


def test_a_wide_file_leaves_less_of_the_budget_for_rows(tmp_path):
    values = np.random.default_rng(0).random((300, 1000), np.float32)
    pq.write_table(pa.table(list(values.T), list(map(str, range(1000)))), tmp_path / "t.parquet")
    table = scan(tmp_path / "t.parquet")
    model = KMeans(3, random_state=0).fit(table)
    with config_context(working_memory=20):
        assert plan_for(table, 3).budget == 5 * 2**20
        assert model.predict(table).tolist() == model.labels_.tolist()
    assert plan_for(table, 3).budget == 512 * 2**20
