import numpy as np
import pandas as pd
import pytest

from kmeans_xp import KMeans, MiniBatchKMeans, stability
from kmeans_xp.selection import _stability


def two_groups_and_a_ball(n_rows=80):
    """Four clusters find the groups every time, and cut the round ball anywhere."""
    random = np.random.default_rng(0)
    ball = random.normal(size=(3 * n_rows, 6)) + 9 * np.eye(6)[2]
    groups = [0.1 * random.normal(size=(n_rows, 6)) + 30 * axis for axis in np.eye(6)[:2]]
    return np.vstack([*groups, ball])


def test_real_groups_are_stable_and_slices_of_a_ball_are_not(backend):
    X = backend.array(two_groups_and_a_ball())
    model = KMeans(4, random_state=0).fit(X)
    overlaps = stability(model, X, n_refits=4, random_state=0)
    is_group = np.isin(range(4), backend.host(model.labels_)[[0, 80]])
    assert overlaps[is_group].tolist() == [1, 1]
    assert np.all((overlaps[~is_group] > 0.3) & (overlaps[~is_group] < 0.8))


def test_it_agrees_with_a_plain_bootstrap():
    X, random = two_groups_and_a_ball(), np.random.default_rng(1)
    model, overlaps = KMeans(4, random_state=0).fit(X), []
    for seed in range(40):
        drawn = random.integers(len(X), size=len(X))
        new = KMeans(4, random_state=seed).fit(X[drawn]).predict(X[np.unique(drawn)])
        old = model.labels_[np.unique(drawn)]
        jaccard = [
            [np.sum((old == a) & (new == b)) / np.sum((old == a) | (new == b)) for b in range(4)]
            for a in range(4)
        ]
        overlaps.append(np.max(jaccard, axis=1))
    found = stability(model, X, n_refits=40, random_state=0)
    np.testing.assert_allclose(found, np.mean(overlaps, axis=0), atol=0.08)


def test_a_sample_keeps_a_small_far_cluster(backend, monkeypatch):
    monkeypatch.setattr(_stability, "_POOL_ROWS", 600)
    X = np.random.default_rng(0).normal(size=(6000, 2))
    X[:3000] += 20
    X[-12:] -= 500
    model = KMeans(3, random_state=0).fit(backend.array(X))
    assert stability(model, backend.array(X), n_refits=2, random_state=0).tolist() == [1, 1, 1]


@pytest.mark.parametrize(
    "model",
    [
        KMeans(3, metric="manhattan", scale="log"),
        KMeans(3, metric="cosine"),
        KMeans(3, size_max=250),
        MiniBatchKMeans(3),
    ],
    ids=repr,
)
def test_any_model_and_a_frame_with_more_columns(model):
    frame = pd.DataFrame(two_groups_and_a_ball()[:, :3])
    model.set_params(random_state=0).fit(frame)
    found = stability(model, frame.assign(kind="a")[["kind", 2, 1, 0]], n_refits=2, random_state=0)
    np.testing.assert_array_equal(found, stability(model, frame, n_refits=2, random_state=0))
    assert found.min() > 0.9


def test_refits_keep_to_the_size_limits():
    X = np.append(np.linspace(0, 1, 180), np.linspace(9, 10, 20))[:, None]
    model = KMeans(2, size_max=100, random_state=0).fit(X)
    assert stability(model, X, n_refits=5, random_state=0).min() > 0.85


def test_gaps_weights_and_a_cluster_with_no_rows():
    X = two_groups_and_a_ball()
    model = KMeans(3, missing="ignore", random_state=0).fit(X)
    X[::3, 4], X[100] = np.nan, np.nan
    found = stability(model, X, sample_weight=np.arange(400) >= 80, n_refits=2, random_state=0)
    assert np.isnan(found).tolist() == [c == model.labels_[0] for c in range(3)]
    assert found[model.labels_[80]] == 1
