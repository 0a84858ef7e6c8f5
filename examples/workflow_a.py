"""See how k-means works on 200 points, then cluster a table whose k is unknown.

    python examples/workflow_a.py [table.csv] [--out FOLDER]

The CSV needs an ``id`` column and numbers in all others. Without one, the generated stand-in
table is used. Needs pandas and matplotlib.
"""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from kmeans_xp import KMeans, choose_k, datasets, describe, metrics, plot


def save(path):
    plt.savefig(path)
    plt.close()


def watch_a_fit(out):
    rng = np.random.default_rng(0)
    X = np.array([[0, 0], [5, 1], [1, 5], [6, 6]])[rng.integers(4, size=200)]
    X = X + rng.normal(size=X.shape)

    model = KMeans(4, init="random", n_init=1, tol=0, history=True, random_state=1).fit(X)
    start = model.history_[0]
    print("Starting centres:", start.centers, sep="\n")
    print("Distances from the first three rows:", start.transform(X[:3]), sep="\n")
    print("Their clusters:", start.predict(X[:3]))

    for i, step in enumerate(model.history_):
        variation = metrics.within_cluster_variation(X, step.predict(X))
        print(f"Step {i}: within-cluster variation {variation:.1f}")
    plot.step(model, X, 1)
    save(out / "first_step.png")
    _, (before, after) = plt.subplots(1, 2, figsize=(11, 4.5), layout="constrained")
    plot.boundaries(model, X, step=0, ax=before)
    plot.boundaries(model, X, ax=after)
    save(out / "boundaries.png")
    plot.animate(model, X).save(out / "fit.gif")  # in a notebook, plot.animate(model, X) plays

    sweep = choose_k(X, range(1, 15), random_state=0)
    plot.sweep(sweep, scores=["inertia", "distortion", "silhouette"])
    save(out / "points_sweep.png")


def cluster_a_table(table, out):
    print(describe(table))

    X = table.drop(columns="id")
    sweep = choose_k(X, range(2, 11), random_state=0, verbose=1)
    print(sweep)
    plot.sweep(sweep, scores=["inertia", "silhouette", "calinski_harabasz"])
    save(out / "table_sweep.png")

    submission = pd.DataFrame({"id": table["id"], "Predicted": sweep.model.labels_})
    submission.to_csv(out / "submission.csv", index=False)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("csv", nargs="?", type=Path, help="default: the stand-in table")
    parser.add_argument("--out", type=Path, default=Path("build/workflow_a"))
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    table = pd.read_csv(args.csv, converters={"id": str}) if args.csv else datasets.stand_in().table
    watch_a_fit(args.out)
    cluster_a_table(pd.DataFrame(table), args.out)
    print(f"The pictures and submission.csv are in {args.out}")
