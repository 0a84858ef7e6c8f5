"""Tells clusters from a single cloud, by fitting structureless data of the same shape.

This is the gap statistic's idea. The gap is taken in log(inertia left / inertia removed), which
still shows clusters when columns of noise hold most of the inertia.
"""

import math
from collections.abc import Iterator

import numpy as np

from kmeans_xp._blocks.local import LocalRows
from kmeans_xp._blocks.rows import Rows
from kmeans_xp._runtime.arrays import HOST, HostArray, to_host
from kmeans_xp._runtime.block import Block
from kmeans_xp._runtime.memory import floats, how_many
from kmeans_xp._runtime.metric import Metric
from kmeans_xp._solver.centers import Objective
from kmeans_xp._solver.init.search import search
from kmeans_xp._solver.lloyd import lloyd
from kmeans_xp.metrics._principal_axes import principal_axes
from kmeans_xp.metrics._sample import draw_rows

# The covariance comes from a sample, as large as a quick decomposition allows.
_SHAPE_ROWS = 512, 16_384
_SHAPE_WORK = 2**29
_REFERENCE_ROWS = 2048
_ROWS_PER_CLUSTER = 64
# The gap must exceed a constant, for clouds that no reference matches, and the sampling noise.
# On uniform data, that falls as the rows' square root and about as the dimensions' cube root.
# Costs that are not squared vary half as much.
_LEAST_GAP, _NOISE = 0.03, 4.5
# Fresh references are drawn up to this many times, unless the gap is twice what it must be.
_MOST_DRAWS = 4


def is_clustered(
    rows: Rows,
    objective: Objective,
    inertias: dict[int, float],
    likely: list[int],
    random: np.random.Generator,
) -> bool:
    """Whether, at one of the `likely` k, the data falls apart more cleanly than every reference."""
    ks = [k for k in likely if k < rows.n_rows and inertias[k] < inertias[1]]
    if not ks:
        return False
    size = _affordable(rows, max(_REFERENCE_ROWS, _ROWS_PER_CLUSTER * max(ks)), 2 * max(ks))
    sample = _sample(rows, random)
    if objective.metric.missing:
        gaps = np.isnan(sample)
        sample = objective.metric.as_centers(HOST, sample)
    if np.all(sample == sample[0]):  # All of the inertia is in a few rows, far from the rest.
        return True
    shape = _Shape(sample, objective.metric)
    noise = _NOISE if objective.metric.squared else _NOISE / 2
    margin = math.exp(_LEAST_GAP + noise / math.sqrt(size) / shape.dimensions ** (1 / 3))

    def stands_out(k: int) -> bool:
        odds, is_close = inertias[k] / (inertias[1] - inertias[k]), False
        for _ in range(_MOST_DRAWS):
            for cloud in shape.clouds(size, random):
                if objective.metric.missing:  # Rows with gaps are easier to fit.
                    cloud[np.resize(gaps, cloud.shape)] = np.nan
                block = Block(rows.plan.device.put(cloud, rows.dtype))
                reference = LocalRows.of_block(rows.plan, block)
                whole, left = (_inertia(reference, objective, count, random) for count in (1, k))
                if left < margin * odds * (whole - left):
                    return False
                is_close |= left < margin**2 * odds * (whole - left)
            if not is_close:
                break
        return True

    return any(map(stands_out, ks))


def _inertia(rows: Rows, objective: Objective, k: int, random: np.random.Generator) -> float:
    start = objective.metric.embed(rows.plan.xp, search(rows, objective, k, random))
    return lloyd(rows, objective, start, max_iter=100, tol=1e-4).partition.inertia()


def _affordable(rows: Rows, size: int, least: int) -> int:
    """`size`, or fewer rows if the table or the budget is short."""
    return min(
        rows.n_rows, size, max(how_many(rows.plan.budget, floats(rows.n_features, copies=8)), least)
    )


def _sample(rows: Rows, random: np.random.Generator) -> HostArray:
    size = _affordable(rows, int(np.clip(_SHAPE_WORK // rows.n_features**2, *_SHAPE_ROWS)), 32)
    return to_host(rows.take(draw_rows(rows, size, random)).values).astype(np.float64)


class _Shape:
    """A sample's covariance, and its mean and orientation where the metric can tell."""

    def __init__(self, sample: HostArray, metric: Metric) -> None:
        mean = sample.mean(axis=0)
        self._axes, self._spreads, _ = principal_axes(sample - mean)
        self._mean = mean * (metric.unit or metric.missing)
        self._turns = metric.name != "euclidean" or metric.missing
        variances = (self._spreads / self._spreads.max()) ** 2
        self.dimensions = float(variances.sum() ** 2 / (variances @ variances))
        """How many equal axes the variance is in effect spread over."""

    def clouds(self, size: int, random: np.random.Generator) -> Iterator[HostArray]:
        """A uniform box along the principal axes, one along the columns, and a Gaussian."""
        n_axes, n_features = self._axes.shape
        yield self._stretch(random.uniform(size=(size, n_axes)))
        yield self._stretch(random.uniform(size=(size, n_features)) @ self._axes.T)
        yield self._stretch(random.normal(size=(size, n_axes)))

    def _stretch(self, noise: HostArray) -> HostArray:
        noise -= noise.mean(axis=0)
        noise *= self._spreads / noise.std(axis=0)
        return noise @ self._axes + self._mean if self._turns else noise
