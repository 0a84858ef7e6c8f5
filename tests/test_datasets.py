import numpy as np

from kmeans_xp.datasets import stand_in


def test_the_table_has_the_competitions_shape():
    table = stand_in().table
    assert list(table) == ["id"] + [f"f_{j:02}" for j in range(29)]
    assert np.array_equal(table["id"], np.arange(98_000))
    for j in range(7, 14):
        counts = table[f"f_{j:02}"]
        assert counts.dtype == np.int64
        assert counts.min() >= 0
        assert 5 <= counts.mean() <= 8
        assert 4 <= counts.std() <= 6.1
    for j in range(22, 29):
        assert abs(table[f"f_{j:02}"].std() - 1.5) < 0.1


def test_groups_differ_only_in_counts_and_measures():
    data = stand_in(30_000)
    means = np.array([data.X[data.groups == g].mean(axis=0) for g in range(7)])
    informative = np.flatnonzero(np.ptp(means, axis=0) > 0.2)
    assert informative.tolist() == [*range(7, 14), *range(22, 29)]


def test_the_seed_decides_the_rows():
    assert np.array_equal(stand_in(50).X, stand_in(50).X)
    assert not np.array_equal(stand_in(50).X, stand_in(50, random_state=1).X)
