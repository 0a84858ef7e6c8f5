"""Compare the L1 and L2 distances on handwritten digits.

    python examples/workflow_b.py [digits.csv]

The CSV has a header, and the digit in its last column. Without one, scikit-learn's digits are used.
"""

import argparse
import warnings

import numpy as np

from kmeans_xp import KMeans, metrics
from kmeans_xp.exceptions import ConvergenceWarning

METHODS = {
    "L2, means": {"metric": "l2"},
    "L1, means": {"metric": "l1", "center": "mean"},
    "L1, medians": {"metric": "l1"},
}


def read_digits(path):
    if path is None:
        from sklearn.datasets import load_digits

        return load_digits(return_X_y=True)
    table = np.loadtxt(path, delimiter=",", skiprows=1)
    return table[:, :-1], table[:, -1].astype(int)


def compare(X, digits, n_starts):
    print(f"{'':12} clustering error (range)   objective  converged")
    for name, options in METHODS.items():
        # A seed gives the same start under either distance: the column means plus noise.
        models = [
            KMeans(20, init="gaussian", tol=0, random_state=seed, **options).fit(X)
            for seed in range(n_starts)
        ]
        errors = [metrics.clustering_error(digits, model.labels_) for model in models]
        print(
            f"{name:12} {np.mean(errors):.3f} ({min(errors):.3f} to {max(errors):.3f})"
            f"{np.mean([model.inertia_ for model in models]):14,.0f}"
            f"{sum(model.converged_ for model in models):5} of {n_starts}"
        )
    print("The L2 objective sums squared distances, so compare only the two L1 objectives.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("csv", nargs="?", help="default: scikit-learn's digits")
    parser.add_argument("--starts", type=int, default=20)
    args = parser.parse_args()
    # Means do not minimise L1 distances, so that fit can cycle. The table counts such fits.
    warnings.simplefilter("ignore", ConvergenceWarning)
    compare(*read_digits(args.csv), args.starts)
