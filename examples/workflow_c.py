"""Segment a table of customers, and explain the segments to someone else.

    python examples/workflow_c.py [--out FOLDER]

The table is generated, with mixed units, skewed money, blank cells and a category. Needs pandas
and matplotlib.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

from kmeans_xp import choose_k, explain, stability


def generate_customers(n_rows, seed):
    """Four kinds of card holder. Each line gives a kind's typical value."""
    random = np.random.default_rng(seed)
    kind = random.choice(4, n_rows, p=[0.4, 0.3, 0.2, 0.1])

    def money(*medians):
        return (np.take(medians, kind) * random.lognormal(0, 0.6, n_rows)).round(2)

    uses_app = random.random(n_rows) < np.take([0.3, 0.5, 0.3, 0.9], kind)
    table = pd.DataFrame(
        {
            "customer": [f"C{10_000 * (seed + 1) + row}" for row in range(n_rows)],
            "channel": np.where(uses_app, "app", random.choice(["branch", "web"], n_rows)),
            "balance": money(150, 2000, 4000, 300),
            "purchases": money(120, 1100, 90, 7000),
            "cash_advance": money(20, 30, 2500, 40),
            "payments": random.poisson(np.take([3, 14, 5, 60], kind)),
            "years": random.normal(np.take([3, 9, 6, 5], kind), 1.5).clip(0).round(1),
        }
    )
    for column in "balance", "purchases":
        table[column] = table[column].mask(random.random(n_rows) < 0.03)
    return table


def segment(table, next_month, out):
    X = table.drop(columns=["customer", "channel"])

    # Cluster the table as it is, choose k, and learn how firm that choice is.
    sweep = choose_k(X, scale="log", missing="ignore", random_state=0)
    print(sweep, "\n")

    # See what sets each segment apart, and a few typical customers.
    found = explain(sweep.model, table)
    print(found, table.iloc[found.examples[0]], sep="\n\n")

    # Learn which segments would survive another sample.
    overlaps = stability(sweep.model, table, random_state=0)
    print("\nStability:", overlaps.round(2))

    # Hand over one page, and the labels beside the table's own columns.
    found.save(out / "report.html", title="Card holders", sweep=sweep, stability=overlaps)
    table.assign(segment=sweep.model.labels_).to_csv(out / "segments.csv", index=False)

    # Label next month's table, and see whether it still fits the segments as well.
    labels = sweep.model.predict(next_month[X.columns])
    drift = sweep.model.score(next_month[X.columns]) / len(labels) / (sweep.model.score(X) / len(X))
    print(f"Next month: sizes {np.bincount(labels)}, cost per row {drift:.2f} times this month's")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--out", type=Path, default=Path("build/workflow_c"))
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    segment(generate_customers(5000, seed=0), generate_customers(1000, seed=1), args.out)
    print(f"report.html and segments.csv are in {args.out}")
