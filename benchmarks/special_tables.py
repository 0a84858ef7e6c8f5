"""Sparse tables, size limits and missing cells, each beside the library that people use for them.

    python -m benchmarks.special_tables --data FOLDER

The text is the GNU Collaborative International Dictionary of English, from Debian's dict-gcide:
each entry of over 400 characters is a document, as TF-IDF with no stop words. `--corpus` takes
another gzipped file, whose documents start at each line that is not indented. `--only` takes
"sparse", "limits", "missing" or the names of cases. `--full` adds the 1M-row sparse table at
k = 200, which takes scikit-learn over 10 s a step, and more seeds under limits.
"""

import gzip
import re
import statistics
import tracemalloc
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import sklearn.metrics
from scipy import sparse
from sklearn import cluster
from sklearn.feature_extraction.text import TfidfTransformer, TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline

from benchmarks import harness
from benchmarks.cases import blobs, read_set
from benchmarks.harness import Targets, print_heading, print_row, race, timed
from kmeans_xp import KMeans, MiniBatchKMeans, kmeans_plusplus, metrics
from kmeans_xp.exceptions import ConvergenceWarning

LIBRARIES = KMeans, cluster.KMeans
STEPS = 10
MIB = 2**20
# A public set, one row in how many, k, and the limits as shares of the equal size.
LIMITED_SETS = {
    "letter": (1, 26, 1.0, 1.0),
    "pendigits": (1, 10, 1.0, 1.0),
    "shuttle": (3, 7, 0.5, 1.5),
    "skin": (12, 10, 1.0, 1.0),
    "pla85900": (8, 25, 0.9, 1.1),
    "nycflights": (30, 20, 1.0, 1.0),
}
Wanted = Callable[[str], bool]


def read_text(path: Path) -> Any:
    with gzip.open(path, "rt", encoding="utf-8", errors="replace") as file:
        documents = [entry for entry in re.split(r"\n(?=\S)", file.read()) if len(entry) > 400]
    return TfidfVectorizer(min_df=2, stop_words="english").fit_transform(documents)


def generated_text(n_rows: int, n_words: int, n_topics: int = 100, length: int = 30) -> Any:
    """Float32 TF-IDF. Words follow Zipf's law, half of them in an order of the row's own topic."""
    random = np.random.default_rng(0)
    ranks = (n_words ** random.random((n_rows, length))).astype(np.int64) - 1
    shifts = random.integers(n_topics, size=(n_rows, 1)) * (n_words // n_topics) + 13
    words = np.where(random.random(ranks.shape) < 0.5, (ranks * 7919 + shifts) % n_words, ranks)
    starts = np.arange(n_rows + 1, dtype=np.int32) * length
    parts = np.ones(words.size, np.float32), words.ravel().astype(np.int32), starts
    counts = sparse.csr_array(parts, (n_rows, n_words))
    counts.sum_duplicates()
    return TfidfTransformer().fit_transform(counts)


def partition_inertia(X: Any, labels: Any) -> float:
    """About the clusters' means and in float64, so that no library marks its own work."""
    X, sizes = X.astype(np.float64), np.bincount(labels)
    members = sparse.csr_array((np.ones(len(labels)), (labels, np.arange(len(labels)))))
    if not sparse.issparse(X):
        return float(np.square(X - (members @ X / sizes.clip(1)[:, None])[labels]).sum())
    return float(
        X.power(2).sum() - (members @ X).power(2).sum(axis=1).ravel() @ (1 / sizes.clip(1))
    )


def peak_memory(call: Callable[[], Any]) -> float:
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / MIB


def sparse_cases(corpus: Path, wanted: Wanted, full: bool) -> Iterator[tuple[str, Any, int]]:
    if not corpus.exists():
        print(f"\nThere is no {corpus}, so real text is left out.")
    for name, make, ks in (
        ("text", partial(read_text, corpus), [20, 200] if corpus.exists() else []),
        ("generated", partial(generated_text, 1_000_000, 100_000), [20, 200] if full else [20]),
    ):
        if ks := [k for k in ks if wanted(name) or wanted(f"{name}-{k}")]:
            X = sparse.csr_array(make())
            yield from ((name, X, k) for k in ks)


def sparse_tables(targets: Targets, cases: list[tuple[str, Any, int]]) -> None:
    """Ours is timed after a first fit has loaded its kernels. Each fit is run once."""
    steps, default = (f"{STEPS} steps, s", "theirs", "ratio"), ("default, s", "theirs", "ratio")
    print_heading("table", "k", *steps, *default, "inertia / theirs", "MiB", "centres, MiB")
    for name, X, k in cases:
        start = X[np.random.default_rng(0).choice(X.shape[0], k, replace=False)].toarray()
        options: dict[str, Any] = {"init": start, "max_iter": STEPS, "tol": 0}
        KMeans(5, random_state=0).fit(X[:2000])
        memory = peak_memory(partial(KMeans(k, **options).fit, X))
        ours, theirs = (timed(partial(each(k, **options).fit, X))[0] for each in LIBRARIES)
        fits = [timed(partial(each(k, random_state=0).fit_predict, X)) for each in LIBRARIES]
        (our_default, our_labels), (their_default, their_labels) = fits
        inertias = partition_inertia(X, our_labels) / partition_inertia(X, their_labels)
        print_row(
            f"{name}, {X.shape[0]:,} x {X.shape[1]:,}",
            k,
            *(ours, theirs, theirs / ours),
            *(our_default, their_default, their_default / our_default),
            f"{inertias:.4f}",
            round(memory),
            round(start.nbytes / MIB),
        )
        case = f"sparse {name}, k={k}"
        targets.at_least(f"{case}: speed from one start", theirs / ours, 2)
        targets.at_least(f"{case}: speed of the default", their_default / our_default, 1)
        targets.at_most(f"{case}: inertia of the default", inertias, 1)
        allowed = 512 + (start.nbytes + 64 * X.shape[0]) / MIB
        targets.at_most(f"{case}: MiB of extra memory", memory, round(allowed))


def sparse_calls(targets: Targets, repeats: int) -> None:
    X, k = sparse.csr_array(generated_text(60_000, 40_000, length=50)).astype(float), 30
    model = KMeans(k, random_state=0).fit(X)
    models = model, cluster.KMeans(k, init=model.cluster_centers_, max_iter=1).fit(X)
    seeders, scorers = (kmeans_plusplus, cluster.kmeans_plusplus), (metrics, sklearn.metrics)
    calls = {
        (name, n_rows): [partial(getattr(each, name), X[:n_rows]) for each in models]
        for name in ("predict", "transform", "score")
        for n_rows in (X.shape[0], 500)
    }
    calls["k-means++", X.shape[0]] = [partial(each, X, k, random_state=0) for each in seeders]
    few = X[:5000], model.labels_[:5000]
    calls["silhouette", 5000] = [partial(each.silhouette_score, *few) for each in scorers]
    calls["fit", 3000] = [partial(each(8, random_state=0).fit, X[:3000]) for each in LIBRARIES]
    print_heading("Sparse float64, 40,000 columns", "rows", "ours, s", "theirs", "ratio")
    for (name, n_rows), pair in calls.items():
        ours, theirs = race(dict(enumerate(pair)), repeats)[0].values()
        print_row(name, n_rows, ours, theirs, theirs / ours)
        if n_rows >= 5000:
            targets.at_least(f"sparse {name} of {n_rows:,} rows: speed", theirs / ours, 1)


def sparse_streams(targets: Targets, repeats: int) -> None:
    """`partial_fit` on twenty batches of 1,024 rows, once the stream is under way, with k = 20."""
    print_heading("Stream", "ms a batch", "theirs", "ratio", "inertia / theirs")
    for n_words, length, dtype in (30_000, 30, "f4"), (30_000, 30, "f8"), (2**18, 100, "f8"):
        X = sparse.csr_array(generated_text(20 * 1024, n_words, length=length)).astype(dtype)
        batches = [X[first : first + 1024] for first in range(0, X.shape[0], 1024)]
        models = [each(20, random_state=0) for each in (MiniBatchKMeans, cluster.MiniBatchKMeans)]
        calls = {model: partial(_take_in, model, batches) for model in models}
        ours, theirs = (1e3 * each / len(batches) for each in race(calls, 1 + repeats)[0].values())
        found, expected = (partition_inertia(X, model.predict(X)) for model in models)
        name = f"{n_words:,} columns, {dtype}"
        print_row(name, ours, theirs, theirs / ours, f"{found / expected:.4f}")
        targets.at_least(f"sparse stream of {name}: speed", theirs / ours, 1)


def _take_in(model: Any, batches: list[Any]) -> None:
    for batch in batches:
        model.partial_fit(batch)


def limited_cases(folder: Path | None, wanted: Wanted) -> Iterator[tuple[str, Any, int, int, int]]:
    if wanted("blobs"):
        yield "blobs", blobs(10_000, 16, "float32", 12, 3.0), 20, 500, 500
    for name, (stride, k, least, most) in LIMITED_SETS.items():
        if folder and wanted(name):
            X = read_set(folder, name)[0][::stride].copy()
            yield name, X, k, int(least * len(X) / k), int(np.ceil(most * len(X) / k))


def size_limits(targets: Targets, folder: Path | None, wanted: Wanted, n_seeds: int) -> None:
    from k_means_constrained import KMeansConstrained

    speeds, inertias = [], []
    for name, X, k, least, most in limited_cases(folder, wanted):
        if not speeds:
            print_heading(
                "table", "k", "sizes", "ours, s", "theirs, s", "ratio", "inertia / theirs"
            )
        options = {"size_min": least, "size_max": most, "n_init": 1}
        KMeans(k, **options).fit(X)
        seconds, costs = np.zeros(2), np.zeros(2)
        for seed in range(n_seeds):
            for side, library in enumerate((KMeans, KMeansConstrained)):
                spent, model = timed(partial(library(k, random_state=seed, **options).fit, X))
                seconds[side] += spent / n_seeds
                costs[side] += partition_inertia(X, model.labels_)
        speeds.append(seconds[1] / seconds[0])
        inertias.append(costs[0] / costs[1])
        table = f"{name}, {len(X):,} x {X.shape[1]}"
        print_row(table, k, f"{least}-{most}", *seconds, speeds[-1], f"{inertias[-1]:.4f}")
    if speeds:
        targets.at_least("size limits: speed, geometric mean", harness.geometric_mean(speeds), 10)
        targets.at_most("size limits: inertia, mean", statistics.mean(inertias), 1)


def equal_clusters(targets: Targets, repeats: int) -> None:
    print_heading("1M x 16 in 20 equal clusters", "with limits, s", "without, s", "ratio")
    for n_blobs, spread in (40, 1.0), (20, 5.0), (1, 0.0):
        X = blobs(1_000_000, 16, "float32", n_blobs, spread)
        limited, free = (KMeans(20, size_max=most, random_state=0) for most in (50_000, None))
        contenders = {"limited": partial(limited.fit, X), "free": partial(free.fit, X)}
        times, _ = race(contenders, repeats)
        name, ratio = f"{n_blobs} blob(s) of spread {spread:g}", times["limited"] / times["free"]
        print_row(name, *times.values(), ratio)
        targets.at_most(f"equal clusters, {name}: time in free fits", ratio, 30)


def missing_cells(targets: Targets, repeats: int) -> None:
    """The default fit on 1M x 20 with 10% of cells blank, beside imputing the column means.

    Agreement is the adjusted Rand index with our default fit of the complete table.
    """

    print_heading(
        "k", "type", "ours, s", "imputer + scikit-learn, s", "ratio", "our agreement", "theirs"
    )
    for k, dtype in (8, "float64"), (20, "float32"):
        random = np.random.default_rng(k)
        X = random.standard_normal((1_000_000, 20), dtype)
        X += random.normal(scale=1.5, size=(k, 20)).astype(dtype)[random.integers(k, size=len(X))]
        complete = KMeans(k, random_state=0).fit(X).labels_
        X[random.random(X.shape, "float32") < 0.1] = np.nan
        ours = KMeans(k, missing="ignore", random_state=1)
        theirs = make_pipeline(SimpleImputer(), cluster.KMeans(k, random_state=1))
        contenders = {
            "ours": partial(ours.fit_predict, X),
            "theirs": partial(theirs.fit_predict, X),
        }
        times, labels = race(contenders, repeats)
        our_index, their_index = (
            sklearn.metrics.adjusted_rand_score(complete, each) for each in labels.values()
        )
        ratio = times["theirs"] / times["ours"]
        print_row(k, dtype, *times.values(), ratio, f"{our_index:.4f}", f"{their_index:.4f}")
        targets.at_least(f"missing cells, k={k}: speed over the pipeline", ratio, 2)
        targets.at_least(f"missing cells, k={k}: gain in agreement", our_index - their_index, 0)


def main(arguments: list[str] | None = None) -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--corpus", type=Path, default=Path("/usr/share/dictd/gcide.dict.dz"))
    parser.add_argument("--full", action="store_true")
    options, targets = parser.parse_args(arguments), Targets()
    warnings.simplefilter("ignore", ConvergenceWarning)

    def wanted(part: str, name: str = "") -> bool:
        return not options.only or part in options.only or name in options.only

    if cases := list(sparse_cases(options.corpus, partial(wanted, "sparse"), options.full)):
        sparse_tables(targets, cases)
    if wanted("sparse", "calls"):
        sparse_calls(targets, options.repeats)
    if wanted("sparse", "stream"):
        sparse_streams(targets, options.repeats)
    size_limits(targets, options.data, partial(wanted, "limits"), 5 if options.full else 1)
    if wanted("limits", "equal"):
        equal_clusters(targets, min(options.repeats, 2))
    if wanted("missing"):
        missing_cells(targets, max(options.repeats, 2))  # The first round may compile.
    targets.finish()


if __name__ == "__main__":
    main()
