"""`describe` beside the frame's own `describe` and its count of each column's distinct values.

The last column leaves that count out of the peer's time, though ours still makes it.
"""

from functools import partial

import numpy as np
import pandas as pd
import polars as pl

from benchmarks import harness
from kmeans_xp import describe


def tables():
    rng = np.random.default_rng(0)
    for n_rows, n_features in (150, 4), (1_000_000, 8), (5_000, 1_000):
        frame = pd.DataFrame(rng.standard_normal((n_rows, n_features))).rename(columns=str)
        yield f"{n_rows:,} x {n_features:,} floats", frame
    towns = np.array([f"town {i}" for i in range(5_000)])
    mixed = {
        "count": rng.poisson(5, 1_000_000),
        "gappy": np.where(rng.random(1_000_000) < 0.1, np.nan, rng.random(1_000_000)),
        "town": rng.choice(towns, 1_000_000),
        "day": np.datetime64("2024-01-01", "s") + 86_400 * rng.integers(365, size=1_000_000),
    }
    yield "1,000,000 x 4 mixed", pd.DataFrame(mixed)


def peers(frame):
    """Each library's name, table, `describe`, and count of distinct values."""
    yield "pandas", frame, frame.describe, frame.nunique
    table = pl.from_pandas(frame)
    yield "Polars", table, table.describe, partial(table.select, pl.all().n_unique())


if __name__ == "__main__":
    arguments, targets, ratios = harness.parser(__doc__).parse_args(), harness.Targets(), []
    harness.print_heading("table", "library", "ours, s", "peer, s", "speed-up", "without the count")
    for name, frame in tables():
        for library, table, statistics, count in peers(frame):
            contenders = {"ours": partial(describe, table), "describe": statistics, "count": count}
            ours, alone, counting = harness.race(contenders, arguments.repeats)[0].values()
            ratios.append((alone + counting) / ours)
            harness.print_row(name, library, ours, alone + counting, ratios[-1], alone / ours)
    targets.at_least("speed-up, geometric mean", harness.geometric_mean(ratios), 2)
    targets.at_least("speed-up, least", min(ratios), 1)
    targets.finish()
