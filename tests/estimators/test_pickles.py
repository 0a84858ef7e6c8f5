"""Never rewrite the files of 0.2.0: they stand for those that users hold."""

import io
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from kmeans_xp import KMeans, MiniBatchKMeans, load
from tests import oracle

OLD = Path(__file__).parents[1] / "data" / "release_0_2_0"


def unpickle(path):
    return pickle.loads(path.read_bytes())


def test_an_old_model_predicts_refits_and_saves(tmp_path):
    model = unpickle(OLD / "kmeans.pickle")
    new = pd.DataFrame({"age": [1, 11], "income": [3100, 2900]})  # unscaled, the labels would swap
    assert model.cluster_centers_.tolist() == [[1, 2000], [11, 4000]]
    assert model.get_params().keys() == KMeans().get_params().keys()
    model.save(tmp_path / "model")
    again = pickle.loads(pickle.dumps(model))
    for each in model, model.init, model.history_[0], again.history_[0], load(tmp_path / "model"):
        assert each.predict(new).tolist() == [0, 1]
    assert model.fit(new.assign(income=[2000, 4000])).labels_.tolist() == [0, 1]


@pytest.mark.parametrize(
    ("name", "read"), [("minibatch.pickle", unpickle), ("minibatch.npz", load)]
)
def test_an_old_stream_goes_on(name, read):
    model = read(OLD / name).partial_fit([[4.0], [14.0]])
    assert (model.cluster_centers_.tolist(), model.n_steps_) == ([[2], [12]], 3)


def test_an_old_pickle_needs_no_import_first():
    program = "import pickle, sys; assert pickle.load(open(sys.argv[1], 'rb')).history_"
    subprocess.run([sys.executable, "-c", program, OLD / "kmeans.pickle"], check=True)


@pytest.mark.parametrize("kind", [KMeans, MiniBatchKMeans])
def test_new_pickles_name_only_public_classes(kind):
    X, modules = np.exp(oracle.blobs(50, 2, 3)), set()

    class Watcher(pickle.Unpickler):
        def find_class(self, module, name):
            modules.add(module)
            return super().find_class(module, name)

    options = {"history": True, "missing": "ignore"} if kind is KMeans else {}
    model = kind(3, scale="log", init=KMeans(3, scale="log").fit(X), **options).fit(X)
    copy = Watcher(io.BytesIO(pickle.dumps(model))).load()
    assert {module for module in modules if "kmeans_xp" in module} == {"kmeans_xp"}
    assert_array_equal(copy.transform(X), model.transform(X))
    if kind is KMeans:
        X[0, 0] = np.nan
        assert_array_equal(copy.history_[0].transform(X), model.history_[0].transform(X))
