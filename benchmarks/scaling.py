"""Memory per row, and time per step, from 1M to 10M rows."""

import tracemalloc
import warnings
from functools import partial

import kmeans_xp
from benchmarks.cases import blobs
from benchmarks.harness import Targets, parser, print_heading, print_row, race

K, STEPS, WORKING_MEMORY = 64, 20, 32


def peak_bytes(call):
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def main():
    options, targets = parser(__doc__).parse_args(), Targets()
    warnings.simplefilter("ignore")
    X = blobs(10_000_000, 16, "float32", 40, 1.0)
    model = kmeans_xp.KMeans(K, init=X[:K], tol=0, max_iter=STEPS)
    sizes = 1_000_000, 3_000_000, 10_000_000
    seconds = race({size: partial(model.fit, X[:size]) for size in sizes}, options.repeats)[0]
    print_heading("Rows", "ns per row and step")
    rates = [1e9 * seconds[size] / size / STEPS for size in sizes]
    for size, rate in zip(sizes, rates, strict=True):
        print_row(f"{size:,}", rate)
    targets.at_most("time per row at 10M over 1M", rates[-1] / rates[0], 1.25)
    print_heading(
        "Start", f"Peak bytes per row, the {WORKING_MEMORY} MiB of working memory included"
    )
    for init in ("auto", "k-means++", "random"):
        model = kmeans_xp.KMeans(K, init=init, n_init=2, max_iter=3, random_state=0)
        model.fit(X[:100_000])
        with kmeans_xp.config_context(working_memory=WORKING_MEMORY):
            peak = peak_bytes(partial(kmeans_xp.KMeans(**model.get_params()).fit, X))
        print_row(init, peak / len(X))
        targets.at_most(f"{init}: bytes per row", (peak - WORKING_MEMORY * 2**20) / len(X), 24)
    targets.finish()


if __name__ == "__main__":
    main()
