"""On any table, the command labels every row as Python does, or refuses in our own words.

`python -m tests.cli.test_random_tables SECONDS` goes on through further seeds for that long.
"""

import contextlib
import io
import itertools
import re
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from kmeans_xp import KMeans, config_context
from kmeans_xp._estimators.model_file import load_with_reading
from kmeans_xp.cli import main

HEADINGS = [
    *("x", "Total", "sum", "id", "No", "index", "date", "Predicted", "row", "a b", "é€", "NA"),
    *("=1+1", "a,b", 'say "hi"', "x;y", "price ($)", "#", "v[0]", "Invoice No", "%", "Unnamed: 0"),
]
COLUMNS = {
    "normal": lambda r, n: r.normal(size=n) * 10.0 ** r.integers(-6, 9),
    "rounded": lambda r, n: (r.normal(size=n) * 10 + r.choice([0, 1000])).round(r.integers(4)),
    "skewed": lambda r, n: r.lognormal(3, 2, n).round(2),
    "counts": lambda r, n: r.poisson(r.choice([0.3, 3, 3000]), n),
    "constant": lambda r, n: np.full(n, r.choice([0, 1, -200, 0.1])),
    "two-valued": lambda r, n: r.choice(r.normal(size=2), n, p=[0.8, 0.2]),
    "rare flag": lambda r, n: np.isin(np.arange(n), r.integers(n, size=2)).astype(int),
    "gappy": lambda r, n: np.where(r.random(n) < 0.2, np.nan, r.normal(size=n)),
    "serial": lambda r, n: r.choice([0, 1, 536_000]) + np.arange(n),
    "text": lambda r, n: r.choice(["Oslo", "Sum of parts", "a, b", 'x"y', "two\nlines", "é"], n),
}
FORMS = {
    "t.csv": lambda frame, path: frame.to_csv(path, index=False),
    "indexed.csv": lambda frame, path: frame.to_csv(path),
    "t.csv.gz": lambda frame, path: frame.to_csv(path, index=False, lineterminator="\r\n"),
    "t.tsv": lambda frame, path: frame.to_csv(path, index=False, sep="\t", encoding="utf-16"),
    "german.csv": lambda frame, path: frame.to_csv(path, index=False, sep=";", decimal=","),
    "quoted.csv": lambda frame, path: frame.to_csv(path, index=False, quoting=1),
    "bare.csv": lambda frame, path: frame.to_csv(path, index=False, header=False),
    "t.parquet": lambda frame, path: frame.to_parquet(path, row_group_size=100),
    "t.npy": lambda frame, path: np.save(path, frame.to_numpy(float)),
}
OUR_REFUSALS = re.compile(
    "no column of numbers|cannot make \\d+ clusters|could be column names or data|could hold a "
    "decimal mark|could be one number or two"
)


def random_table(random, form):
    n_rows = int(np.exp(random.uniform(np.log(3), np.log(501))))
    kinds = random.choice(list(COLUMNS)[: -1 if form == "t.npy" else None], random.integers(1, 7))
    names = random.choice(HEADINGS, len(kinds), replace=False).tolist()
    frame = pd.DataFrame({n: COLUMNS[k](random, n_rows) for n, k in zip(names, kinds, strict=True)})
    # Below a text file's last row, and above a first with no header, empty rows are not its own.
    frame.iloc[[0, -1]] = frame.iloc[[0, -1]].fillna(0.5)
    return frame


def check(seed, folder):
    random = np.random.default_rng(seed)
    form, k = random.choice(list(FORMS)), int(random.integers(1, 5))
    scale = random.choice(["auto", "auto", "standard", "log", "none"]).item()
    metric = random.choice(["euclidean", "euclidean", "manhattan"]).item()
    frame, path, output, saved = (
        random_table(random, form),
        folder / form,
        folder / "o.parquet",
        folder / "m.npz",
    )
    FORMS[form](frame, path)
    line = ["fit", path, "-k", k, "--scale", scale, "--metric", metric, "--save", saved]
    with contextlib.redirect_stderr(io.StringIO()) as said:
        status = main([*map(str, line), "-o", str(output)])
    if status:
        assert OUR_REFUSALS.search(said.getvalue()), said.getvalue()
        return
    assert "could not be made" not in said.getvalue()
    labels = pd.read_parquet(output).iloc[:, 1].fillna(-1)
    assert len(labels) == len(frame), said.getvalue()

    if form in ("bare.csv", "t.npy"):
        frame = frame.set_axis(list(map(str, range(frame.shape[1]))), axis=1)
    names = [name.removesuffix(".1") for name in load_with_reading(saved)[1]["columns"]]
    options = {"metric": metric, "scale": None if scale == "none" else scale, "missing": "ignore"}
    with warnings.catch_warnings(action="ignore"):
        expected = KMeans(k, random_state=0, **options).fit(frame[names].to_numpy(float).copy("C"))
    assert labels.tolist() == expected.labels_.tolist(), said.getvalue()
    with contextlib.redirect_stderr(io.StringIO()) as said:
        assert main(["predict", str(saved), str(path), "-o", str(output)]) == 0, said.getvalue()
    assert pd.read_parquet(output).iloc[:, 1].fillna(-1).tolist() == labels.tolist()
    assert not re.search("has moved far|could not be made", said.getvalue())


@pytest.mark.parametrize("seed", range(40))
def test_a_random_table(seed, tmp_path):
    with config_context(kernels="portable"):
        check(seed, tmp_path)


if __name__ == "__main__":
    end, n_failed = time.monotonic() + float(sys.argv[1]), 0
    for seed in itertools.count(int(sys.argv[2]) if sys.argv[2:] else 0):
        with tempfile.TemporaryDirectory() as folder:
            try:
                check(seed, Path(folder))
            except Exception as error:
                n_failed += 1
                print(f"seed {seed}: {error!r:.400}", flush=True)
        if time.monotonic() > end:
            print(f"{n_failed} failures up to seed {seed}")
            sys.exit(bool(n_failed))
