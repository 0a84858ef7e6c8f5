"""Every form of a table gives one result, and every bad one a clear error."""

import re
import tracemalloc
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.pipeline import make_pipeline

from kmeans_xp import KMeans, config_context
from kmeans_xp.exceptions import FeatureNamesWarning, NotFittedError
from tests import oracle

X = np.round(oracle.blobs(3000, 5, 4) * 5 + 100)
NAMES = list("abcde")


def unaligned(values):
    moved = np.empty(values.nbytes + 1, np.uint8)[1:].view(values.dtype).reshape(values.shape)
    moved[:] = values
    return moved


def decimal32():
    kind = getattr(pa, "decimal32", pa.decimal128)(9, 2)
    return pa.table([pa.array(column).cast(kind) for column in X.T], NAMES)


FORMS = {
    "list": lambda: X.tolist(),
    "fortran": lambda: np.asfortranarray(X),
    "strided": lambda: np.repeat(X, 2, axis=1)[:, ::2],
    "reversed": lambda: X[::-1, ::-1].copy()[::-1, ::-1],
    "big-endian": lambda: X.astype(">f8"),
    "unaligned": lambda: unaligned(X),
    "uint8": lambda: X.astype(np.uint8),
    "longdouble": lambda: X.astype(np.longdouble),
    "objects": lambda: X.astype(object),
    "unmasked": lambda: np.ma.masked_array(X, mask=False),
    "pandas": lambda: pd.DataFrame(X, columns=NAMES),
    "pandas-mixed": lambda: pd.DataFrame(X).astype({0: "Int64", 1: "uint8", 2: "float64[pyarrow]"}),
    "pandas-decimal": lambda: pd.DataFrame(X).map(Decimal),
    "polars": lambda: pl.DataFrame(X, NAMES).cast({"a": pl.Int32, "b": pl.Decimal(9, 2)}),
    "arrow-batch": lambda: pa.record_batch({name: X[:, i] for i, name in enumerate(NAMES)}),
    "pandas-sparse": lambda: pd.DataFrame(X).astype({0: "Sparse[float]", 1: "Sparse[int]"}),
    "pandas-decimal32": lambda: decimal32().to_pandas(types_mapper=pd.ArrowDtype),
    "arrow-decimal32": decimal32,
    "arrow": lambda: pa.table({name: X[:, i] for i, name in enumerate(NAMES)}),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("kernels", "memory"), [("fused", None), ("fused", 0.1), ("portable", 0.2)]
)
def test_every_form_gives_the_same_result(form, kernels, memory):
    table, expected = FORMS[form](), oracle.lloyd(X, X[:4])
    with config_context(kernels=kernels, working_memory=memory):
        model = KMeans(4, init=X[:4], tol=0).fit(table)
        assert_array_equal(model.predict(table), model.labels_)
        assert_allclose(model.transform(table), oracle.distances(X, expected))
        assert KMeans(4, init="k-means++", random_state=0).fit(table).inertia_ < 2 * model.inertia_
    assert type(model.labels_) is np.ndarray
    assert (model.column_names_ is not None) == form.startswith(("pandas", "polars", "arrow"))
    assert_allclose(model.cluster_centers_, expected, 1e-12)


@pytest.mark.parametrize("form", ["c", "fortran", "uint8", "memmap", "scaled", "cosine", "pandas"])
def test_a_large_input_is_never_copied(form, tmp_path):
    table = values = np.round(oracle.blobs(100_000, 64, 3, dtype=np.float32) + 50)
    options = {"scaled": {"scale": "standard"}, "cosine": {"metric": "cosine"}}.get(form, {})
    if form == "memmap":
        np.save(tmp_path / "table.npy", values)
        table = np.load(tmp_path / "table.npy", mmap_mode="r")
    convert = {"fortran": np.asfortranarray, "uint8": np.uint8, "pandas": pd.DataFrame}
    table = convert.get(form, lambda same: same)(table)
    model = KMeans(3, random_state=0, **options)
    with config_context(working_memory=4):
        model.fit(table)
        tracemalloc.start()
        labels = model.fit(table).predict(table)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 24 * len(values) + 4 * 2**20
    assert len(set(zip(labels, KMeans(3, random_state=0).fit_predict(values), strict=True))) == 3


@pytest.mark.parametrize("frame", [pa.table, pd.DataFrame, pl.DataFrame])
def test_nanosecond_integers_are_rounded_like_floats(frame):
    times = 1_700_000_000_123_456_789 + 10**12 * np.array([0, 1, 10, 11])
    model = KMeans(2, init=times[[0, 3], None]).fit(frame({"t": times}))
    assert model.labels_.tolist() == [0, 0, 1, 1]


@pytest.mark.parametrize("frame", [lambda c: c["a"][:, None], pa.table, pd.DataFrame])
def test_float16_becomes_float32(frame):
    model = KMeans(1).fit(frame({"a": np.float16([1, 2])}))
    assert (model.cluster_centers_.dtype, model.cluster_centers_.item()) == (np.float32, 1.5)


def with_cell(value):
    table = X.copy()
    table[2345, 3] = value
    return table


BAD_TABLES = [
    (lambda: with_cell(np.nan), "NaN.* row 2345, column 3"),
    (lambda: with_cell(-np.inf), "infinity at row 2345, column 3"),
    (
        lambda: pd.DataFrame(with_cell(np.nan), columns=NAMES).astype("Int64"),
        "row 2345, column 'd'",
    ),
    (lambda: pl.DataFrame(with_cell(np.nan), NAMES).fill_nan(None), "row 2345, column 'd'"),
    (lambda: np.ma.masked_invalid(with_cell(np.nan)), "masked cell at row 2345, column 3"),
    (lambda: pd.DataFrame(X, columns=NAMES).assign(c="7"), "not numeric: 'c'"),
    (lambda: pd.DataFrame(X, columns=NAMES).assign(c=pd.Timestamp(0)), "not numeric: 'c'"),
    (lambda: pd.DataFrame(X, columns=NAMES).astype({"c": "category"}), "not numeric: 'c'"),
    (lambda: pl.DataFrame(X, NAMES).cast({"b": pl.String}), "not numeric: 'b'"),
    (lambda: [[1, 2, 3, 4, 5], [1, "x", 3, 4, 5]], "'x' at row 1, column 1"),
    (
        lambda: list(np.ma.masked_invalid(with_cell(np.nan)))[2340:],
        "masked cell at row 5, column 3",
    ),
    (lambda: pd.DataFrame(X).astype(object).mask(with_cell(0) == 0, pd.NA), "row 2345, column 3"),
    (lambda: pd.Categorical(["a", "b"]), "is a category.*get_dummies"),
    (lambda: pl.Series(["a", "b"], dtype=pl.Categorical), "is a category"),
    (lambda: make_pipeline(KMeans()), r"is a Pipeline, not a table. Pass pipeline\[:-1\]"),
    (lambda: [[1, 2], [3]], "same length"),
    (lambda: X[:, 0], "2D array for X, got a 1D"),
    (lambda: X[:0], r"0 sample\(s\)"),
    (lambda: X[:, :0], r"0 feature\(s\)"),
    (lambda: X + 1j, "Complex"),
    (lambda: X.astype("datetime64[s]"), "real numbers"),
]


@pytest.mark.filterwarnings("ignore::kmeans_xp.exceptions.FeatureNamesWarning")
@pytest.mark.parametrize(("make", "message"), BAD_TABLES)
def test_a_bad_table_is_named_and_changes_nothing(make, message):
    model = KMeans(2, random_state=0).fit(X[:50])
    before = dict(vars(model))
    for method in (model.fit, model.predict, model.transform, model.score):
        with pytest.raises((ValueError, TypeError), match=message):
            method(make())
    assert all(vars(model)[name] is value for name, value in before.items())


@pytest.mark.parametrize(
    "option",
    [
        {"n_clusters": 0},
        {"n_clusters": 2.0},
        {"n_clusters": 51},
        {"metric": "euclidian"},
        {"center": "median"},
        {"init": "kmeans++"},
        {"init": None},
        {"init": X[:3]},
        {"init": X[:2] * np.nan},
        {"init": KMeans(2)},
        {"n_init": 0},
        {"max_iter": 0},
        {"tol": -1},
        {"tol": np.nan},
        {"random_state": "seven"},
        {"device": "gpu"},
        {"scale": True},
        {"history": "yes"},
        {"verbose": -1},
        {"algorithm": "full"},
    ],
    ids=str,
)
def test_a_bad_option_is_named(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        KMeans(**{"n_clusters": 2} | option).fit(X[:50])


@pytest.mark.parametrize("setting", [{"kernels": "fast"}, {"working_memory": 0}, {"n_threads": 0}])
def test_a_bad_setting_is_named(setting):
    with pytest.raises(ValueError, match=next(iter(setting))), config_context(**setting):
        pass


@pytest.mark.parametrize("names", [[0, 1], ["x", "y"]])
def test_reordered_columns_are_refused(names):
    frame = pd.DataFrame(X[:50, :2], columns=names)
    model = KMeans(2).fit(frame)
    for call in (model.predict, KMeans(2, init=model).fit):
        with pytest.raises(ValueError, match=re.escape(f"were {names}, and are now {names[::-1]}")):
            call(frame[names[::-1]])


def test_names_on_one_side_only_warn():
    model = KMeans(2).fit(pd.DataFrame(X[:50], columns=NAMES))
    with pytest.warns(FeatureNamesWarning) as caught:
        model.predict(X[:5])
    assert caught[0].filename == __file__
    assert not hasattr(model.fit(X[:50]), "feature_names_in_")


def test_an_unfitted_model_says_so():
    with pytest.raises(NotFittedError, match="not fitted"):
        KMeans().predict(X)


def test_another_librarys_model_is_checked_like_ours():
    from sklearn.cluster import KMeans as Theirs

    frame = pd.DataFrame(X[:50], columns=NAMES)
    theirs = Theirs(2).fit(frame)
    assert_array_equal(KMeans(2, init=theirs).fit(frame).labels_, theirs.labels_)
    with pytest.raises(ValueError, match="same order"):
        KMeans(2, init=theirs).fit(frame[NAMES[::-1]])


@pytest.mark.parametrize(
    "init",
    [lambda X, k, state: X[:k], lambda X, k, *, random_state: X[:k], lambda X, k, **_: X[:k]],
)
def test_a_callable_start_may_take_its_random_state_either_way(init):
    assert_allclose(
        KMeans(4, init=init, n_init=1, tol=0).fit(X).cluster_centers_, oracle.lloyd(X, X[:4])
    )


def test_a_model_may_start_from_itself():
    model = KMeans(2).fit(X[:50])
    assert (
        repr(model.set_params(init=model).fit(X[:60])) == "KMeans(n_clusters=2, init=KMeans(...))"
    )


def test_a_dict_of_columns_is_told_what_to_pass():
    with pytest.raises(TypeError, match="is a dict, not a table"):
        KMeans(2).fit({"a": [1, 2, 3]})
