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

import pandas as pd

from benchmarks import harness
from kmeans_xp import datasets

COMMAND = [sys.executable, "-m", "kmeans_xp"]
PEER = """
import sys
import pandas as pd
from sklearn.cluster import KMeans

table = pd.read_csv(sys.argv[1])
labels = KMeans(7, random_state=0).fit_predict(table.drop(columns="id"))
pd.DataFrame({"id": table["id"], "Predicted": labels}).to_csv(sys.argv[2], index=False)
"""


def run(*command):
    # Without bytecode, both sides would mostly be timed compiling their imports.
    env = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    return subprocess.run(command, check=True, capture_output=True, text=True, env=env).stderr


def speed(targets, repeats):
    with tempfile.TemporaryDirectory() as folder:
        table, output = Path(folder, "data.csv"), Path(folder, "submission.csv")
        pd.DataFrame(datasets.stand_in().table).to_csv(table, index=False)
        contenders = {
            "--help": partial(run, *COMMAND, "--help"),
            "fit": partial(run, *COMMAND, "fit", table, "-k", "7", "-o", output),
            "script": partial(run, sys.executable, "-c", PEER, table, output),
        }
        # An untimed round fills the caches. `harness.race` would give the script no second try.
        rounds = [
            [harness.timed(call)[0] for call in contenders.values()] for _ in range(1 + repeats)
        ]
    seconds = dict(zip(contenders, map(min, zip(*rounds[1:], strict=True)), strict=True))
    harness.print_heading("process", "seconds")
    for name, best in seconds.items():
        harness.print_row(name, best)
    targets.at_most("--help, seconds", seconds["--help"], 0.3)
    targets.at_least("CSV to submission, speed-up", seconds["script"] / seconds["fit"], 2)


def quality(targets, data):
    def score(name, *arguments):
        return float(re.search(rf"{name} (-?[\d.]+)", run(*COMMAND, "fit", *arguments))[1])

    error = score("clustering error", data / "optdigits_train.csv", "-k", "20", "--truth", "64")
    targets.at_most("optdigits, clustering error", error, 0.10)
    penguins = data / "messy" / "penguins.csv"
    rand = score("Rand index", penguins, "-k", "3", "--ignore", "year", "--truth", "species")
    targets.at_least("penguins, adjusted Rand index", rand, 0.75)


if __name__ == "__main__":
    arguments, targets = harness.parser(__doc__).parse_args(), harness.Targets()
    speed(targets, arguments.repeats)
    if arguments.data:
        quality(targets, arguments.data)
    targets.finish()
