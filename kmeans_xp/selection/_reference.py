"""Tells clusters from a single cloud, by fitting structureless data of the same shape.

This is the gap statistic's idea. The gap is taken in log(inertia left / inertia removed), which
still shows clusters when columns of noise hold most of the inertia.
"""

import math
from collections.abc import Iterator

import numpy as np

from kmeans_xp._backend.arrays import HostArray, to_host
from kmeans_xp._backend.block import Block
from kmeans_xp._data.local import LocalRows
from kmeans_xp._data.rows import Rows
from kmeans_xp._solver.centers import Objective
from kmeans_xp._solver.lloyd import lloyd
from kmeans_xp._solver.search import search

# The covariance comes from a sample, as large as a quick SVD allows.
_SHAPE_ROWS = 512, 16_384
_SHAPE_WORK = 2**29
_REFERENCE_ROWS = 2048
_ROWS_PER_CLUSTER = 64
# The gap must exceed a constant, for clouds that no reference matches, and the sampling noise.
_LEAST_GAP, _NOISE = 0.03, 4.0


def is_clustered(
    rows: Rows,
    objective: Objective,
    inertias: dict[int, float],
    likely: list[int | None],
    random: np.random.Generator,
) -> bool:
    """Whether, at one of the `likely` k, the data falls apart more cleanly than every reference."""
    ks = [k for k in dict.fromkeys(likely) if k and k < rows.n_rows and inertias[k] < inertias[1]]
    if not ks:
        return False
    size = _affordable(rows, max(_REFERENCE_ROWS, _ROWS_PER_CLUSTER * max(ks)), 2 * max(ks))
    margin = math.exp(_LEAST_GAP + _NOISE / math.sqrt(size))
    place = rows.plan.place
    references = [
        LocalRows.of_block(rows.plan, Block(place.put(cloud, rows.dtype)))
        for cloud in _clouds(_sample(rows, random), size, objective.metric.unit, random)
    ]
    wholes = [_inertia(reference, objective, 1, random) for reference in references]

    def stands_out(k: int) -> bool:
        odds = margin * inertias[k] / (inertias[1] - inertias[k])
        lefts = (_inertia(reference, objective, k, random) for reference in references)
        return all(left >= odds * (whole - left) for left, whole in zip(lefts, wholes, strict=True))

    return any(map(stands_out, ks))


def _inertia(rows: Rows, objective: Objective, k: int, random: np.random.Generator) -> float:
    start = objective.metric.embed(rows.plan.xp, search(rows, objective, k, random))
    return lloyd(rows, objective, start, max_iter=100, tol=1e-4).partition.inertia()


def _affordable(rows: Rows, size: int, least: int) -> int:
    """`size`, or fewer rows if the table or the budget is short."""
    return min(rows.n_rows, size, max(rows.plan.budget // (96 * rows.n_features), least))


def _sample(rows: Rows, random: np.random.Generator) -> HostArray:
    size = _affordable(rows, int(np.clip(_SHAPE_WORK // rows.n_features**2, *_SHAPE_ROWS)), 32)
    numbers = np.sort(random.choice(rows.n_rows, size, replace=False))
    return to_host(rows.take(numbers).values).astype(np.float64)


def _clouds(
    sample: HostArray, size: int, keep_mean: bool, random: np.random.Generator
) -> Iterator[HostArray]:
    """With the sample's covariance: boxes along its principal axes and its columns, and a bell."""
    mean = sample.mean(axis=0)
    _, spreads, axes = np.linalg.svd((sample - mean) / math.sqrt(len(sample)), full_matrices=False)
    for noise in (
        random.uniform(size=(size, len(axes))),
        random.uniform(size=(size, sample.shape[1])) @ axes.T,
        random.normal(size=(size, len(axes))),
    ):
        standard = (noise - noise.mean(axis=0)) / noise.std(axis=0)
        yield standard * spreads @ axes + mean * keep_mean
