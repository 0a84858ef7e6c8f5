"""Each criterion's choice of k, and the rule that makes one choice of them."""

import math
from collections import Counter
from typing import NamedTuple

import numpy as np

from kmeans_xp._runtime.arrays import HostArray

Votes = dict[str, int | None]

# An elbow must lie this far below the chord, as a share of the curve's whole fall, or be sharp.
_LEAST_DEPTH = 0.02
# Noise and skewed clouds give a `bend` of up to 1.9, and groups that overlap heavily give 2 to 3.
_CLEAR_BEND, SHARP_BEND = 2, 5


class Choice(NamedTuple):
    votes: Votes
    """In the order that breaks ties."""
    shortlist: list[int]
    """The k that got votes, best first."""
    is_firm: bool
    """Whether most votes agree, the inertia bends there, and no other k comes close."""
    beyond: int
    """1 or -1 if most criteria go on improving above or below the range, and otherwise 0."""


def choose(
    scores: dict[str, HostArray], inertias: dict[int, float], ks: list[int], euclidean: bool
) -> Choice:
    """Vote among `ks`. `scores` also has the k just outside them, and `inertias` has k = 1 too."""
    merits = {
        "calinski_harabasz": scores["calinski_harabasz"],
        "silhouette": scores["silhouette"],
        "bic": -scores["bic"],
        "davies_bouldin": -scores["davies_bouldin"],
    }
    peaks = {
        name: _peak(dict(zip(scores["k"].tolist(), values.tolist(), strict=True)), ks)
        for name, values in merits.items()
        if (euclidean or name == "silhouette") and not np.isnan(values).all()
    }
    found = {"calinski_harabasz": None, "elbow": elbow(inertias)} | dict.fromkeys(merits) | peaks
    votes = {name: k if k in ks else None for name, k in found.items()}
    # On any cloud of many columns this score falls from k = 2 on, so there it needs a seconder.
    if votes["calinski_harabasz"] == 2 and list(votes.values()).count(2) == 1:
        votes["calinski_harabasz"] = None
    outside = sum((k > ks[-1]) - (k < ks[0]) for k in peaks.values())
    beyond = int(np.sign(outside)) if 2 * abs(outside) > len(peaks) else 0
    tally = Counter(k for k in votes.values() if k is not None)
    if not tally:
        return Choice(votes, [ks[-1] if beyond > 0 else ks[0]], False, beyond)
    shortlist = [k for k, _ in tally.most_common()]
    has_majority = 2 * tally[shortlist[0]] > tally.total()
    own, *others = (bend(inertias, k) for k in shortlist if k == shortlist[0] or tally[k] > 1)
    # Groups within groups give a second k with several votes, and a bend of much the same size.
    has_rival = any(other >= max(_CLEAR_BEND, own / 2) for other in others)
    is_firm = has_majority and own >= _CLEAR_BEND and not (beyond or has_rival)
    return Choice(votes, shortlist, is_firm, beyond)


def _peak(merits: dict[int, float], ks: list[int]) -> int:
    """The best of `ks`; or the k just outside them, if the best is at an end and that is better."""
    known = {k: merit for k, merit in merits.items() if not math.isnan(merit)}
    best = max([k for k in ks if k in known] or known, key=known.__getitem__)
    outside = [k for k in (best - 1, best + 1) if k in known and not ks[0] <= k <= ks[-1]]
    return max([best, *outside], key=known.__getitem__)


def elbow(inertias: dict[int, float]) -> int | None:
    """The k that lies farthest below the chord of log inertia against log k.

    Structureless data gives a straight line there, so a longer range does not move the elbow.
    """
    ks, values = np.array(list(inertias)), np.array(list(inertias.values()))
    if not values.all():
        return int(ks[values.argmin()]) if values[0] else None
    x, y = np.log(ks), np.log(values)
    depths = np.interp(x, x[[0, -1]], y[[0, -1]]) - y
    k = int(ks[depths.argmax()])
    is_deep = depths.max() > _LEAST_DEPTH * abs(y[0] - y[-1])
    return k if is_deep or bend(inertias, k) >= SHARP_BEND else None


def bend(inertias: dict[int, float], k: int) -> float:
    """How many times as steeply log inertia falls against log k just before `k` as just after."""
    below = max((other for other in inertias if other < k), default=k)
    above = min((other for other in inertias if other > k), default=k)
    if inertias[k] == 0:
        return math.inf if inertias[below] else 0.0
    if k in (below, above) or inertias[above] == 0:
        return 0.0
    before = math.log(inertias[below] / inertias[k]) / math.log(k / below)
    after = math.log(inertias[k] / inertias[above]) / math.log(above / k)
    return before / after if after > 0 else math.inf if before > 0 else 0.0
