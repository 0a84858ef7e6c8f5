"""`MiniBatchKMeans` against scikit-learn's, with default settings: `fit`, and a stream.

The stream is the shuffled table, in batches of 1,024 rows, repeated to make at least 100 batches.
Times and inertias are means over the seeds, and the inertia is measured on the whole table.
"""

import statistics
import time
from collections.abc import Callable
from itertools import cycle, islice
from typing import Any

import numpy as np
from sklearn import cluster

from benchmarks.cases import Case, cases
from benchmarks.harness import (
    Targets,
    geometric_mean,
    inertia_at,
    parser,
    print_heading,
    print_row,
    timed,
)
from kmeans_xp import MiniBatchKMeans

BATCH = 1024
Method = Callable[[Any, Any], Any]


def fit(model: Any, X: Any) -> Any:
    return model.fit(X)


def stream(model: Any, X: Any) -> Any:
    batches = [X[first : first + BATCH] for first in range(0, len(X), BATCH)]
    for batch in islice(cycle(batches), max(100, len(batches))):
        model.partial_fit(batch)
    return model


def compare(case: Case, method: Method, n_seeds: int) -> tuple[float, float]:
    """Print a row, and return how much faster we are and our share of their inertia."""
    X = np.random.default_rng(0).permutation(case.X)
    found: dict[Any, list[Any]] = {MiniBatchKMeans: [], cluster.MiniBatchKMeans: []}
    for kind in found:
        kind(case.k, random_state=0).fit(X[:4096]).partial_fit(X[:BATCH])
    for seed in range(n_seeds):
        for kind, runs in found.items():
            time.sleep(0.05)  # OpenMP's threads spin for a while.
            model = kind(case.k, random_state=seed)
            seconds, _ = timed(lambda model=model: method(model, X))
            runs.append((seconds, inertia_at(X, model.cluster_centers_)))
    (ours, our_inertia), (theirs, their_inertia) = (
        map(statistics.fmean, zip(*runs, strict=True)) for runs in found.values()
    )
    share = our_inertia / their_inertia
    print_row(case.name, case.shape, ours, theirs, theirs / ours, f"{share:.4f}")
    return theirs / ours, share


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--method", choices=["fit", "stream"], help="run only this one")
    arguments, targets = options.parse_args(), Targets()
    for method in (fit, stream):
        if arguments.method in (None, name := method.__name__):
            print_heading(name, "shape, k", "ours, s", "scikit-learn, s", "speed", "inertia")
            chosen = cases(arguments.data, arguments.only)
            speeds, shares = zip(
                *(compare(c, method, arguments.repeats) for c in chosen), strict=True
            )
            targets.at_least(f"{name}: geometric mean speed", geometric_mean(speeds), 2)
            targets.at_most(f"{name}: geometric mean inertia", geometric_mean(shares), 1)
    targets.finish()


if __name__ == "__main__":
    main()
