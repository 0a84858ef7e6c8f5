"""Finds each row's cheapest cluster at given prices, and the others that come close to it."""

from typing import NamedTuple

import numpy as np

from kmeans_xp._runtime.arrays import HostArray
from kmeans_xp._runtime.dispatch import host_primitive
from kmeans_xp._runtime.plan import Plan


class Options(NamedTuple):
    """The clusters that contested rows might join, their own included, row after row."""

    rows: HostArray
    clusters: HostArray
    costs: HostArray
    """Weighted, and without the price."""


@host_primitive
def list_options(
    plan: Plan,
    distances: HostArray,
    squares: bool,
    weights: HostArray,
    prices: HostArray,
    reach: float,
    floors: HostArray,
) -> tuple[HostArray, Options]:
    """Each row's label by cost plus price, and the options within `reach` of that sum.

    A cost is a weight times one of the (rows, clusters) `distances`, or with `squares` its square.
    A row of weight 0 gets the label -1. `floors[a, b]` is lowered to the least extra cost, without
    prices, at which a row of cluster a would join a cluster b that is not among its options.
    """
    costs = weighted_costs(distances, squares, weights)
    priced, counts = costs + prices, weights > 0
    labels = priced.argmin(axis=1)
    own = np.arange(len(labels)), labels
    is_near = priced <= (priced[own] + reach)[:, None]
    extras = np.where(is_near, np.inf, costs - costs[own][:, None])
    np.minimum.at(floors, labels[counts], extras[counts])
    is_contested = counts & (is_near.sum(axis=1) > 1)
    rows, clusters = np.nonzero(is_near & is_contested[:, None])
    options = Options(rows, clusters.astype(np.int32), costs[rows, clusters])
    return np.where(counts, labels, -1).astype(np.int32), options


def weighted_costs(distances: HostArray, squares: bool, weights: HostArray) -> HostArray:
    return (distances * distances if squares else distances) * weights[:, None]
