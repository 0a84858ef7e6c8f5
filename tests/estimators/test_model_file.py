import io
import json
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from kmeans_xp import KMeans, MiniBatchKMeans, load
from kmeans_xp._estimators import model_format
from kmeans_xp._runtime.arrays import to_host

VERSION_1 = Path(__file__).parents[1] / "data" / "release_0_2_0" / "kmeans.npz"
X = np.random.default_rng(0).normal(size=(60, 3)) * [1, 10, 1000]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model"


def test_version_1_still_opens():
    """Never rewrite this file: it stands for those that users hold."""
    model = load(VERSION_1)
    assert model.cluster_centers_.tolist() == [[1, 2000], [11, 4000]]
    assert model.feature_names_in_.tolist() == ["age", "income"]
    assert (model.n_clusters, model.scale, model.random_state) == (2, "standard", 7)
    new = pd.DataFrame({"age": [1, 11], "income": [3100, 2900]})  # unscaled, the labels would swap
    assert model.predict(new).tolist() == [0, 1]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("scale", [None, "standard", "log"])
def test_round_trip(path, metric, scale, dtype):
    rows = np.c_[X, np.exp(2 * X[:, 0])].astype(dtype)
    options = {"metric": metric, "scale": scale, "missing": "ignore", "random_state": 3}
    model = KMeans(np.int64(4), **options).fit(rows)
    model.save(path)
    loaded = load(path)
    assert set(vars(model)) - set(vars(loaded)) == {"labels_"}
    np.testing.assert_equal(vars(loaded), {name: vars(model)[name] for name in vars(loaded)})
    np.testing.assert_array_equal(loaded.transform(rows), model.transform(rows), strict=True)
    np.testing.assert_array_equal(loaded.fit(rows).labels_, model.labels_)


def test_a_stream_resumes_from_its_file(path):
    rows = X.astype(np.float32)
    model = MiniBatchKMeans(3, scale="standard", random_state=0).partial_fit(rows[:30])
    model.save(path)
    loaded = load(path)
    assert type(loaded) is MiniBatchKMeans
    np.testing.assert_equal(vars(loaded.partial_fit(rows)), vars(model.partial_fit(rows)))


def test_a_model_from_any_backend_loads_as_numpy(path, backend):
    model = KMeans(3, random_state=0).fit(backend.array(X))
    model.save(path)
    assert type(load(path).cluster_centers_) is np.ndarray
    np.testing.assert_array_equal(load(path).predict(X), to_host(model.labels_))


@pytest.mark.parametrize(
    "columns", [["é", "b", "c"], [2, 0, 1], pd.MultiIndex.from_product([["a"], [1, 2, 3]])]
)
def test_column_names_are_still_checked(path, columns):
    frame = pd.DataFrame(X, columns=columns)
    model = KMeans(3).fit(frame)
    model.save(path)
    np.testing.assert_array_equal(load(path).predict(frame), model.labels_)
    with pytest.raises(ValueError, match="same order"):
        load(path).predict(frame.iloc[:, ::-1])


def test_parameters_that_are_not_plain(path):
    first = KMeans(3, init=lambda X, k, random: X[:k], random_state=np.random.default_rng(0)).fit(X)
    first.set_params(device="cuda:1").save(path)
    assert (load(path).init, load(path).random_state, load(path).device) == ("auto", None, None)
    KMeans(3, init=load(path)).fit(X).save(path)
    np.testing.assert_array_equal(load(path).init, first.cluster_centers_)


@pytest.mark.parametrize("kind", [KMeans, MiniBatchKMeans])
@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("cluster_centers_", lambda centers: centers[1:]),
        ("cluster_centers_", lambda centers: centers[:, 1:]),
        ("cluster_centers_", lambda centers: centers[0]),
        ("cluster_centers_", lambda centers: centers * np.nan),
        ("cluster_centers_", lambda centers: centers.astype(int)),
        ("cluster_sizes_", lambda sizes: None),
        ("feature_scales_", lambda scales: scales * 0),
        ("column_names_", lambda names: ("a",)),
        ("metric_", str.upper),
        ("inertia_", lambda inertia: None),
        ("init", lambda init: [[np.inf] * 3] * 3),
    ],
)
def test_what_could_not_load_is_not_saved(path, kind, name, change):
    model = kind(3, scale="standard", random_state=0).fit(X)
    setattr(model, name, change(getattr(model, name)))
    with pytest.raises(ValueError, match="not saved"):
        model.save(path)
    assert not path.exists()


def test_a_subclass_is_saved_as_its_base(path):
    class Segments(KMeans):
        def __init__(self, count=3):
            super().__init__(count)
            self.count = count

    model = Segments().fit(X)
    model.save(path)
    np.testing.assert_array_equal(load(path).predict(X), model.labels_)


def test_a_failed_save_keeps_the_old_file(path, monkeypatch):
    def fail_half_way(file, **arrays):
        file.write(b"PK")
        raise OSError("No space left on device")

    path.write_bytes(b"yesterday")
    monkeypatch.setattr(np, "savez", fail_half_way)
    with pytest.raises(OSError, match="No space"):
        KMeans(3).fit(X).save(path)
    assert [file.read_bytes() for file in path.parent.iterdir()] == [b"yesterday"]


def test_damage_is_refused_or_harmless(path):
    whole, reference = VERSION_1.read_bytes(), vars(load(VERSION_1))
    messages = []
    for i in range(0, len(whole), 11):
        for content in whole[:i], whole[:i] + bytes([whole[i] ^ 0x5A]) + whole[i + 1 :]:
            path.write_bytes(content)
            try:
                np.testing.assert_equal(vars(load(path)), reference)
            except ValueError as error:
                messages.append(str(error))
    assert len(messages) > len(whole) / 11
    assert all(message.startswith(f"{path} ") for message in messages)


def rewrite(path, metadata=(), **arrays):
    with np.load(VERSION_1) as old:
        text = json.dumps(json.loads(old["metadata"].tobytes()) | dict(metadata))
        parts = dict(old) | arrays | {"metadata": np.frombuffer(text.encode(), np.uint8)}
    with path.open("wb") as file:
        np.savez_compressed(file, **parts)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"metadata": {"version": 3}}, "version 3.*Upgrade"),
        ({"metadata": {"class": "load"}}, "invalid class"),
        ({"metadata": {"names": ["age"]}}, "invalid names"),
        ({"metadata": {"parameters": {"predict": 1}}}, "damaged"),
        ({"centers": np.full((2, 2), np.nan)}, "invalid centers"),
        ({"centers": np.array([[print]], dtype=object)}, "damaged"),
        ({"scales": np.zeros(2)}, "invalid scales"),
        ({"means": np.zeros(3)}, "invalid means"),
    ],
)
def test_unsound_contents(path, change, message):
    rewrite(path, **change)
    with pytest.raises(ValueError, match=message):
        load(path)


def test_oversized_files(path, monkeypatch):
    claim = io.BytesIO()
    header = {"descr": "<f8", "fortran_order": False, "shape": (10**6, 10**6)}
    np.lib.format.write_array_header_1_0(claim, header)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("metadata.npy", claim.getvalue())
    with pytest.raises(ValueError, match="damaged"):
        load(path)

    monkeypatch.setattr(model_format, "MAX_BYTES", 10)
    monkeypatch.setattr(model_format, "_MAX_METADATA_BYTES", 2000)
    rewrite(path, centers=np.zeros((1000, 2)))
    with pytest.raises(ValueError, match="too large"):
        load(path)
    with pytest.raises(ValueError, match="too large"):
        KMeans(3).fit(X).save(path)
