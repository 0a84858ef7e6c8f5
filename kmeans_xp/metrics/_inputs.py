"""Opens a table, with its labels, for scoring."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from kmeans_xp._blocks.checks import check_underflow, check_weights
from kmeans_xp._blocks.open import open_rows, plan_for
from kmeans_xp._blocks.options import BlockOptions
from kmeans_xp._blocks.rows import Rows
from kmeans_xp._io.inputs import as_table
from kmeans_xp._io.labels import encode
from kmeans_xp._runtime.metric import EUCLIDEAN, Metric
from kmeans_xp.metrics._scatter import Labelling


@contextmanager
def open_labelled(
    X: Any, labels: Any, metric: Metric = EUCLIDEAN, weights: Any = None, pairs: bool = False
) -> Iterator[tuple[Rows, Labelling]]:
    """With `pairs`, the plan is for measuring rows against each other."""
    table, coded = as_table(X), encode(labels)
    n_rows = table.shape[0]
    if coded.codes.shape[0] != n_rows:
        raise ValueError(f"X has {n_rows} rows, but there are {coded.codes.shape[0]} labels.")
    weights = check_weights(weights, n_rows)
    with plan_for(table, n_rows // 2 if pairs else len(coded.counts)) as plan:
        rows = open_rows(plan, table, BlockOptions(table.dtype, None, metric.unit, True), weights)
        if pairs:  # They take long, so bad rows are refused first. Other scores check as they read.
            check_underflow(table, rows.largest_magnitude(), table.dtype)
        yield rows, Labelling(rows.split(coded.codes), coded.counts)
        check_underflow(table, rows.largest_magnitude(), table.dtype)


def check_comparable(labelling: Labelling) -> None:
    if not labelling.can_compare:
        raise ValueError(
            f"Number of labels is {labelling.n_filled}. Valid values are 2 to n_samples - 1 "
            "(inclusive)."
        )
