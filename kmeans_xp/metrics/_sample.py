"""Samples of rows that miss no cluster, however small."""

from functools import partial
from typing import NamedTuple

import numpy as np

from kmeans_xp._blocks.rows import Rows
from kmeans_xp._runtime.arrays import Array, HostArray, to_host
from kmeans_xp._runtime.block import Block
from kmeans_xp._runtime.plan import Plan
from kmeans_xp._solver.sampling import Sampler
from kmeans_xp.metrics._scatter import Labelling

_LEAST_PER_CLUSTER = 16


class Sample(NamedTuple):
    numbers: HostArray
    labels: HostArray
    shares: HostArray
    """How much each row counts within its cluster."""


def draw_rows(
    rows: Rows, size: int, random: np.random.Generator, whole_if_few: bool = False
) -> HostArray:
    """Rising row numbers: distinct ones, or of weighted rows, `size` independent draws by weight.

    With `whole_if_few`, a weighted table of up to `size` rows gives all those that have weight.
    """
    if not rows.weighted:
        return np.sort(random.choice(rows.n_rows, min(size, rows.n_rows), replace=False))
    if whole_if_few and rows.n_rows <= size:
        return np.flatnonzero(to_host(rows.whole().weights))
    return Sampler(rows).draw_by_weight(np.sort(random.random(size)))


def first_of_each(labels: HostArray, counts: int | HostArray, *keys: HostArray) -> HostArray:
    """The positions of each cluster's first `counts` rows by `keys`, cluster after cluster."""
    order = np.lexsort((*reversed(keys), labels))
    ranks = np.arange(len(order)) - np.searchsorted(labels[order], labels[order])
    return order[ranks < (counts if isinstance(counts, int) else counts[labels[order]])]


def cover_clusters(rows: Rows, labelling: Labelling, drawn: HostArray, seed: int) -> Sample:
    """The rows of `draw_rows`, with each thinly sampled cluster drawn afresh.

    Under one `seed`, a cluster gets the same rows in every labelling that has it.
    """
    sizes, labels = labelling.sizes, to_host(rows.pick(labelling.labels, drawn))
    least = np.minimum(sizes, np.clip(len(drawn) // (2 * len(sizes)), 2, _LEAST_PER_CLUSTER))
    is_thin = np.bincount(labels, minlength=len(sizes)) < least
    kept = Sample(drawn, labels, np.ones(len(drawn)))
    if not is_thin.any():
        return kept
    found = zip(*rows.map(partial(_rows_of, is_thin), labelling.labels), strict=True)
    thin = Sample(*map(np.concatenate, found))
    added = first_of_each(thin.labels, least, _scrambled(thin.numbers + seed))
    stays = ~is_thin[labels]
    return Sample(*(np.append(a[stays], b[added]) for a, b in zip(kept, thin, strict=True)))


def _rows_of(wanted: HostArray, plan: Plan, block: Block, labels: Array) -> Sample:
    xp, weights = plan.xp, block.weights
    marks = xp.take(plan.device.put(wanted), labels)
    found = xp.nonzero(marks if weights is None else marks & (weights > 0))[0]
    shares = np.ones(found.shape[0]) if weights is None else to_host(xp.take(weights, found))
    numbers = block.start + to_host(found).astype(np.int64)
    return Sample(numbers, to_host(xp.take(labels, found)), shares)


def _scrambled(numbers: HostArray) -> HostArray:
    """A multiplicative hash, whose order has nothing to do with the numbers'."""
    mixed = numbers.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    return np.asarray((mixed ^ (mixed >> np.uint64(29))) * np.uint64(0x9E3779B97F4A7C15))
