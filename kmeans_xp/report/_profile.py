"""What each column is like in each cluster, and how far that is from the whole table."""

import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from kmeans_xp._blocks.rows import Rows
from kmeans_xp._kernels.portable.anchors import Scatter
from kmeans_xp._runtime.arrays import HostArray, to_host
from kmeans_xp._runtime.metric import Metric
from kmeans_xp._solver.medians import cluster_medians
from kmeans_xp.metrics._sample import draw_rows
from kmeans_xp.metrics._scatter import Labelling, as_euclidean, scatter_of

# The spread within clusters, which only ranks the columns, comes from a sample of this many cells.
_SAMPLED_CELLS, _LEAST_SAMPLE = 2**18, 256
# Rarer categories than these are counted together.
_MOST_CATEGORIES = 100
OTHER = "(other)"


class Figure(NamedTuple):
    """A column of numbers, or one category of a column, across the clusters."""

    column: Hashable
    category: Hashable | None
    statistic: str
    """"mean", "median" or "share"."""
    values: HostArray
    """One for each cluster; NaN where it has no value."""
    overall: float
    differences: HostArray
    """Between each cluster's mean and the table's, in the table's standard deviations."""

    @property
    def visible_differences(self) -> HostArray:
        """0 where the medians that are shown do not differ as the means do."""
        agree = np.sign(self.values - self.overall) == np.sign(self.differences)
        return np.where(agree, self.differences, 0)


def number_figures(
    names: Sequence[Hashable],
    raw: Rows,
    scaled: Rows,
    metric: Metric,
    labelling: Labelling,
    statistic: str,
    scaled_labelling: Labelling | None = None,
) -> list[Figure]:
    """Values are those of the `raw` rows, and differences those of the same rows when `scaled`."""
    metric = as_euclidean(metric)
    scatter = scatter_of(raw, metric, labelling)
    values, overall = _means(scatter)
    if statistic == "median":
        medians = _medians(raw, metric, labelling, scatter.means)
        values = np.where(np.isnan(values), math.nan, medians)
        labels = raw.derive(lambda plan, own: own * 0, labelling.labels)
        as_one = Labelling(labels, labelling.sizes.sum()[None], labelling.weights.sum()[None])
        overall = overall * 0 + _medians(raw, metric, as_one, np.nan_to_num(overall)[None])[0]
    if scaled_labelling is not None:
        labelling, scatter = scaled_labelling, scatter_of(scaled, metric, scaled_labelling)
    differences = _differences(scaled, labelling, scatter)
    return [
        Figure(name, None, statistic, *figures)
        for name, *figures in zip(names, values.T, overall.tolist(), differences.T, strict=True)
    ]


def _means(scatter: Scatter) -> tuple[HostArray, HostArray]:
    """Each cluster's, and the whole table's."""
    weights, means = np.broadcast_arrays(scatter.stats.column_weights, scatter.means)
    totals = np.where(weights.any(axis=0), weights.sum(axis=0), math.nan)
    # Measured from a cluster's own mean, a constant column stays exactly constant.
    origin = means[weights.argmax(axis=0), np.arange(means.shape[1])]
    overall = origin + (weights * (means - origin)).sum(axis=0) / totals
    return np.where(weights > 0, means, math.nan), overall


def _medians(rows: Rows, metric: Metric, labelling: Labelling, guesses: HostArray) -> HostArray:
    put = rows.plan.device.put
    start, sizes = put(guesses, rows.dtype), put(labelling.sizes)
    found = cluster_medians(rows, labelling.labels, start, sizes, metric.missing)
    return to_host(found).astype(np.float64)


def _differences(rows: Rows, labelling: Labelling, scatter: Scatter) -> HostArray:
    means, overall = _means(scatter)
    gaps = np.nan_to_num(means - overall)
    size = max(_SAMPLED_CELLS // rows.n_features, _LEAST_SAMPLE)
    numbers = draw_rows(rows, size, np.random.default_rng(0))
    offsets = (
        to_host(rows.take(numbers).values) - means[to_host(rows.pick(labelling.labels, numbers))]
    )
    counts = np.maximum(np.count_nonzero(~np.isnan(offsets), axis=0), 1)
    within = np.nansum(offsets**2, axis=0) / counts
    deviations = np.sqrt(within + labelling.weights @ gaps**2 / labelling.weights.sum())
    # The means of a constant column differ by rounding alone.
    rounding = 1e4 * np.finfo(rows.plan.device.wide_name).eps * np.abs(np.nan_to_num(overall))
    return np.asarray(gaps / np.where(deviations > rounding, deviations, math.inf))


def category_figures(
    name: Hashable,
    categories: Sequence[Hashable],
    codes: HostArray,
    labels: HostArray,
    weights: HostArray | None,
    n_clusters: int,
) -> list[Figure]:
    """The shares of each category, the most frequent first, among the rows that are given."""
    totals = np.bincount(codes, weights, len(categories))
    order = np.argsort(-totals, stable=True)[: np.count_nonzero(totals)]
    shown = [categories[code] for code in order[:_MOST_CATEGORIES]]
    shown += [OTHER] * (len(order) > len(shown))
    places = np.full(len(categories), len(shown) - 1)
    places[order] = np.minimum(np.arange(len(order)), len(shown) - 1)
    cells = places[codes] * n_clusters + labels
    counts = np.bincount(cells, weights, len(shown) * n_clusters).reshape(-1, n_clusters)
    sizes = counts.sum(axis=0)
    figures = []
    for category, row in zip(shown, counts, strict=True):
        shares, overall = row / np.where(sizes > 0, sizes, math.nan), float(row.sum() / sizes.sum())
        deviation = math.sqrt(max(overall * (1 - overall), 0)) or math.inf
        differences = np.nan_to_num(shares - overall) / deviation
        figures.append(Figure(name, category, "share", shares, overall, differences))
    return figures
