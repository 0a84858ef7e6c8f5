"""The screen in bytes gives exact labels, even on rows for which it would never be chosen."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from kmeans_xp import config_context
from kmeans_xp._kernels.numba.screen import byte_products, passes
from kmeans_xp._kernels.numba.screen.bounds import ScreenBounds
from kmeans_xp._kernels.portable.assignment import (
    Centers,
    UnmeasurableError,
    assign_rows,
    check_and_label,
    exact_labels,
    nearest,
)
from kmeans_xp._kernels.portable.distances import two_nearest
from kmeans_xp._kernels.portable.sums import cluster_stats
from kmeans_xp._runtime.arrays import HOST
from kmeans_xp._runtime.block import Block
from kmeans_xp._runtime.metric import EUCLIDEAN, find_metric
from kmeans_xp._runtime.plan import make_plan
from tests import oracle

pytestmark = pytest.mark.skipif(not byte_products.SPEED_UP, reason="the CPU has no byte products")


def by_turns(points, factors):
    return points * np.resize(factors, len(points))[:, None]


CHANGES = {
    "plain": lambda points: points,
    "by columns": np.asfortranarray,
    "ties": lambda points: np.round(points / 2) + 0.5,
    "full bytes": lambda points: np.sign(points) * (1 + 1e-3 * points),
    "offset": lambda points: points + 1e4,
    "one wide column": lambda points: points * np.r_[1e3, np.ones(points.shape[1] - 1)],
    "far rows": lambda points: by_turns(points, [1] * 50 + [1e16]),
    "near rows": lambda points: by_turns(points, [1, 1, 1e-14]),
    "tiny": lambda points: points * (1e-100 if points.itemsize == 8 else 1e-14),
}


@pytest.fixture
def plan():
    with config_context(kernels="fused"), make_plan(HOST, 2**40) as made:
        yield made


@pytest.fixture
def always_screen(monkeypatch):
    monkeypatch.setattr(passes, "may_gain", lambda *arguments: True)


@pytest.mark.usefixtures("always_screen")
@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize(("name", "dtype"), [("euclidean", "float32"), ("cosine", "float64")])
@pytest.mark.parametrize(("n_features", "n_clusters"), [(3, 1), (5, 2100), (67, 70)])
def test_labels_and_sums_follow_moving_centers(plan, name, dtype, change, n_features, n_clusters):
    metric, random = find_metric(name), np.random.default_rng(0)
    points = oracle.blobs(301 + n_clusters, n_features, 9, spread=1, dtype=dtype)
    X, centers = np.split(CHANGES[change](points).astype(dtype), [301])
    block = Block(X, random.integers(0, 3, len(X)).astype(float))
    at, state, totals = Centers.start(plan, metric, centers), None, 0
    anchors = at.points
    for stride in (0.01, 0.001, 0.3, 0, 0.02):
        state, changes = assign_rows(plan, block, metric, at, anchors, state)
        assert isinstance(state.bounds, ScreenBounds)
        expected, totals = exact_labels(plan, X, metric, centers), totals + changes.stats.table
        assert_array_equal(state.labels, expected)
        some = random.random((n_clusters, 1)) < 0.2
        steps = some * stride * (random.permutation(centers) - centers)
        last, centers = centers, (centers + steps).astype(dtype)
        at = at.moved_to(plan, metric, centers)
    counted = cluster_stats(plan, block, metric, anchors, expected).table
    assert_allclose(totals, counted, atol=1e-9 * np.abs(counted).max())
    assert_array_equal(nearest(plan, X, metric, last), expected)

    _, best, second = two_nearest(plan, X, metric, last)
    costs = oracle.costs(X, last, name) * (2 if metric.unit else 1)
    ranked = np.sort(np.c_[costs, np.full(len(X), np.inf)], axis=1)
    assert_allclose(np.c_[best, second], ranked[:, :2], 1e-5, 1e-12 if metric.unit else 1e-37)


@pytest.mark.usefixtures("always_screen")
@pytest.mark.parametrize("bad", [np.nan, np.inf, 1e30])
def test_a_row_that_cannot_be_measured_is_refused(plan, bad):
    X = oracle.blobs(300, 40, 3, dtype="float32")
    X[277, 39] = bad
    with pytest.raises(UnmeasurableError):
        check_and_label(plan, X, EUCLIDEAN, X[:50], 1e16)


def test_the_screen_is_used_only_where_it_rules_out_most_centers(plan):
    X = oracle.blobs(1000, 512, 1, dtype="float32")
    assert passes.open_screen(plan, X, EUCLIDEAN, X[:256].astype(float))
    X[::2] += 1e4
    assert not passes.open_screen(plan, X, EUCLIDEAN, X[:256].astype(float))
