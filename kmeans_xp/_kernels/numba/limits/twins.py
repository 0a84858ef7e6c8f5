"""The twins of `list_options` and `cheapest_flow`."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numba
import numpy as np
from numba.extending import overload, register_jitable

from kmeans_xp._kernels.limits import flow, heaps
from kmeans_xp._kernels.limits.options import Options, list_options
from kmeans_xp._runtime.arrays import HostArray
from kmeans_xp._runtime.dispatch import Twins
from kmeans_xp._runtime.plan import Plan

_OPT = {"error_model": "numpy", "_nrt": False}
for _helper in (
    *(heaps.insert, heaps.remove, heaps.meld, heaps.meld_siblings),
    *(flow.find_path, flow.take_step, flow.offer_row, flow.renew_step, flow.phantom_cost),
):
    register_jitable(**_OPT, forceinline=True)(_helper)


@overload(flow.relax_from, jit_options=_OPT)
def _relax_from(network: Any, paths: Any, node: Any, length: Any) -> Callable[..., int]:
    def relax_from(network: Any, paths: Any, node: Any, length: Any) -> int:
        tentative, parents, price = paths.tentative, paths.parents, network.prices[node]
        for other in range(len(tentative)):
            cost = network.steps[node, other] + paths.open_prices[other] - price
            through = (cost if cost > 0 else 0.0) + length
            parents[other] = node if through < tentative[other] else parents[other]
            tentative[other] = through if through < tentative[other] else tentative[other]
        nearest, least = 0, math.inf
        for other in range(len(tentative)):
            if tentative[other] < least:
                nearest, least = other, tentative[other]
        return nearest

    return relax_from


@cache
def _compiled(function: Any) -> Any:
    return numba.njit(function, nogil=True, cache=True, **_OPT)


def _list_options(
    plan: Plan,
    distances: HostArray,
    squares: bool,
    weights: HostArray,
    prices: HostArray,
    reach: float,
    floors: HostArray,
) -> tuple[HostArray, Options]:
    labels = np.empty(len(distances), np.int32)
    room = Options(*(np.empty(distances.size + 1, kind) for kind in ("i8", "i4", "f8")))
    arguments = distances, squares, weights, prices, reach, floors
    count = _compiled(_screen)(*arguments, np.empty(len(prices)), labels, room)
    return labels, Options(*(part[:count].copy() for part in room))


def _screen(
    distances: HostArray,
    squares: bool,
    weights: HostArray,
    prices: HostArray,
    reach: float,
    floors: HostArray,
    costs: HostArray,
    labels: HostArray,
    options: Options,
) -> int:
    count, n_clusters = 0, len(prices)
    for row in range(len(labels)):
        label, least, weight = 0, math.inf, weights[row]
        if weight == 0:
            labels[row] = -1
            continue
        for cluster in range(n_clusters):
            distance = distances[row, cluster]
            costs[cluster] = cost = (distance * distance if squares else distance) * weight
            is_less = cost + prices[cluster] < least
            label = cluster if is_less else label
            least = cost + prices[cluster] if is_less else least
        labels[row], own, limit, n_near = label, costs[label], least + reach, 0
        for cluster in range(n_clusters):
            is_near = costs[cluster] + prices[cluster] <= limit
            extra, floor = math.inf if is_near else costs[cluster] - own, floors[label, cluster]
            floors[label, cluster] = extra if extra < floor else floor
            n_near += is_near
        for cluster in range(n_clusters if n_near > 1 else 0):
            options.rows[count], options.clusters[count] = row, cluster
            options.costs[count] = costs[cluster]
            count += costs[cluster] + prices[cluster] <= limit
    return count


def _cheapest_flow(plan: Plan, *arguments: Any) -> flow.Flow:
    return flow.flow_by(_compiled(flow.send_surplus), *arguments)


TWINS: Twins = {list_options: _list_options, flow.cheapest_flow: _cheapest_flow}
