"""Choosing k, explaining clusters, scores and plots: whether they are right, and how fast.

The parts are "choices" (more with --data), "segments", "sweep", "scores" and "plots". --full adds
"intervals", more cases, and the sweep of all 98,000 stand-in rows, for which scikit-learn needs
minutes. Its silhouette does not depend on k, so one timed silhouette counts nine times.
"""

import tempfile
import warnings
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
from matplotlib.animation import FuncAnimation
from sklearn import cluster
from sklearn import metrics as peer

from benchmarks import analysis_peers as peers
from benchmarks.cases import REAL_SETS, blobs, read_set
from benchmarks.harness import (
    Targets,
    geometric_mean,
    parser,
    print_heading,
    print_row,
    race,
    timed,
)
from kmeans_xp import KMeans, choose_k, datasets, explain, metrics, plot, stability


def lead(ours, theirs, repeats):
    """Our time, the peer's, and their ratio."""
    seconds = race({"ours": ours, "theirs": theirs}, repeats)[0]
    return seconds["ours"], seconds["theirs"], seconds["theirs"] / seconds["ours"]


def choices(options, targets):
    print_heading("Table", "True k", "Best k of each seed", "Clear", "Largest k tried")

    def sweeps(name, X, k, n_seeds, **settings):
        found = [choose_k(X, random_state=seed, **settings) for seed in range(n_seeds)]
        best, largest = [each.best_k for each in found], max(max(each.models) for each in found)
        n_clear = sum(each.clear for each in found)
        print_row(name, k or "", " ".join(map(str, best)), f"{n_clear} of {n_seeds}", largest)
        return best, n_clear, largest

    n_seeds, random = 10 if options.full else 3, np.random.default_rng(0)
    known = {"100 blobs in 32 columns": (blobs(6000, 32, "float32", 100, 5), 100)}
    for name in ("s1", "s3", "a1", "a3", "r15", "unbalance") if options.data else ():
        known[name] = read_set(options.data, name)[0], REAL_SETS[name]
    for name, (X, k) in known.items():
        best, n_clear, _ = sweeps(name, X, k, n_seeds)
        targets.at_least(f"{name}, seeds clear and right", min(best.count(k), n_clear), n_seeds)
    for scale in ("standard", "log") if options.data else ():
        X, name = options.data / "messy" / "CC GENERAL.csv", f"CC GENERAL, scale={scale}"
        best, n_clear, _ = sweeps(name, X, None, 10, scale=scale, missing="ignore")
        targets.at_most(f"{name}, different k if any is clear", len(set(best)) if n_clear else 0, 1)
    for kind in ("uniform", "normal", "lognormal"):
        for shape in (200, 2), (5000, 1), (5000, 2), (2000, 10):
            name = f"{kind} noise, {shape[0]:,} x {shape[1]}"
            _, n_clear, largest = sweeps(name, getattr(random, kind)(size=shape), None, n_seeds)
            targets.at_most(f"{name}, seeds clear or widened", n_clear + (largest > 10), 0)


def segments(options, targets):
    print_heading("Call", "Rows x columns", "kmeans_xp (s)", "Beside", "Its time (s)", "Ratio")
    for n_rows in 2000, 1_000_000:
        frame = pd.DataFrame(blobs(n_rows, 30, "float64", 8, 1.0)).add_prefix("x")
        model, shape = KMeans(8, random_state=0).fit(frame), f"{n_rows:,} x 30"
        table = frame.assign(region=pd.Categorical.from_codes(np.arange(n_rows) % 4, list("NESW")))
        for statistic in "mean", "median":
            ours = partial(explain, model, table, statistic=statistic)
            script = partial(peers.plain_explanation, table, model, statistic)
            seconds, theirs, ratio = lead(ours, script, options.repeats)
            print_row(f"explain, {statistic}s", shape, seconds, "pandas groupby", theirs, ratio)
            targets.at_least(f"explain, {statistic}s of {shape}", ratio, 2)
        fit = partial(KMeans(8, random_state=0).fit, frame)
        seconds, theirs, ratio = lead(partial(stability, model, frame, random_state=0), fit, 2)
        print_row("stability, 30 refits", shape, seconds, "one default fit", theirs, ratio)
    targets.at_most(f"stability of {shape}, in default fits", 1 / ratio, 15)


def sweep(options, targets):
    X, ks = datasets.stand_in(98_000 if options.full else 20_000).X, range(2, 11)
    labels = KMeans(7, random_state=0).fit_predict(X)
    print_heading(f"{len(X):,} x 29", "kmeans_xp (s)", "scikit-learn (s)", "Ratio")

    def show(name, ours, theirs, target):
        seconds = min(timed(ours)[0] for _ in range(options.repeats))
        print_row(name, seconds, theirs, theirs / seconds)
        targets.at_least(name, theirs / seconds, target if options.full else 2)

    silhouettes = {}
    for metric, target in {"euclidean": 8, "manhattan": 100, "cosine": 1}.items():
        ours = partial(metrics.silhouette_score, X, labels, metric=metric)
        silhouettes[metric], expected = timed(
            partial(peer.silhouette_score, X, labels, metric=metric)
        )
        show(f"{metric} silhouette", ours, silhouettes[metric], target)
        targets.at_most(f"{metric} silhouette, relative error", abs(ours() / expected - 1), 1e-9)
    fits = sum(timed(partial(cluster.KMeans(k, random_state=0).fit, X))[0] for k in ks)
    for method, target in {"exact": 30, "auto": 200}.items():
        ours = partial(choose_k, X, ks, silhouette=method, random_state=0)
        show(f"sweep of 2..10, {method}", ours, fits + len(ks) * silhouettes["euclidean"], target)
    if options.full:
        X = blobs(1_000_000, 16, "float32", 40, 1.0)
        found = lead(
            partial(choose_k, X, range(2, 21), random_state=0),
            lambda: [cluster.KMeans(20, random_state=seed).fit(X) for seed in range(3)],
            options.repeats,
        )
        print_row("sweep of 2..20 on 1,000,000 x 16, beside three fits of 20", *found)
        targets.at_least("sweep of 2..20 beside three scikit-learn fits", found[-1], 1)


def labelled_tables():
    stand_in = datasets.stand_in(5000)
    yield "stand-in", stand_in.X, stand_in.groups
    for name, sizes, gap, n_wrong in [
        ("unbalanced", [4800, 150, 45, 5], 3, 0),
        ("many clusters", [50] * 100, 3, 0),
        ("a few wrong labels", [2500, 2500], 100, 25),
    ]:
        labels = np.repeat(np.arange(len(sizes)), sizes)
        X = np.random.default_rng(0).normal(size=(len(labels), 2)) + gap * labels[:, None]
        labels[:n_wrong] = 1
        yield name, X, labels


def intervals(options, targets):
    print_heading("5,000 rows, samples of 500", "Exact", "Mean width", "Covered")
    for name, X, labels in labelled_tables():
        exact = metrics.silhouette_score(X, labels)
        _, low, high = np.transpose(
            [
                metrics.silhouette_estimate(X, labels, sample_size=500, random_state=seed)
                for seed in range(200)
            ]
        )
        covered = np.mean((low <= exact) & (exact <= high))
        print_row(name, exact, np.mean(high - low), covered)
        targets.at_least(f"coverage, {name}", covered, 0.92)


def labelled(n_rows=200_000, n_features=12, k=9):
    random = np.random.default_rng(0)
    centers, labels = 2 * random.normal(size=(k, n_features)), random.permutation(n_rows) % k
    return centers[labels] + random.normal(size=(n_rows, n_features)), labels, centers


def words(labels):
    return np.array([f"group {number}" for number in range(labels.max() + 1)])[labels]


def same(values):
    return values


# name -> (the sizes, what becomes of the table, what becomes of the labels)
SCORED = {
    "150-rows": ((150, 4, 3), same, same),
    "1000x1000": ((1000, 1000, 10), same, same),
    "1M-rows": ((1_000_000, 8, 10), same, same),
    "d=1": ((300_000, 1, 6), same, same),
    "d=1000": ((4000, 1000, 10), same, same),
    "k=2": ((200_000, 12, 2), same, same),
    "k=2000": ((50_000, 12, 2000), same, same),
    "float32": ((), lambda X: X.astype(np.float32), same),
    "int32": ((), lambda X: (100 * X).astype(np.int32), same),
    "fortran": ((), np.asfortranarray, same),
    "strings": ((), same, words),
    "pandas": ((), pd.DataFrame, lambda labels: pd.Series(words(labels))),
    "categories": ((), pd.DataFrame, lambda labels: pd.Series(words(labels), dtype="category")),
    "polars": ((), pl.DataFrame, lambda labels: pl.Series(words(labels))),
    "manhattan": ((), same, same),
    "cosine": ((), same, same),
}
USUALLY_SCORED = "150-rows", "1000x1000", "1M-rows", "k=2000", "pandas", "manhattan", "cosine"


def contenders(name):
    """Each score's call and the peer's. Those that take no metric run under the Euclidean only."""
    sizes, to_table, to_labels = SCORED[name]
    metric = name if name in ("manhattan", "cosine") else "euclidean"
    X, labels, centers = labelled(*sizes)
    truth = to_labels(np.where(X[:, 0] > 0, labels, labels[::-1]))
    X, labels, centers = to_table(X), to_labels(labels), np.asarray(to_table(centers))
    n_paired = min(4000, 1_000_000 // X.shape[1])  # The peer needs all pairs of rows.
    few = X[:n_paired], labels[:n_paired]

    def pair(ours, theirs, *given, **options):
        return partial(ours, *given, **options), partial(theirs, *given, **options)

    estimate = partial(metrics.silhouette_estimate, sample_size=peers.SAMPLE, random_state=0)
    sampling = {"metric": metric, "sample_size": max(2000, 2 * len(centers)), "random_state": 0}
    choose = partial(choose_k, ks=peers.KS, random_state=0)
    calls = {
        "inertia": pair(metrics.inertia, peers.plain_inertia, X, labels, metric=metric),
        "distortion": pair(metrics.distortion, peers.plain_distortion, X, centers, metric=metric),
        "silhouette": pair(metrics.silhouette_score, peer.silhouette_score, *few, metric=metric),
        "sampled": pair(metrics.silhouette_score, peer.silhouette_score, X, labels, **sampling),
        "estimate": pair(estimate, peers.plain_estimate, *few, metric=metric),
        "choose_k": pair(choose, peers.plain_sweep, few[0], metric=metric),
    }
    if metric == "euclidean":
        calls |= {
            "CH": pair(metrics.calinski_harabasz_score, peer.calinski_harabasz_score, X, labels),
            "DB": pair(metrics.davies_bouldin_score, peer.davies_bouldin_score, X, labels),
        }
    if metric == "euclidean" and (sizes or to_labels is not same):
        calls |= {
            "Rand": pair(metrics.adjusted_rand_score, peer.adjusted_rand_score, truth, labels),
            "purity": pair(metrics.purity, peers.plain_purity, truth, labels),
        }
    return calls


def scores(options, targets):
    names, found = list(contenders("150-rows")), []
    print_heading("The peer's time / ours", *names)
    for case in SCORED if options.full else USUALLY_SCORED:
        leads = {name: lead(*pair, options.repeats) for name, pair in contenders(case).items()}
        print_row(case, *(leads[name][-1] if name in leads else "" for name in names))
        found += leads.values()
    targets.at_least("scores, mean lead", geometric_mean(ratio for *_, ratio in found), 3)
    targets.at_most(
        "scores, longest lag (s)", max(ours - theirs for ours, theirs, _ in found), 0.002
    )


# rows, columns, k
PLOTTED = {
    "small": (150, 2, 3),
    "tall": (1_500_000, 2, 12),
    "wide": (20_000, 600, 9),
    "many": (100_000, 10, 300),
}


def make_case(n_rows, n_features, k):
    X = blobs(n_rows, n_features, "float64", k, 4)
    model = KMeans(k, init=X[:k], max_iter=5, history=True).fit(X)
    centers = model.cluster_centers_
    twin = cluster.KMeans(k, init=centers, max_iter=1).fit(centers)
    part = X[:8000], model.labels_[:8000]
    return SimpleNamespace(X=X, model=model, peer=twin, part=part)


def drawings(case):
    """Each plot's name, our call and the script's."""
    X, model = case.X, case.model
    yield "clusters", partial(plot.clusters, model, X), partial(peers.script_clusters, case)
    yield (
        "boundaries",
        partial(plot.boundaries, model, X),
        partial(peers.script_clusters, case, True),
    )
    yield (
        "step",
        partial(plot.step, model, X, 1),
        lambda: peers.script_step(case, plt.subplots()[1], peers.flatten(X), 1),
    )
    yield "animate", partial(plot.animate, model, X), partial(peers.script_animate, case)
    yield (
        "silhouette",
        partial(plot.silhouette, *case.part),
        partial(peers.script_silhouette, *case.part),
    )
    yield "centers", partial(plot.centers, model), partial(peers.script_centers, case)
    if len(X) < 1000:  # the picture is the same for any table
        sweep = choose_k(X, range(2, 11), random_state=0)
        yield (
            "sweep",
            partial(plot.sweep, sweep, scores=peers.SCORES),
            partial(peers.script_sweep, sweep),
        )


def save(draw):
    with tempfile.TemporaryDirectory() as folder:
        if isinstance(drawn := draw(), FuncAnimation):
            drawn.save(Path(folder, "plot.gif"), writer="pillow")
        else:
            plt.savefig(Path(folder, "plot.png"))
    plt.close("all")


def plots(options, targets):
    """Both sides start from a fitted model, draw as many rows, and save the picture."""
    plt.switch_backend("agg")
    print_heading("Plot", "Rows x columns, k", "kmeans_xp (s)", "matplotlib script (s)", "Ratio")
    ratios = []
    for name in PLOTTED if options.full else ("small", "wide"):
        for title, ours, script in drawings(make_case(*PLOTTED[name])):
            if options.full or title != "animate":
                found = lead(partial(save, ours), partial(save, script), options.repeats)
                print_row(title, "{:,} x {}, {}".format(*PLOTTED[name]), *found)
                ratios.append(found[-1])
    targets.at_least("plots, mean lead", geometric_mean(ratios), 2)
    targets.at_least("plots, least lead", min(ratios), 1)


def main(arguments: list[str] | None = None) -> None:
    command = parser(__doc__)
    command.add_argument("--full", action="store_true", help="run the longer parts too")
    command.set_defaults(repeats=2)
    options, targets = command.parse_args(arguments), Targets()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The plotted fits are cut short on purpose.
        for part in choices, segments, sweep, scores, plots, intervals:
            is_usual = options.full or part is not intervals
            if part.__name__ in options.only or (is_usual and not options.only):
                part(options, targets)
    targets.finish()


if __name__ == "__main__":
    main()
