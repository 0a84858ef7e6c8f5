"""How well each cluster survives a refit on another sample of the rows."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from kmeans_xp._arguments import Seed, as_generator, check_integer
from kmeans_xp._blocks.local import LocalRows
from kmeans_xp._estimators.model import Model, check_model
from kmeans_xp._kernels.portable.distances import piece_sums
from kmeans_xp._kernels.portable.sums import own_costs
from kmeans_xp._runtime.arrays import Array, HostArray, to_host
from kmeans_xp._runtime.block import Block
from kmeans_xp._runtime.plan import Plan
from kmeans_xp._solver.centers import Objective
from kmeans_xp._solver.init.search import search
from kmeans_xp._solver.init.tuning import CostModel
from kmeans_xp._solver.limits.assignment import LimitedAssigner
from kmeans_xp._solver.limits.search import search_within
from kmeans_xp._solver.limits.sizes import SizeLimits
from kmeans_xp._solver.lloyd import lloyd
from kmeans_xp._solver.partition import sum_stats
from kmeans_xp._solver.sampling import Sampler, piece_for
from kmeans_xp.metrics._inputs import Labelled, open_predicted
from kmeans_xp.metrics._model_columns import model_columns

# With this many rows, in all and for each cluster, a sample's own error costs little overlap.
_POOL_ROWS, _POOL_PER_CLUSTER = 30_000, 200
_STEPS, _TOL = 100, 1e-4


def stability(
    model: Any, X: Any, *, n_refits: int = 30, sample_weight: Any = None, random_state: Seed = None
) -> HostArray:
    """Each cluster's mean Jaccard overlap with its best match, over bootstrap refits.

    Above 0.85 a cluster is highly stable, and above 0.75 stable. Below 0.6 it should not be
    trusted, since another sample of the same population would draw it differently.

    Each refit is a default search from scratch, under the model's metric, scaling and size limits.
    A large table is stood in for by a weighted sample that keeps small clusters and far rows.

    Parameters
    ----------
    model : fitted KMeans or MiniBatchKMeans
    X : table
        The rows that the model was fitted on. A frame or file may hold other columns too.
    n_refits : int, default=30
    sample_weight : array of shape (n_samples,), default=None
        Rows are drawn with equal chances, and keep their weights.
    random_state : int, Generator, RandomState or None, default=None

    Returns
    -------
    NumPy array of shape (n_clusters,)
        From 0 to 1; NaN for a cluster that has no rows.

    References
    ----------
    Hennig, "Cluster-wise assessment of cluster stability", 2007.
    Kleiner, Talwalkar, Sarkar and Jordan, "A scalable bootstrap for massive data", 2014.

    Examples
    --------
    >>> from kmeans_xp import KMeans
    >>> X = [[center + step] for center in (0, 500) for step in range(30)]
    >>> stability(KMeans(2).fit(X), X, random_state=0).tolist()
    [1.0, 1.0]
    """
    model, random = check_model(model), as_generator(random_state)
    n_refits, k = check_integer("n_refits", n_refits), model.cluster_centers_.shape[0]
    table = model_columns(model, X)
    # The plan must suit all the refits together.
    with open_predicted(model, table, sample_weight, n_points=k * n_refits) as opened:
        plan, rows = opened.rows.plan, opened.rows
        points = model._space().to_points(plan, model.cluster_centers_, rows.dtype)
        pool = _pool(opened, points, _limits(model), random)
        objective = Objective(opened.metric, getattr(model, "center", "auto") == "mean")
        overlaps = np.array([_refit(plan, pool, objective, k, random) for _ in range(n_refits)])
    counts = np.count_nonzero(overlaps, axis=0)
    return np.asarray(np.where(counts > 0, overlaps.sum(axis=0) / np.maximum(counts, 1), math.nan))


def _limits(model: Model) -> SizeLimits | None:
    """The model's own, for as many rows as it was fitted on. Each refit scales them to its rows."""
    least, most = (getattr(model, name, None) for name in ("size_min", "size_max"))
    sizes = to_host(model.cluster_sizes_)
    if len(sizes) == 1 or (least is None and most is None):
        return None
    n_rows = int(sizes.sum())
    limits = SizeLimits(int(least or 0), int(min(most or n_rows, n_rows)), n_rows)
    if not limits.least <= sizes.min() <= sizes.max() <= limits.most:
        raise ValueError("size_min or size_max has changed since the fit. Fit the model again.")
    return limits


class _Pool(NamedTuple):
    """The rows that are resampled."""

    block: Block
    labels: HostArray
    weights: HostArray
    stands_for: HostArray
    """The number of the table's rows that each represents."""
    limits: SizeLimits | None
    """They count rows, so under them all rows are drawn alike, and a copy is a row of its own."""


def _pool(
    opened: Labelled, points: Array, limits: SizeLimits | None, random: np.random.Generator
) -> _Pool:
    rows, k = opened.rows, points.shape[0]
    size = min(max(_POOL_ROWS, _POOL_PER_CLUSTER * k), CostModel(rows, k).affordable_size())
    if rows.n_rows <= size or limits:
        numbers = np.sort(random.choice(rows.n_rows, min(size, rows.n_rows), replace=False))
        stands_for = np.ones(len(numbers))
    else:
        numbers, stands_for = _draw_by_sensitivity(opened, points, size, random)
    block = rows.take(numbers)
    weights = np.ones(len(numbers)) if block.weights is None else to_host(block.weights)
    labels = to_host(rows.pick(opened.labelling.labels, numbers))
    return _Pool(block._replace(weights=None), labels, weights, stands_for * (weights > 0), limits)


def _draw_by_sensitivity(
    opened: Labelled, points: Array, size: int, random: np.random.Generator
) -> tuple[HostArray, HostArray]:
    """Row numbers, half by cost and half evenly among clusters, and what each stands for."""
    rows, metric, labelling = opened
    device, piece = rows.plan.device, piece_for(rows.n_rows, size)
    anchors = metric.embed(device.xp, device.put(points, device.wide))
    cost = float(device.xp.sum(sum_stats(rows, metric, anchors, labelling.labels).costs))
    evenly = 1 / (labelling.n_filled * np.where(labelling.sizes > 0, labelling.weights, math.inf))

    def masses_of(plan: Plan, block: Block, labels: Array) -> tuple[Array, Array]:
        masses = own_costs(plan, block.values, metric, points, labels) / (cost or 1)
        masses += plan.xp.take(plan.device.put(evenly, plan.device.wide), labels)
        masses = masses if block.weights is None else masses * block.weights
        return masses, piece_sums(plan, masses, piece)

    masses, sums = rows.update(masses_of, labelling.labels)
    drawn = Sampler(rows, piece).draw_kept(masses, sums, (np.arange(size) + random.random()) / size)
    numbers, counts = np.unique(drawn, return_counts=True)
    expected = to_host(rows.pick(masses, numbers)) * size / (2 if cost else 1)
    # A row that was sure to be drawn stands for itself alone.
    return numbers, np.where(expected >= 1, 1, counts / expected)


def _refit(
    plan: Plan, pool: _Pool, objective: Objective, k: int, random: np.random.Generator
) -> HostArray:
    """Each cluster's overlap with its best match, among the rows drawn; 0 if it has none."""
    total = pool.stands_for.sum()
    copies = random.multinomial(round(total), pool.stands_for / total)
    drawn, device = np.flatnonzero(copies), plan.device
    if pool.limits:
        drawn, copies = drawn.repeat(copies[drawn]), np.ones_like(copies)
    weights = device.put((copies * pool.weights)[drawn], device.wide)
    rows = LocalRows.of_block(plan, pool.block.take(device, drawn)._replace(weights=weights))
    if pool.limits and len(drawn) >= k:
        start = search_within(rows, objective, pool.limits, k, random)
        objective = replace(objective, assign=LimitedAssigner(pool.limits, k))
    else:
        start = search(rows, objective, min(k, len(drawn)), random)
    start = objective.metric.embed(plan.xp, start)
    labels = lloyd(rows, objective, start, _STEPS, _TOL).partition.labels
    old, new = pool.labels[drawn], to_host(device.join(labels, len(drawn)))
    masses = (pool.stands_for * pool.weights)[drawn]
    cells, owners = np.unique(old.astype(np.int64) * k + new, return_inverse=True)
    shared, overlaps = np.bincount(owners, masses), np.zeros(k)
    either = np.bincount(old, masses)[cells // k] + np.bincount(new, masses)[cells % k] - shared
    np.maximum.at(overlaps, cells // k, np.minimum(shared / either, 1))
    return overlaps
