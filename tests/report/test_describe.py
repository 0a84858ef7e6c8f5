import datetime
from decimal import Decimal

import array_api_strict
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from kmeans_xp import describe, scan
from kmeans_xp.datasets import stand_in


def test_statistics_equal_those_of_pandas():
    frame = pd.DataFrame(stand_in(500).table)
    frame.loc[::7, "f_03"] = np.nan
    ours = pd.DataFrame(describe(frame)).set_index("column")
    theirs = frame.describe().T.drop(columns="count")
    np.testing.assert_allclose(ours[theirs.columns], theirs, rtol=1e-12)
    assert ours["distinct"].tolist() == frame.nunique().tolist()
    assert ours["missing"].tolist() == frame.isna().sum().tolist()


@pytest.mark.parametrize("make", [dict, pd.DataFrame, pl.DataFrame, pl.LazyFrame, pa.table])
def test_every_kind_of_table(make):
    columns = {
        "x": [1.0, float("nan"), 3.0, None],
        "name": ["a", "b", None, "a"],
        "day": [datetime.date(2024, 1, 31)] * 3 + [None],
        "nothing": [None] * 4,
    }
    profile = describe(make(columns))
    assert profile["column"] == list(columns)
    assert profile["missing"] == [2, 1, 1, 4]
    assert profile["distinct"] == [2, 2, 1, 0]
    assert profile["sample"][:2] == [[1, 3], ["a", "b"]]
    np.testing.assert_array_equal(profile["mean"], [2, np.nan, np.nan, np.nan])


@pytest.mark.parametrize("make", [pd.DataFrame, lambda frame: dict(frame.items())])
def test_the_columns_of_pandas(make):
    frame = pd.DataFrame(
        {
            "flag": pd.array([True, None, False, True], dtype="boolean"),
            "text": pd.array(["b", None, "a", "b"], dtype="string"),
            "kind": pd.Categorical(["b", None, "a", "b"], categories=list("abc")),
            "float": pd.array([1.5, None, 2, 1.5], dtype="Float64"),
        }
    )
    profile = describe(make(frame))
    assert profile["missing"] == [1] * 4
    assert profile["distinct"] == [2] * 4
    assert profile["sample"] == [[True, False], ["b", "a"], ["b", "a"], [1.5, 2]]


def test_long_columns_are_left_as_they_were():
    X = np.asfortranarray(np.random.default_rng(0).normal(1e9, 1, (40_001, 3)))
    X.flags.writeable = False
    profile = describe(X)
    np.testing.assert_allclose(profile["std"], X.std(axis=0, ddof=1))
    assert profile["50%"] == np.median(X, axis=0).tolist()


def test_an_infinity_is_an_extreme():
    profile = describe({"x": [1, 2, 3, 4, np.inf]})
    assert [profile[name] for name in ("75%", "max")] == [[4], [np.inf]]


def test_categories_of_numbers_are_numbers():
    assert describe(pd.DataFrame({"size": pd.Categorical([1, 2, None])}))["mean"] == [1.5]


def test_decimals_are_numbers():
    assert describe(pa.table({"price": [Decimal("1.5"), Decimal("2.5")]}))["mean"] == [2]


def test_arrays():
    on_device = array_api_strict.asarray(
        [[1, 2], [3, 6]], device=array_api_strict.Device("device1")
    )
    assert describe(on_device)["mean"] == [2, 4]
    assert describe([[1, 2], [3, 6]])["max"] == [3, 6]
    assert describe(np.ma.masked_equal([[1, 2], [3, -1]], -1))["missing"] == [0, 1]
    with pytest.raises(ValueError, match="shape"):
        describe(np.zeros(3))


def test_names_stay_text():
    profile = describe({"<b>\x1b[0m": [1234.4, 1234.4]})
    assert repr(profile).splitlines()[1].split()[:4] == ["<b>\\x1b[0m", "float64", "1", "1234"]
    assert "&lt;b&gt;" in profile._repr_html_()


def test_a_scanned_file(tmp_path):
    pd.DataFrame({"a": [1.0, 3.0], "b": [0, 8]}).to_parquet(tmp_path / "t.parquet")
    profile = describe(scan(tmp_path / "t.parquet", columns=["b"]))
    assert (profile["column"], profile["mean"]) == (["b"], [4])
