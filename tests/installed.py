"""Uses an installed wheel as a stranger would, from an empty folder.

With no argument, there are no extras and nowhere to cache kernels. With the name of an extra that
has been installed, its feature must work.
"""

import os
import subprocess
import sys
from importlib.resources import files
from pathlib import Path

import numpy as np

import kmeans_xp


def python(code):
    return [sys.executable, "-I", "-c", f"import kmeans_xp as k; {code}"]


COMMAND = Path(sys.executable).with_name("kmeans-xp")
USES = {
    "parquet": python("k.KMeans(2).fit('table.parquet')"),
    "plot": python("k.plot.centers(k.KMeans(2).fit([[0, 1], [2, 3]]))"),
    "cli": [COMMAND, "fit", "table.csv", "-k", "2", "--report", "report.html", "-o", "out.parquet"],
    "dask": python("import dask.array as da; k.KMeans(2).fit(da.eye(4)).labels_.compute()"),
    "cuda": python("k.KMeans(1, device='cuda').fit([[0]])"),
}
ADVICE = {
    "parquet": "pip install '.[parquet]'",
    "plot": "pip install '.[plot]'",
    "cli": "pip install '.[cli]'",
    "cuda": "pip install 'cupy-cuda12x[ctk]'",
}


def check_core():
    assert "site-packages" in kmeans_xp.__file__
    assert files(kmeans_xp).joinpath("py.typed").is_file()
    assert files(kmeans_xp).joinpath("report/report.css").is_file()
    # A file is no folder, even to root, so Numba can cache nothing.
    os.environ["NUMBA_CACHE_LOCATOR_CLASSES"] = "UserProvidedCacheLocator"
    os.environ["NUMBA_CACHE_DIR"] = __file__

    X = np.random.default_rng(0).normal(size=(30_000, 4)) + np.arange(30_000)[:, None] % 3 * 20
    sweep = kmeans_xp.choose_k(X, range(2, 6), random_state=0)
    assert (sweep.best_k, sweep.model.backend_) == (3, "numpy/cpu/fused")
    sweep.model.save("model.npz")
    assert (kmeans_xp.load("model.npz").predict(X) == sweep.model.labels_).all()


def check_missing_extras():
    Path("table.parquet").touch()
    for extra, advice in ADVICE.items():
        run = subprocess.run(USES[extra], capture_output=True, text=True)
        assert run.returncode, extra
        assert advice in run.stderr, run.stderr


def check_extra(extra):
    Path("table.csv").write_text("a,b\n0.5,1.5\n1.5,0.5\n10.5,11.5\n11.5,10.5\n")
    if extra == "parquet":
        from pyarrow import csv, parquet

        parquet.write_table(csv.read_csv("table.csv"), "table.parquet")
    subprocess.run(USES[extra], check=True)
    assert extra != "cli" or "data:image/" in Path("report.html").read_text(encoding="utf-8")


if __name__ == "__main__":
    if sys.argv[1:]:
        check_extra(sys.argv[1])
    else:
        check_missing_extras()
        check_core()
