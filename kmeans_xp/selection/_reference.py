"""Tells clusters from a single cloud, by fitting structureless data of the same shape.

This is the gap statistic's idea. The gap is taken in log(inertia left / inertia removed), which
still shows clusters when columns of noise hold most of the inertia.
"""

import math
from collections.abc import Iterator

import numpy as np

from kmeans_xp._blocks.local import LocalRows
from kmeans_xp._blocks.open import open_rows
from kmeans_xp._blocks.options import BlockOptions
from kmeans_xp._blocks.rows import Rows
from kmeans_xp._io.inputs import as_table
from kmeans_xp._runtime.arrays import HOST, HostArray
from kmeans_xp._runtime.block import Block
from kmeans_xp._runtime.memory import floats, how_many
from kmeans_xp._runtime.metric import Metric
from kmeans_xp._solver.centers import Objective
from kmeans_xp._solver.init.clusters import wide_on_host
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
# The references differ among themselves by less than this factor, so a gap past it needs only one.
_SURE = 1.5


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
    shape = (
        _Shuffles(rows, size, random)
        if rows.is_sparse
        else _Clouds(rows, objective.metric, size, random)
    )
    if not shape.dimensions:  # All of the inertia is in a few rows, far from the rest.
        return True
    noise = _NOISE if objective.metric.squared else _NOISE / 2
    margin = math.exp(_LEAST_GAP + noise / math.sqrt(size) / shape.dimensions ** (1 / 3))

    def stands_out(k: int) -> bool:
        odds, is_close = inertias[k] / (inertias[1] - inertias[k]), False
        for _ in range(_MOST_DRAWS):
            for reference in shape.references(random):
                whole, left = (_inertia(reference, objective, count, random) for count in (1, k))
                if left < margin * odds * (whole - left):
                    return False
                if left > _SURE * margin**2 * odds * (whole - left) and not is_close:
                    return True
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
        rows.n_rows,
        size,
        max(how_many(rows.plan.budget, floats(rows.values_per_row, copies=8)), least),
    )


class _Clouds:
    """References with a sample's covariance, and its mean, axes and gaps where those matter."""

    def __init__(self, rows: Rows, metric: Metric, size: int, random: np.random.Generator) -> None:
        n_drawn = _affordable(
            rows, int(np.clip(_SHAPE_WORK // rows.n_features**2, *_SHAPE_ROWS)), 32
        )
        sample = wide_on_host(rows.take(draw_rows(rows, n_drawn, random)).values)
        # Rows with gaps are easier to fit, so the references get the same gaps.
        self._gaps = (
            np.resize(np.isnan(sample), (size, rows.n_features)) if metric.missing else None
        )
        sample = metric.as_centers(HOST, sample) if metric.missing else sample
        mean = sample[0] + (sample - sample[0]).mean(axis=0)
        self._axes, self._spreads, shares = principal_axes(sample - mean)
        self._rows, self._size, self._mean = rows, size, mean * (metric.unit or metric.missing)
        self._turns = metric.name != "euclidean" or metric.missing
        self.dimensions = float(1 / (shares @ shares)) if len(shares) else 0.0
        """How many equal axes the variance is in effect spread over."""

    def references(self, random: np.random.Generator) -> Iterator[Rows]:
        """A uniform box along the principal axes, one along the columns, and a Gaussian."""
        n_axes, n_features = self._axes.shape
        yield self._stretch(random.uniform(size=(self._size, n_axes)))
        yield self._stretch(random.uniform(size=(self._size, n_features)) @ self._axes.T)
        yield self._stretch(random.normal(size=(self._size, n_axes)))

    def _stretch(self, noise: HostArray) -> Rows:
        noise -= noise.mean(axis=0)
        noise *= self._spreads / noise.std(axis=0)
        cloud = noise @ self._axes + self._mean if self._turns else noise
        if self._gaps is not None:
            cloud[self._gaps] = np.nan
        plan = self._rows.plan
        return LocalRows.of_block(plan, Block(plan.device.put(cloud, self._rows.dtype)))


class _Shuffles:
    """References for sparse rows: a sample's stored values, dealt out afresh among its rows."""

    def __init__(self, rows: Rows, size: int, random: np.random.Generator) -> None:
        self._plan, self._sample = rows.plan, rows.take(draw_rows(rows, size, random)).values
        self.dimensions = float(rows.values_per_row * bool(self._sample.squares.any()))

    def references(self, random: np.random.Generator) -> Iterator[Rows]:
        """Each row keeps its length, and each column is as often used as before."""
        dealt = self._sample.matrix().copy()
        order = random.permutation(len(dealt.data))
        dealt.data, dealt.indices = dealt.data[order], dealt.indices[order]
        dealt.sum_duplicates()
        squares = np.maximum(dealt.power(2).sum(axis=1), np.finfo(dealt.dtype).tiny)
        dealt.data *= np.sqrt(self._sample.squares / squares).repeat(np.diff(dealt.indptr))
        yield open_rows(self._plan, as_table(dealt), BlockOptions(dealt.dtype.name))
