"""Each criterion's choice of k, and the rule that makes one choice of them."""

from statistics import mode

import numpy as np

from kmeans_xp._runtime.arrays import HostArray

Votes = dict[str, int | None]

# A bend must be this deep, as a share of the curve's whole fall, to count as an elbow.
_LEAST_BEND = 0.02


def cast_votes(scores: dict[str, HostArray], inertias: dict[int, float], euclidean: bool) -> Votes:
    """In the order that breaks ties. `inertias` starts at k = 1, whether or not `scores` does."""

    def highest(values: HostArray, counts: bool = True) -> int | None:
        if not counts or np.isnan(values).all():
            return None
        return int(scores["k"][np.argmax(values == np.nanmax(values))])

    return {
        "calinski_harabasz": highest(scores["calinski_harabasz"], euclidean),
        "elbow": elbow(inertias),
        "silhouette": highest(scores["silhouette"]),
        "bic": highest(-scores["bic"], euclidean),
        "davies_bouldin": highest(-scores["davies_bouldin"], euclidean),
    }


def count_votes(votes: Votes, default: int) -> int:
    """The k with the most votes; on a tie, that of the earliest criterion."""
    return mode([k for k in votes.values() if k is not None] or [default])


def elbow(inertias: dict[int, float]) -> int | None:
    """The k that lies farthest below the chord of log inertia against log k.

    Structureless data gives a straight line there, so a longer range does not move the elbow.
    """
    ks, values = np.array(list(inertias)), np.array(list(inertias.values()))
    if not values.all():
        return int(ks[values.argmin()]) if values[0] else None
    x, y = np.log(ks), np.log(values)
    depths = np.interp(x, x[[0, -1]], y[[0, -1]]) - y
    return int(ks[depths.argmax()]) if depths.max() > _LEAST_BEND * abs(y[0] - y[-1]) else None
