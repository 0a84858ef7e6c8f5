"""Signs in a table's values that it is not what its user takes it for."""

import warnings
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from kmeans_xp._blocks.scaling import skewed_columns
from kmeans_xp._io.table import Table
from kmeans_xp._runtime.arrays import HostArray

_SAMPLE_ROWS, _SAMPLE_CELLS = 10_000, 2**20
# Half the way, on a logarithmic scale, from no change to the change from dollars to cents.
_SPREAD_RATIO = 10


def sample_rows(table: Table) -> HostArray:
    """Evenly spaced rows, as float64."""
    n_rows, n_columns = table.shape
    most = max(100, min(_SAMPLE_ROWS, _SAMPLE_CELLS // n_columns))
    return np.asarray(table.take(np.arange(0, n_rows, 1 + n_rows // most)), float)


def missing_codes(sample: HostArray) -> dict[float, list[int]]:
    """Far, often repeated extremes such as -200, each with the columns in which it is repeated."""
    repeated, far = defaultdict(list), set()
    for extremes in np.fmin.reduce(sample), np.fmax.reduce(sample):
        counts = np.count_nonzero(sample == extremes, axis=0)
        for j in np.flatnonzero(counts >= max(3, len(sample) / 500)).tolist():
            value, column = float(extremes[j]), sample[:, j]
            repeated[value].append(j)
            if value not in far and _is_far(value, column[(column != value) & ~np.isnan(column)]):
                far.add(value)
    return {value: sorted(set(repeated[value])) for value in sorted(far)}


def _is_far(extreme: float, rest: HostArray) -> bool:
    distinct = np.unique(rest)
    if len(rest) < 10 or len(distinct) < 2:
        return False
    with np.errstate(over="ignore", invalid="ignore"):
        gap = np.abs(distinct - extreme).min()
        # Beside the smallest step, too: in a rare count, 0 is far from 1 by deviation alone.
        return bool(gap > max(3 * rest.std(), np.ptp(distinct) / 2, 3 * np.diff(distinct).min()))


class Drift(NamedTuple):
    column: int
    mean: float
    deviation: float
    training_mean: float
    training_deviation: float


def column_deviations(sample: HostArray) -> HostArray:
    with warnings.catch_warnings(action="ignore"):  # About columns that the sample leaves empty.
        return np.asarray(np.nanstd(sample, axis=0))


def find_drift(model: Any, sample: HostArray, deviations: Sequence[float] = ()) -> list[Drift]:
    """The columns that lie far from where they did in training, as money in cents would.

    `deviations` are the training table's, if they are known.
    """
    n_values = np.count_nonzero(~np.isnan(sample), axis=0)
    means, spreads = np.nansum(sample, axis=0) / n_values, column_deviations(sample)
    before = np.array(deviations) if len(deviations) else _guess_deviations(model, spreads)
    # The mean of a few rows strays by chance, and the more so in a skewed column.
    has_moved = np.abs(means - model.feature_means_) > before * (1.5 + 6 / np.sqrt(n_values))
    has_grown = spreads > _SPREAD_RATIO * before
    has_shrunk = (n_values >= 30) & (spreads > 0) & (spreads < before / (2 * _SPREAD_RATIO))
    return [
        Drift(j, means[j], spreads[j], model.feature_means_[j], before[j])
        for j in np.flatnonzero((has_moved | has_grown | has_shrunk) & (before > 0)).tolist()
    ]


def _guess_deviations(model: Any, fallback: HostArray) -> HostArray:
    """The training table's deviations, as far as a model shows them."""
    means, sizes, units = model.feature_means_, model.cluster_sizes_, model.feature_log_units_
    if model.feature_scales_ is not None:
        # A column whose logarithm was taken is skewed, and so spreads as far as its mean or more.
        is_logged = np.zeros(len(means), bool) if units is None else units > 0
        return np.asarray(np.where(is_logged, 2 * np.abs(means), model.feature_scales_))
    if model.metric_ == "cosine":
        return fallback
    between = np.average((model.cluster_centers_ - means) ** 2, axis=0, weights=sizes)
    cell_cost = model.inertia_ / (sizes.sum() * len(means))
    return np.asarray(np.sqrt(between + cell_cost ** (1 if model.metric_ == "euclidean" else 2)))


def skew_behind_small_clusters(model: Any, sizes: HostArray, sample: HostArray) -> list[int]:
    """The skewed columns, if a few far rows have taken a cluster for themselves."""
    if model.feature_log_units_ is not None or sizes[sizes > 0].min() >= sizes.mean() / 10:
        return []
    return skewed_columns(sample)
