"""Uses an installed wheel as a stranger would: with no extras, and nowhere to cache kernels."""

import os
import subprocess
import sys
from importlib.resources import files

# A file is no folder, even to root, so Numba can cache nothing.
os.environ |= {
    "NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator",
    "NUMBA_CACHE_DIR": __file__,
}

import numpy as np

import kmeans_xp

assert "site-packages" in kmeans_xp.__file__
assert files(kmeans_xp).joinpath("py.typed").is_file()

X = np.random.default_rng(0).normal(size=(30_000, 4)) + np.arange(30_000)[:, None] % 3 * 20
sweep = kmeans_xp.choose_k(X, range(2, 6), random_state=0)
assert (sweep.best_k, sweep.model.backend_) == (3, "numpy/cpu/fused")
sweep.model.save("model.npz")
assert (kmeans_xp.load("model.npz").predict(X) == sweep.model.labels_).all()

for extra, arguments in {
    "plot": ["-c", "import kmeans_xp as k; k.plot.centers(k.load('model.npz'))"],
    "parquet": ["-c", "import kmeans_xp as k; open('t.parquet', 'w'); k.scan('t.parquet')"],
    "cuda12": ["-c", "import kmeans_xp as k; k.KMeans(1, device='cuda').fit([[0]])"],
    "cli": ["-m", "kmeans_xp", "demo"],
}.items():
    run = subprocess.run([sys.executable, "-I", *arguments], capture_output=True, text=True)
    assert run.returncode, extra
    assert f"[{extra}]" in run.stderr, run.stderr
print("The wheel works.")
