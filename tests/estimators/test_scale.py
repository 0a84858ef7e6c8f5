"""`scale="auto"` and `scale="log"`, and refits that must keep the geometry."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits, load_iris
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from kmeans_xp import KMeans, MiniBatchKMeans
from kmeans_xp._blocks.scaling import skewed_columns
from kmeans_xp._estimators.model import check_model
from tests import oracle

RANDOM = np.random.default_rng(0)


def normal(*deviations):
    return RANDOM.normal(size=(400, len(deviations))) * deviations


def flags(count, share):
    return RANDOM.random((400, count)) < share


MIXED = {
    "money and shares": np.abs(normal(2000, 2100, 3600, 0.4, 1.3)),
    "one wide of four": 100 + normal(4, 83, 14, 9),
    "one holds the variance": normal(10, 80, 12, 9),
    "one share among money": np.abs(normal(*[1000] * 9, 0.3)),
    "shares among much money": np.c_[np.abs(normal(*[1000] * 50)), RANDOM.random((400, 3))],
    "money among flags": np.c_[normal(900, 700, 500), flags(40, 0.05)],
    "a count beside an embedding": normal(*[0.05] * 128, 80),
}
ONE_UNIT = {
    "digits": load_digits().data,
    "digits on white": 1 - load_digits().data / 16,
    "digits with a margin": np.pad(load_digits().data, ((0, 0), (0, 100))),
    "iris": load_iris().data,
    "an embedding with rogue columns": normal(*[1] * 380, 6, 8, 0.2, 0.05),
    "principal components": normal(*np.arange(1, 101) ** -0.5),
    "rectified units": np.maximum(normal(*[1] * 256) + RANDOM.normal(size=256), 0),
    "a constant column": np.c_[normal(1, 2), np.ones(400)],
    "a strip": normal(1, 6),
}


@pytest.mark.parametrize("name", MIXED | ONE_UNIT)
def test_auto_scales_mixed_units_alone(name):
    model = KMeans(1, scale="auto").fit((MIXED | ONE_UNIT)[name])
    assert (model.feature_scales_ is not None) == (name in MIXED)


def test_which_columns_get_a_logarithm():
    tail, bell = np.exp(normal(1.5)), normal(1)
    logged = [tail, -tail, tail * flags(1, 0.5), tail - 1, tail * 1e-30]
    plain = [bell, flags(1, 0.05), 1000 - tail, bell * 0, bell * 0 + 0.1, bell * np.nan]
    assert skewed_columns(np.hstack(logged + plain)) == [0, 1, 2, 3, 4]


def test_log_finds_groups_of_magnitude(backend):
    truth = np.arange(400) % 3
    X = np.c_[np.exp(normal(0.3)[:, 0] + 3 * truth), truth + normal(0.1)[:, 0]]
    X = oracle.with_gaps(X, 0.05)
    start, options = [[1, 0], [20, 1], [400, 2]], {"scale": "log", "missing": "ignore"}
    model = KMeans(3, init=start, **options).fit(backend.array(X))
    assert_array_equal(backend.host(model.labels_), truth)
    assert_array_equal(backend.host(model.predict(backend.array(X))), truth)
    assert_allclose(backend.host(model.cluster_centers_), start, rtol=0.1, atol=0.05)
    assert_allclose(model.feature_means_, np.nanmean(X, axis=0), 1e-4)
    unit, unlogged = model.feature_log_units_
    by_hand = np.c_[np.log1p(X[:, 0] / unit), X[:, 1]]
    by_hand /= np.nanstd(by_hand, axis=0)
    centers = [np.nanmean(by_hand[truth == cluster], axis=0) for cluster in range(3)]
    assert (model.inertia_, unlogged) == (pytest.approx(oracle.inertia(by_hand, centers), 1e-3), 0)
    in_cents = KMeans(3, init=np.multiply(start, 100), **options).fit(backend.array(X * 100))
    assert in_cents.inertia_ == pytest.approx(model.inertia_, 1e-3)


SKEWED = np.exp(oracle.blobs(300, 3, 4, spread=1)) * [1, 10, 1000]


@pytest.mark.parametrize(
    ("before", "after", "message"),
    [
        ({"scale": "standard"}, {}, "Pass scale='standard'"),
        ({"scale": "auto"}, {}, "Pass scale='standard'"),
        ({"scale": "log"}, {"scale": "standard"}, "Pass scale='log'"),
        ({"scale": "standard"}, {"scale": "log"}, "Pass scale='standard'"),
        ({}, {"scale": "standard"}, "Pass scale=None"),
        ({"metric": "cosine"}, {}, "Pass metric='cosine'"),
        ({"metric": "l1"}, {"metric": "cosine"}, "Pass metric='manhattan'"),
    ],
)
@pytest.mark.parametrize("kind", [KMeans, MiniBatchKMeans])
def test_a_refit_in_another_geometry_is_refused(kind, before, after, message):
    model = KMeans(4, random_state=0, **before).fit(SKEWED)
    with pytest.raises(ValueError, match=message):
        kind(4, init=model, **after).fit(SKEWED)


@pytest.mark.parametrize("scale", [None, "standard", "log"])
def test_a_refit_keeps_the_labels(metric, scale):
    model = KMeans(4, metric=metric, scale=scale, tol=0, random_state=0).fit(SKEWED)
    for again in scale, "auto":
        refit = KMeans(4, metric=metric, scale=again, init=model).fit(SKEWED)
        assert_array_equal(refit.labels_, model.labels_)


def test_a_refit_takes_the_same_logarithms():
    model = KMeans(1, scale="log").fit(SKEWED)
    refit = KMeans(1, scale="log", init=model).fit(RANDOM.random(SKEWED.shape))
    assert_array_equal(refit.feature_log_units_, model.feature_log_units_)


def test_a_pipeline_is_no_model():
    pipeline = make_pipeline(StandardScaler(), KMeans(3)).fit(SKEWED)
    with pytest.raises(TypeError, match=r"init is a Pipeline.*pipeline\[-1\]"):
        KMeans(3, init=pipeline).fit(SKEWED)
    with pytest.raises(TypeError, match=r"model is a Pipeline.*pipeline\[-1\]"):
        check_model(pipeline)
