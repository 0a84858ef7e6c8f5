"""The command as a whole process, beside the pandas and scikit-learn script that it replaces.

With --data, the clusters of optdigits_train.csv and messy/penguins.csv are scored, too.
"""

import os
import re
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import cases, harness
from kmeans_xp import datasets

COMMAND = [sys.executable, "-m", "kmeans_xp"]

# The scripts take the table's path, and k.
READ = """
import sys
import pandas as pd

path, k = sys.argv[1], int(sys.argv[2])
table = pd.read_csv(path) if path.endswith(".csv") else pd.read_parquet(path)
X = table.drop(columns="id").select_dtypes("number")
if X.isna().any(axis=None):
    X = X.fillna(X.mean())
"""
FIT = """
import pickle
from sklearn.cluster import KMeans

model = KMeans(k, random_state=0).fit(X)
pickle.dump(model, open("model.pickle", "wb"))
labels = model.labels_
"""
PREDICT = """
import pickle

labels = pickle.load(open("model.pickle", "rb")).predict(X)
"""
CHOOSE = """
from sklearn.cluster import KMeans
from sklearn.metrics import silhouette_score

fits = [KMeans(k, random_state=0).fit_predict(X) for k in range(2, 11)]
labels = max(fits, key=lambda labels: silhouette_score(X, labels, sample_size=2000))
"""
DRAW = """
import matplotlib.pyplot as plt
from sklearn.decomposition import PCA

plt.figure(figsize=(9, 6)).gca().scatter(*PCA(2).fit_transform(X[:10000]).T, c=labels[:10000], s=6)
pd.Series(labels).value_counts().plot.bar(ax=plt.figure(figsize=(9, 2.8)).gca())
plt.colorbar(plt.figure().gca().imshow(model.cluster_centers_.T, aspect="auto"))
for number in plt.get_fignums():
    plt.figure(number).savefig(f"{number}.png", dpi=150)
pd.DataFrame(model.cluster_centers_.T).to_html("report.html")
"""
WRITE = """
pd.DataFrame({"id": table["id"], "Predicted": labels}).to_csv("labels.csv", index=False)
"""
# Each job's command and script.
JOBS = {
    "describe": ("describe {table}", READ + "print(table.describe(include='all').T)"),
    "fit": ("fit {table} -k {k} --save model.npz -o labels.csv", READ + FIT + WRITE),
    "predict": ("predict model.npz {table} -o labels.csv", READ + PREDICT + WRITE),
    "fit, choosing k": ("fit {table} -o labels.csv", READ + CHOOSE + WRITE),
    "fit --report": (
        "fit {table} -k {k} --report report.html -o labels.csv",
        READ + FIT + DRAW + WRITE,
    ),
}
# Each file's rows, columns and k, and its jobs.
FILES = {
    "small.csv": (150, 4, 3, list(JOBS)),
    "stand-in.csv": (98_000, 29, 7, ["fit", "fit, choosing k"]),
    "tall.csv": (1_200_000, 8, 10, ["describe", "fit", "predict"]),
    "tall.parquet": (1_200_000, 8, 10, ["describe", "fit", "predict"]),
    "mixed.csv": (1_000_000, 6, 10, ["describe", "fit"]),
    "wide.csv": (4_000, 1_500, 12, ["describe", "fit"]),
    "wide.parquet": (4_000, 1_500, 12, ["describe", "fit"]),
    "many.csv": (60_000, 12, 400, ["fit"]),
}


def run(*command, folder=None):
    # Without bytecode, both sides would mostly be timed compiling their imports.
    env = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    env["PYTHONPATH"] = str(Path(datasets.__file__).resolve().parents[1])
    options = {"check": True, "capture_output": True, "text": True, "env": env, "cwd": folder}
    return subprocess.run(command, **options).stderr


def write_table(path, n_rows, n_features, k):
    import polars as pl  # pandas would take longer to write the files than all the runs do

    if path.stem == "stand-in":
        table = pd.DataFrame(datasets.stand_in(n_rows).table)
    else:
        X = cases.blobs(n_rows, n_features, "float64", k, 1.5).round(5)
        table = pd.DataFrame(X).add_prefix("x").assign(id=np.arange(n_rows))
    frame = pl.from_pandas(table)
    if path.stem == "mixed":  # gaps, few decimals, text and dates
        number = pl.col("id")
        frame = frame.with_columns(
            x0=pl.when(number % 17 > 0).then("x0"),
            x1=pl.col("x1").round(2),
            town=pl.format("St. Mary {}", number % 5000),
            day=(19_000 + number % 700).cast(pl.Date),
            id=pl.format("C-{}", number),
        )
    (frame.write_csv if path.suffix == ".csv" else frame.write_parquet)(path)


def best_times(calls, repeats):
    """`harness.race` would give a slow script no second try."""
    rounds = [[harness.timed(call)[0] for call in calls] for _ in range(repeats)]
    return [min(seconds) for seconds in zip(*rounds, strict=True)]


def speed(targets, only, repeats, folder):
    command = partial(run, *COMMAND, folder=folder)
    command("demo", "--report", "report.html")  # fills the caches
    run(sys.executable, "-c", "import sklearn.cluster, sklearn.decomposition, matplotlib.pyplot")
    help_, demo = best_times([partial(command, "--help"), partial(command, "demo")], repeats)
    harness.print_heading("job", "file", "rows x columns, k", "ours, s", "script, s", "speed-up")
    harness.print_row("--help", "", "", help_, "", "")
    harness.print_row("demo", "", "98,000 x 29, 2 to 10", demo, "", "")
    ratios = {}
    for name, (n_rows, n_features, k, jobs) in FILES.items():
        if only and name not in only:
            continue
        write_table(folder / name, n_rows, n_features, k)
        for job in jobs:
            line, script = JOBS[job]
            ours = partial(command, *line.format(table=name, k=k).split())
            peer = partial(run, sys.executable, "-c", script, name, str(k), folder=folder)
            seconds = best_times([ours, peer], repeats)
            ratios[job, name] = seconds[1] / seconds[0]
            shape = f"{n_rows:,} x {n_features:,}, {k}"
            harness.print_row(job, name, shape, *seconds, ratios[job, name])
    targets.at_most("--help, seconds", help_, 0.3)
    if ("fit", "stand-in.csv") in ratios:
        targets.at_least("CSV to submission, speed-up", ratios["fit", "stand-in.csv"], 2)
    targets.at_least("speed-up, geometric mean", harness.geometric_mean(ratios.values()), 2)
    targets.at_least("speed-up, least", min(ratios.values()), 1)


def quality(targets, data):
    def score(name, *arguments):
        return float(re.search(rf"{name} (-?[\d.]+)", run(*COMMAND, "fit", *arguments))[1])

    error = score("clustering error", data / "optdigits_train.csv", "-k", "20", "--truth", "64")
    targets.at_most("optdigits, clustering error", error, 0.10)
    penguins = data / "messy" / "penguins.csv"
    rand = score("Rand index", penguins, "-k", "3", "--ignore", "year", "--truth", "species")
    targets.at_least("penguins, adjusted Rand index", rand, 0.75)


if __name__ == "__main__":
    options, targets = harness.parser(__doc__), harness.Targets()
    options.set_defaults(repeats=1)
    arguments = options.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        speed(targets, arguments.only, arguments.repeats, Path(folder))
    if arguments.data:
        quality(targets, arguments.data)
    targets.finish()
