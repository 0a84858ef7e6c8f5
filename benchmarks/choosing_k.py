"""Whether `choose_k` finds the true k, tells noise from clusters, and stays cheap on many rows.

The cases are "intervals", "sets" (which needs --data), "noise" and "tall".
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from sklearn import cluster

from benchmarks.cases import REAL_SETS, SHAPES, blobs, read_set
from benchmarks.harness import Targets, parser, print_heading, print_row, race
from kmeans_xp import choose_k, datasets, metrics

KNOWN_K = "s1", "s3", "a1", "a3", "r15", "unbalance"
TRIALS = 200


def labelled_tables() -> Iterator[tuple[str, Any, Any]]:
    stand_in = datasets.stand_in(5000)
    yield "stand-in", stand_in.X, stand_in.groups
    for name, sizes, gap, n_wrong in [
        ("unbalanced", [4800, 150, 45, 5], 3, 0),
        ("many clusters", [50] * 100, 3, 0),
        ("a few wrong labels", [2500, 2500], 100, 25),
    ]:
        labels = np.repeat(np.arange(len(sizes)), sizes)
        X = np.random.default_rng(0).normal(size=(len(labels), 2)) + gap * labels[:, None]
        labels[:n_wrong] = 1
        yield name, X, labels


def intervals(targets: Targets) -> None:
    print_heading("5,000 rows, samples of 500", "Exact", "Mean width", "Covered")
    for name, X, labels in labelled_tables():
        exact = metrics.silhouette_score(X, labels)
        _, low, high = np.transpose(
            [
                metrics.silhouette_estimate(X, labels, sample_size=500, random_state=seed)
                for seed in range(TRIALS)
            ]
        )
        covered = np.mean((low <= exact) & (exact <= high))
        print_row(name, exact, np.mean(high - low), covered)
        targets.at_least(f"coverage, {name}", covered, 0.92)


def known_sets(folder: Path, n_seeds: int, targets: Targets) -> None:
    print_heading("Set", "True k", "best_k by seed", "Clustered", "Votes (first seed)")
    for name in KNOWN_K:
        X, k = read_set(folder, name)[0], REAL_SETS[name]
        sweeps = [choose_k(X, range(2, k + 11), random_state=seed) for seed in range(n_seeds)]
        clustered = f"{sum(sweep.clustered for sweep in sweeps)} of {n_seeds}"
        print_row(name, k, [sweep.best_k for sweep in sweeps], clustered, sweeps[0].votes)
        right = np.mean([sweep.best_k == k and sweep.clustered for sweep in sweeps])
        targets.at_least(f"{name}, share of seeds right", right, 1)


def cloud(kind: str, shape: tuple[int, int], stretched: bool, seed: int) -> Any:
    random = np.random.default_rng(seed)
    X = getattr(random, kind)(size=shape)
    rotation = np.linalg.qr(random.normal(size=(shape[1], shape[1]))).Q
    return X * np.geomspace(10, 1, shape[1]) @ rotation if stretched else X


def noise(n_seeds: int, targets: Targets) -> None:
    shapes = [(200, 2), (5000, 1), (5000, 2), (2000, 10), (500, 100)]
    print_heading("Noise called clustered", *(f"{n:,} x {d}" for n, d in shapes))
    for kind in ("uniform", "normal"):
        for stretched in (False, True):
            name = kind + ", stretched" * stretched
            wrong = [
                sum(
                    choose_k(cloud(kind, shape, stretched, seed), random_state=seed).clustered
                    for seed in range(n_seeds)
                )
                for shape in shapes
            ]
            print_row(name, *(f"{count} of {n_seeds}" for count in wrong))
            targets.at_most(f"{name}, called clustered", sum(wrong), 0)


def tall(repeats: int, targets: Targets) -> None:
    n_rows, n_features, dtype, _, n_blobs, spread = SHAPES["tall"]
    X = blobs(n_rows, n_features, dtype, n_blobs, spread)
    contenders = {
        "ours": lambda: choose_k(X, range(2, 21), random_state=0),
        "peer": lambda: [cluster.KMeans(20, random_state=seed).fit(X) for seed in range(3)],
    }
    seconds, _ = race(contenders, repeats)
    ratio = seconds["ours"] / seconds["peer"]
    print_heading("Table", "Sweep of k = 2..20 (s)", "Three scikit-learn fits (s)", "Cost ratio")
    print_row(f"{n_rows:,} x {n_features} {dtype}", seconds["ours"], seconds["peer"], ratio)
    targets.at_most("the sweep's cost in threes of scikit-learn fits", ratio, 1)


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--seeds", type=int, default=3)
    arguments, targets = options.parse_args(), Targets()
    chosen = arguments.only or ["intervals", "sets", "noise", "tall"]
    if "intervals" in chosen:
        intervals(targets)
    if "sets" in chosen and arguments.data:
        known_sets(arguments.data, arguments.seeds, targets)
    if "noise" in chosen:
        noise(arguments.seeds, targets)
    if "tall" in chosen:
        tall(arguments.repeats, targets)
    targets.finish()


if __name__ == "__main__":
    main()
