"""A column of vectors is that many features, in every frame library and in Parquet."""

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

from kmeans_xp import KMeans, config_context
from kmeans_xp._io.inputs import as_table
from tests import oracle

X = oracle.blobs(600, 4, 3, dtype=np.float32)


def arrow(vectors, kind=None):
    kind = kind or pa.list_(pa.float32())
    return pa.table({"emb": pa.chunked_array([vectors[:250], [], vectors[250:]], kind)})


def parquet(frame, folder):
    pq.write_table(frame, folder / "rows.parquet", row_group_size=200)
    return folder / "rows.parquet"


def on_dask(frame):
    with dask.config.set({"dataframe.convert-string": False}):
        return dd.from_pandas(frame, 3).persist()


FORMS = {
    "arrow": lambda rows, _: arrow(rows),
    "arrow-large": lambda rows, _: arrow(rows, pa.large_list(pa.float32())).combine_chunks(),
    "pandas": lambda rows, _: pd.DataFrame({"emb": rows}),
    "pandas-arrow": lambda rows, _: arrow(rows).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": lambda rows, _: pl.from_arrow(arrow(rows)),
    "parquet": lambda rows, folder: parquet(arrow(rows), folder),
    "dask": lambda rows, _: on_dask(pd.DataFrame({"emb": rows})),
    "dask-parquet": lambda rows, folder: dd.read_parquet(parquet(arrow(rows), folder)),
}
FIXED = {
    "arrow-fixed": lambda rows, _: arrow(rows, pa.list_(pa.float32(), 4)),
    "polars-fixed": lambda rows, _: pl.from_arrow(arrow(rows, pa.list_(pa.float32(), 4))),
}


@pytest.mark.parametrize("form", FORMS | FIXED)
def test_vectors_are_features(form, tmp_path):
    source = (FORMS | FIXED)[form](list(X), tmp_path)
    table, picks = as_table(source), np.array([599, 0, 250, 249])
    assert (table.dtype, table.names) == ("float32", ("emb[0]", "emb[1]", "emb[2]", "emb[3]"))
    assert_array_equal(table.read(190, 410), X[190:410])
    assert_array_equal(table.take(picks), X[picks])
    with config_context(working_memory=0.05):
        labels = KMeans(3, init=X[:3], tol=0).fit(source).labels_
    assert_array_equal(labels, KMeans(3, init=X[:3], tol=0).fit(X).labels_)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("row", [0, 130])
def test_a_ragged_vector_is_named_by_its_row(form, row, tmp_path):
    rows = list(X)
    rows[row] = rows[row][:3]
    with pytest.raises(ValueError, match=f"'emb' at row {row} .*has length 3"):
        KMeans(3).fit(FORMS[form](rows, tmp_path))


@pytest.mark.parametrize("form", FORMS | FIXED)
def test_a_null_vector_is_a_row_without_values(form, tmp_path):
    rows = list(X)
    rows[330] = None
    source = (FORMS | FIXED)[form](rows, tmp_path)
    with pytest.raises(ValueError, match=r"missing value\) at row 330, column 'emb\[0\]'"):
        KMeans(3).fit(source)
    assert_array_equal(as_table(source).read(331, 340), X[331:340])


@pytest.mark.parametrize("convert", [lambda t: t, pa.Table.to_pandas, pl.from_arrow])
def test_vectors_stand_beside_numbers_or_alone(convert):
    frame = convert(pa.table({"a": [1, 2], "v": [[3, 4], [5, 6]], "b": [7.5, 8.5]}))
    table = as_table(frame)
    assert table.names == ("a", "v[0]", "v[1]", "b")
    assert table.read(0, 2).tolist() == [[1, 3, 4, 7.5], [2, 5, 6, 8.5]]
    alone = as_table(frame["v"])
    assert (alone.names, alone.read(0, 2).tolist()) == (None, [[3, 4], [5, 6]])


@pytest.mark.parametrize("convert", [lambda t: t, pl.from_arrow])
def test_flat_vectors_are_not_copied(convert):
    frame = convert(pa.table({"emb": pa.FixedSizeListArray.from_arrays(X.ravel(), 4)}))
    assert np.shares_memory(as_table(frame).read(0, 600), X)


def test_lists_that_dask_made_into_text_are_explained():
    with pytest.raises(ValueError, match="convert-string"):
        KMeans(2).fit(dd.from_pandas(pd.DataFrame({"emb": X.tolist()}), 2))
