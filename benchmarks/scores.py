"""The scores and the sweep of k = 2..10 on the stand-in table, beside scikit-learn.

The cost of scikit-learn's silhouette does not depend on k, so its loop of nine fits and nine
silhouettes counts one timed silhouette nine times, unless --whole-loop is given.
"""

import tracemalloc
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from sklearn import cluster
from sklearn import metrics as peer

from benchmarks.harness import Targets, parser, print_heading, print_row, race, timed
from kmeans_xp import KMeans, choose_k, datasets, metrics
from kmeans_xp._runtime.plan import DEFAULT_WORKING_MEMORY, MIB

KS = range(2, 11)
SILHOUETTE_TARGETS = {"euclidean": 8, "manhattan": 100, "cosine": 1}
SWEEP_TARGETS = {"exact": 30, "auto": 200}


def peak_mib(call: Callable[[], Any]) -> float:
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / MIB


def best_of(call: Callable[[], Any], repeats: int) -> tuple[float, Any]:
    return min((timed(call) for _ in range(repeats)), key=lambda run: run[0])


def other_scores(X: Any, truth: Any, labels: Any, repeats: int, targets: Targets) -> None:
    for name in ("calinski_harabasz_score", "davies_bouldin_score", "adjusted_rand_score"):
        given = truth if name == "adjusted_rand_score" else X, labels
        sides = {"ours": metrics, "peer": peer}
        calls = {side: partial(getattr(module, name), *given) for side, module in sides.items()}
        seconds, found = race(calls, repeats)
        ratio = seconds["peer"] / seconds["ours"]
        print_row(name, seconds["ours"], seconds["peer"], ratio, peak_mib(calls["ours"]))
        targets.at_least(name, ratio, 1)
        targets.at_most(f"{name}, relative error", abs(found["ours"] / found["peer"] - 1), 1e-9)


def silhouette(X: Any, labels: Any, metric: str, repeats: int, targets: Targets) -> float:
    """Returns scikit-learn's time."""
    ours = partial(metrics.silhouette_score, X, labels, metric=metric)
    memory, (seconds, found) = peak_mib(ours), best_of(ours, repeats)
    peer_seconds, expected = timed(lambda: peer.silhouette_score(X, labels, metric=metric))
    name = f"{metric} silhouette"
    print_row(name, seconds, peer_seconds, peer_seconds / seconds, memory)
    targets.at_least(name, peer_seconds / seconds, SILHOUETTE_TARGETS[metric])
    targets.at_most(f"{name}, relative error", abs(found / expected - 1), 1e-9)
    targets.at_most(f"{name}, MiB", memory, DEFAULT_WORKING_MEMORY)
    return peer_seconds


def peer_loop(X: Any, one_silhouette: float | None) -> float:
    total = 0.0
    for k in KS:
        seconds, labels = timed(partial(cluster.KMeans(k, random_state=0).fit_predict, X))
        total += seconds + (one_silhouette or timed(partial(peer.silhouette_score, X, labels))[0])
    return total


def sweeps(X: Any, peer_seconds: float, repeats: int, targets: Targets) -> None:
    found = {}
    for method, target in SWEEP_TARGETS.items():
        ours = partial(choose_k, X, KS, silhouette=method, random_state=0)
        memory, (seconds, sweep) = peak_mib(ours), best_of(ours, repeats)
        name, found[method] = f"sweep, {method}", sweep.scores["silhouette"]
        print_row(name, seconds, peer_seconds, peer_seconds / seconds, memory)
        targets.at_least(name, peer_seconds / seconds, target)
        targets.at_most(f"{name}, MiB", memory, DEFAULT_WORKING_MEMORY)
    targets.at_most("estimates' largest error", np.abs(found["auto"] - found["exact"]).max(), 0.005)


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--rows", type=int, default=98_000, help="the targets are for the default")
    options.add_argument("--whole-loop", action="store_true", help="time all nine silhouettes")
    arguments, targets = options.parse_args(), Targets()
    chosen = arguments.only or ["others", *SILHOUETTE_TARGETS, "sweep"]
    table, repeats = datasets.stand_in(arguments.rows), arguments.repeats
    X, labels = table.X, KMeans(7, random_state=0).fit_predict(table.X)
    print(f"{len(X):,} x {X.shape[1]} float64")
    print_heading("Score", "kmeans_xp (s)", "scikit-learn (s)", "Ratio", "Our peak (MiB)")
    if "others" in chosen:
        other_scores(X, table.groups, labels, repeats, targets)
    peer_seconds = {
        metric: silhouette(X, labels, metric, repeats, targets)
        for metric in SILHOUETTE_TARGETS
        if metric in chosen
    }
    if "sweep" in chosen:
        one = None if arguments.whole_loop else peer_seconds.get("euclidean")
        sweeps(X, peer_loop(X, one), repeats, targets)
        if one:
            print("\nscikit-learn's sweep is its nine fits, plus nine times its one silhouette.")
    targets.finish()


if __name__ == "__main__":
    main()
